"""Saving, loading, filtering and counting incidents in `site.db`."""

import json
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vedette.detect.incident import AllowlistEntry, Incident
from vedette.detect.kind_keys import get_kind_key
from vedette.storage.database import Database
from vedette.storage.devices import find_addresses
from vedette.storage.evidence import count_records
from vedette.storage.incident_schema import INCIDENT_SCHEMA
from vedette.storage.normalization import fold_case
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable

INCIDENT_STATES = ("open", "confirmed", "learned", "muted", "closed")
SORT_ORDERS = {"severity": "severity, time DESC, id DESC", "newest": "time DESC, id DESC"}

# An incident whose mute has expired is open. That is evaluated on reading, which needs neither a watch nor a write.
_EFFECTIVE_STATE = "iif(state = 'muted' AND muted_until <= :now, 'open', state)"
_IS_OPEN = f"state IN ('open', 'muted') AND {_EFFECTIVE_STATE} = 'open'"

# Two equivalent conditions. The second is faster for a name that very many devices share.
_MAX_INDEXED_ADDRESSES = 2_000
_MATCH_BY_ADDRESS = "id IN (SELECT incident FROM parties WHERE address IN (SELECT value FROM json_each(:addresses)))"
_MATCH_BY_INCIDENT = """EXISTS
    (SELECT 1 FROM parties WHERE incident = incidents.id AND +address IN (SELECT value FROM json_each(:addresses)))"""


@dataclass(frozen=True)
class StoredIncident:
    """An incident with its number, and the state and label that the operator's actions gave it."""

    id: int
    state: str
    label: str | None  # The attack's name, once confirmed.
    incident: Incident


@dataclass(frozen=True)
class IncidentFilter:
    """The conditions and the order of a list of incidents. An empty field matches every incident."""

    state: str = ""
    kind: str = ""  # A detector's kind, or the name of an attack that it is confirmed as or resembles.
    device: str = ""  # An IP or MAC address, or part of a device's name.
    order: str = "severity"

    def __post_init__(self) -> None:
        if self.state not in ("", "all", *INCIDENT_STATES):
            raise UserError(f"{self.state[:40]!r} is not a state. Give one of {', '.join(INCIDENT_STATES)} or all.")
        if self.order not in SORT_ORDERS:
            raise UserError(f"{self.order[:40]!r} is not an order. Give {' or '.join(SORT_ORDERS)}.")


class SaveResult(NamedTuple):
    id: int
    previous_state: str | None  # None if the incident is new.
    has_new_records: bool  # Whether its flow count grew, which it does not in a replay.
    is_new_alert: bool  # Whether this is its first alert with the headline's kind and severity, and its attack name.


def save_incident(db: Database, incident: Incident, raises_alert: bool) -> SaveResult:
    """Insert or update `incident` by its key, in the caller's transaction. Its state and label are unchanged."""
    headline = incident.headline
    query = "SELECT id, state, flows, alerts FROM details JOIN incidents ON id = incident WHERE key = ?"
    old_row = db.execute(query, (incident.key,)).fetchone()
    if old_row and old_row["state"] == "learned":
        # Freeze it, so that only reviewed traffic is allowlisted. A further alert starts a new incident.
        if not raises_alert:
            return SaveResult(old_row["id"], "learned", has_new_records=False, is_new_alert=False)
        db.execute("UPDATE details SET key = key || '#' || incident WHERE incident = ?", (old_row["id"],))
        old_row = None
    incident_id, flow_count, alerts = (
        (old_row["id"], old_row["flows"], json.loads(old_row["alerts"])) if old_row else (None, -1, [])
    )
    if flow_count > 0 and not count_records(db, old_row["id"]):
        flow_count = 0  # Its records have expired, and a replay of its capture restores them.
    alert_key = [get_kind_key(headline), headline.severity, *filter(None, [incident.attack_name])]
    is_new_alert = raises_alert and alert_key not in alerts
    cursor = db.execute(
        "INSERT INTO incidents (id, severity, kind, time, touched, attack_name) VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET severity = excluded.severity, kind = excluded.kind, time = excluded.time,"
        " touched = excluded.touched, attack_name = excluded.attack_name",
        (incident_id, headline.severity, headline.kind, incident.time, time.time(), incident.attack_name),
    )
    result = SaveResult(
        incident_id or cursor.lastrowid or 0, old_row and old_row["state"], incident.flows > flow_count, is_new_alert
    )
    alerts_json = json.dumps([*alerts, alert_key] if is_new_alert else alerts)
    body = json.dumps(INCIDENT_SCHEMA.encode(incident))
    db.execute(
        "INSERT OR REPLACE INTO details VALUES (?, ?, ?, ?, ?)",
        (result.id, incident.key, max(flow_count, incident.flows), alerts_json, body),
    )
    parties = [party for finding in incident.findings for party in (finding.source, finding.target)]
    addresses = {*incident.devices, *(party.address for party in parties), *(party.mac for party in parties)} - {None}
    db.executemany("INSERT OR IGNORE INTO parties VALUES (?, ?)", [(address, result.id) for address in addresses])
    return result


def _parse_incident_row(row: sqlite3.Row) -> StoredIncident:
    return StoredIncident(row["id"], row["state"], row["label"], INCIDENT_SCHEMA.decode(json.loads(row["body"])))


def _load_incident(db: Database, incident_id: int) -> StoredIncident | None:
    query = f"""SELECT id, {_EFFECTIVE_STATE} AS state, label, body
        FROM incidents JOIN details ON incident = id WHERE id = :id"""
    row = db.execute(query, {"id": incident_id, "now": time.time()}).fetchone()
    return row and _parse_incident_row(row)


def get_incident(db: Database, incident_id: int) -> StoredIncident:
    """Return the incident `incident_id`. Raise UserError if it does not exist."""
    stored = _load_incident(db, incident_id) if 0 < incident_id < 2**63 else None
    if stored is None:
        raise UserError(
            f"There is no incident {incident_id}. It may have expired: 'vedette incidents list' shows the rest."
        )
    return stored


def _build_where_clause(
    db: Database, incident_filter: IncidentFilter, *, any_state: bool = False
) -> tuple[str, dict[str, Any]]:
    """Return the SQL condition for `incident_filter`, and its parameters. `any_state` ignores the filter's state."""
    conditions = ["true"]
    values: dict[str, Any] = {"state": incident_filter.state, "now": time.time()}
    if incident_filter.state in INCIDENT_STATES and not any_state:
        conditions.append(
            _IS_OPEN if incident_filter.state == "open" else f"state = :state AND {_EFFECTIVE_STATE} = :state"
        )
    if incident_filter.kind:
        folded = fold_case(escape_unprintable(incident_filter.kind))
        names = [name for name in (*list_used_kinds(db), *list_used_labels(db)) if fold_case(name) == folded]
        in_names = "IN (SELECT value FROM json_each(:names))"
        conditions.append(f"(kind {in_names} OR label {in_names} OR attack_name {in_names})")
        values["names"] = json.dumps(names)
    if incident_filter.device:
        addresses = find_addresses(db, incident_filter.device)
        conditions.append(_MATCH_BY_INCIDENT if len(addresses) > _MAX_INDEXED_ADDRESSES else _MATCH_BY_ADDRESS)
        values["addresses"] = json.dumps(addresses)
    return " AND ".join(conditions), values


def find_incidents(
    db: Database, incident_filter: IncidentFilter, limit: int = -1, offset: int = 0
) -> Iterator[StoredIncident]:
    """Return the incidents that match `incident_filter`, in its order. Each is loaded on iteration."""
    where, values = _build_where_clause(db, incident_filter)
    order = SORT_ORDERS[incident_filter.order]
    query = f"SELECT id FROM incidents WHERE {where} ORDER BY {order} LIMIT :limit OFFSET :offset"
    id_rows = db.execute(query, {**values, "limit": limit, "offset": offset}).fetchall()
    return filter(None, (_load_incident(db, row["id"]) for row in id_rows))


def find_next_open(db: Database, incident_id: int) -> int | None:
    """Return the id of the open incident after `incident_id` in severity order, wrapping around, or None."""
    is_later = "(-severity, time, id) < (SELECT -severity, time, id FROM incidents WHERE id = :id)"
    for condition in (is_later, "id != :id"):
        query = f"SELECT id FROM incidents WHERE {_IS_OPEN} AND {condition} ORDER BY {SORT_ORDERS['severity']} LIMIT 1"
        if row := db.execute(query, {"id": incident_id, "now": time.time()}).fetchone():
            return row["id"]
    return None


def count_by_state(db: Database, incident_filter: IncidentFilter) -> dict[str, int]:
    """Return the number of incidents in each state that match the other fields of `incident_filter`."""
    where, values = _build_where_clause(db, incident_filter, any_state=True)
    counts = db.execute(f"SELECT {_EFFECTIVE_STATE}, count(*) FROM incidents WHERE {where} GROUP BY 1", values)
    return dict.fromkeys(INCIDENT_STATES, 0) | dict(counts.fetchall())


def count_by_severity(db: Database) -> dict[int, int]:
    """Return the number of open incidents of each severity."""
    query = f"SELECT severity, count(*) FROM incidents WHERE {_IS_OPEN} GROUP BY 1"
    return dict(db.execute(query, {"now": time.time()}).fetchall())


def list_used_kinds(db: Database) -> list[str]:
    return [row["kind"] for row in db.execute("SELECT DISTINCT kind FROM incidents")]


def list_used_labels(db: Database) -> list[str]:
    """Return the attack names that incidents are confirmed as or resemble."""
    query = """SELECT label FROM incidents WHERE state = 'confirmed'
        UNION SELECT attack_name FROM incidents WHERE attack_name IS NOT NULL"""
    return [row["label"] for row in db.execute(query)]


def load_allowlist(db: Database) -> list[AllowlistEntry]:
    """Return the allowlist entries of all incidents that were learned as normal."""
    query = "SELECT body FROM incidents JOIN details ON incident = id WHERE state = 'learned' ORDER BY id"
    incidents = (INCIDENT_SCHEMA.decode(json.loads(row["body"])) for row in db.execute(query))
    # An entry of release 0.1.0 has no `peer_keys`, so its incident's addresses identify its external hosts.
    return [
        replace(entry, addresses=tuple(incident.devices))
        if entry.kind is not None and entry.peer_keys is None
        else entry
        for incident in incidents
        for entry in incident.allowlist_entries
    ]
