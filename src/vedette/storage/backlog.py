"""A bounded in-memory queue of the incident updates that could not be written to `site.db`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from vedette.detect.incident import Incident
from vedette.detect.kind_keys import get_kind_key
from vedette.meter.records import Records
from vedette.storage.database import Database, query_scalar, translate_errors
from vedette.storage.evidence import MAX_RECORDS_PER_INCIDENT
from vedette.support.errors import UserError

MAX_BACKLOG_INCIDENTS, MAX_BACKLOG_RECORDS = 2_000, 50_000

type AlertKey = tuple[str, int]
"""A headline's kind and severity. An incident alerts once for each key."""


@dataclass
class _BacklogEntry:
    """The latest version of one incident, with the alerts and records that are not stored yet."""

    incident: Incident
    number: int = 0
    is_new: bool = False
    is_learned: bool = False
    stored_alerts: set[AlertKey] = field(default_factory=set)
    alerts: dict[AlertKey, Incident] = field(default_factory=dict)
    records: Records = field(default_factory=Records.create_blank)


def _read_entry(db: Database, incident: Incident) -> _BacklogEntry:
    """Return an entry with the stored number and alerts of `incident`. Its number is 0 if none can be read."""
    query = "SELECT id, state, alerts FROM details JOIN incidents ON id = incident WHERE key = ?"
    with suppress(UserError), translate_errors(db.path):
        if row := db.execute(query, (incident.key,)).fetchone():
            alerts = {(kind, severity) for kind, severity in json.loads(row["alerts"])}
            return _BacklogEntry(incident, row["id"], is_learned=row["state"] == "learned", stored_alerts=alerts)
    return _BacklogEntry(incident)


def _set_last_number(db: Database, number: int) -> None:
    """Make `number` + 1 the id of the next inserted incident."""
    db.execute("DELETE FROM sqlite_sequence WHERE name = 'incidents'")
    db.execute("INSERT INTO sqlite_sequence VALUES ('incidents', ?)", (number,))


class IncidentBacklog:
    """Numbers new incidents at once. Only the watch creates incidents, so the numbers are still free on replay."""

    def __init__(self, db: Database) -> None:
        self.last_number: int = query_scalar(db, "SELECT seq FROM sqlite_sequence WHERE name = 'incidents'") or 0
        self.dropped_count = 0
        self._entries: dict[str, _BacklogEntry] = {}
        self._record_count = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add_update(
        self, db: Database, incident: Incident, records: Records | None, raises_alert: bool
    ) -> tuple[int, bool]:
        """Queue an update. Return the incident's number, and whether the update raises a new alert.

        Beyond `MAX_BACKLOG_INCIDENTS`, the least severe incident is dropped and counted in `dropped_count`.
        """
        entry = self._entries.get(incident.key) or _read_entry(db, incident)
        if not entry.number or (entry.is_learned and raises_alert):
            self.last_number += 1
            entry = _BacklogEntry(incident, self.last_number, is_new=True, records=entry.records)
        entry.incident, self._entries[incident.key] = incident, entry
        free_rows = min(MAX_BACKLOG_RECORDS - self._record_count, MAX_RECORDS_PER_INCIDENT - len(entry.records))
        if records is not None and free_rows > 0:
            entry.records = Records.concat([entry.records, records.take(slice(free_rows))])
            self._record_count += min(free_rows, len(records))
        alert_key = (get_kind_key(incident.headline), int(incident.headline.severity))
        is_first_alert = raises_alert and alert_key not in entry.stored_alerts and alert_key not in entry.alerts
        if raises_alert:
            entry.alerts[alert_key] = incident
        if len(self._entries) > MAX_BACKLOG_INCIDENTS:
            least_severe_key = max(self._entries, key=lambda key: self._entries[key].incident.headline.severity)
            self._record_count -= len(self._entries.pop(least_severe_key).records)
            self.dropped_count += 1
        return entry.number, is_first_alert

    def replay_updates(self, db: Database) -> Iterator[tuple[Incident, Records | None, bool]]:
        """Yield the queued updates. Store each before taking the next, in one transaction, and then call `clear`."""
        for entry in sorted(self._entries.values(), key=lambda entry: (not entry.is_new, entry.number)):
            if entry.is_new:
                _set_last_number(db, entry.number - 1)
            records: Records | None = entry.records
            for incident, raises_alert in [
                *((alerted, True) for alerted in entry.alerts.values()),
                (entry.incident, False),
            ]:
                if incident.flows == entry.incident.flows:  # The store takes records only when `flows` grows.
                    yield incident, records, raises_alert
                    records = None
                else:
                    yield incident, None, raises_alert
            _set_last_number(db, self.last_number)

    def clear(self) -> None:
        self._entries, self._record_count = {}, 0
