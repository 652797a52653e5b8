"""What incidents contribute to training: the records of confirmed attacks, and the traffic to exclude."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vedette.detect.incident import Incident
from vedette.meter.addresses import parse_ip, parse_mac
from vedette.meter.records import Records
from vedette.storage.database import Database, has_site_database, open_site_database
from vedette.storage.evidence import count_records, load_records
from vedette.storage.incidents import IncidentFilter, find_incidents
from vedette.storage.mutes import Mute, get_mute_history
from vedette.storage.parties import resolve_parties
from vedette.support.messages import format_list, log
from vedette.tables.label_spans import IGNORE, LabelSpan, label_records


def load_confirmed_records(directory: str | Path) -> tuple[Records, list[str]]:
    """Return the flow records of all confirmed incidents in `directory`, and the attack label of each record."""
    batches, labels, outdated_ids = [], [], []
    if has_site_database(directory):
        with open_site_database(directory) as db:
            query = "SELECT id, label FROM incidents WHERE state = 'confirmed' ORDER BY id"
            for incident_id, label in db.execute(query):
                batches.append(load_records(db, incident_id))
                labels += [label] * len(batches[-1])
                if len(batches[-1]) < count_records(db, incident_id):
                    outdated_ids.append(incident_id)
    if outdated_ids:
        log.warning(
            "Left out the records of incidents %s: another feature version measured them.", format_list(outdated_ids)
        )
    return Records.concat(batches), labels


def _load_mute_ends(db: Database) -> dict[int, float]:
    """Return, by incident, when its latest mute ends or ended: at its expiry, or at an action that ended it earlier."""
    rows = db.execute(
        """SELECT incident, until, (SELECT min(at) FROM effective_actions AS later
            WHERE later.incident = muting.incident AND later.id > muting.id AND later.ends_mute)
        FROM mutes CROSS JOIN effective_actions AS muting ON id = action ORDER BY id"""
    )
    return {incident: min(until or math.inf, ended_at or math.inf) for incident, until, ended_at in rows}


def load_mutes_with_ends(directory: str | Path) -> list[tuple[Mute, float]]:
    """Return each mute in `directory` that was not undone, and the Unix time at which it ends or ended."""
    with open_site_database(directory) as db:
        effective_ids = {action_id for (action_id,) in db.execute("SELECT id FROM effective_actions")}
        return [
            (mute, min(mute.until or math.inf, end))
            for incident_id, end in _load_mute_ends(db).items()
            for mute in get_mute_history(db, incident_id).values()
            if mute.action in effective_ids
        ]


def build_incident_spans(
    incident: Incident, owner_macs: Sequence[str | None] | None = None, muted_until: float = 0.0
) -> list[LabelSpan]:
    """Return the spans of `incident`, which last at least until `muted_until`. `owner_macs` overrides the headline's.

    A span has the incident's main address: its source or, if it has many sources, its target. That also covers the
    device's ordinary traffic, so spans are labelled `ignore`, and attack rows come from `load_confirmed_records`.
    """
    headline, spans = incident.headline, []
    main_party = headline.target if headline.many_sources else headline.source
    owner_mac = (owner_macs or headline.owner_macs or (None, None))[headline.many_sources]
    start, last_packet_time = incident.get_covered_period()
    end = max(last_packet_time, muted_until)
    if main_party.address:
        address_end = last_packet_time if owner_mac else end  # A mute silences the spoofer, not the owner.
        spans.append(LabelSpan(start, address_end, IGNORE, ip_range=(parse_ip(main_party.address),) * 2))
    # Only the MAC address identifies a device that spoofs its IP address.
    if main_party.mac and (owner_mac or not main_party.address or headline.protocol is None):
        spans.append(LabelSpan(start, end, IGNORE, mac=parse_mac(main_party.mac)))
    return spans


def load_incident_spans(
    directory: str | Path, *, include_learned: bool = False, include_model_incidents: bool = True
) -> list[LabelSpan]:
    """Return the spans of traffic that must not be labelled benign: those of all incidents that are not learned.

    A confirmed attack that is muted adds no records, so its span lasts as long as the mute. Without
    `include_model_incidents`, an unconfirmed incident that has no finding of a rule has no span.
    """
    if not has_site_database(directory):
        return []
    spans = []
    with open_site_database(directory) as db:
        muted_until = _load_mute_ends(db)
        for stored in find_incidents(db, IncidentFilter()):
            incident = stored.incident
            if stored.state == "learned" and not include_learned:
                continue
            if include_model_incidents or stored.label or has_rule_finding(incident):
                owner_macs = [party.owner_mac for party in resolve_parties(db, incident.headline)]
                spans += build_incident_spans(
                    incident, owner_macs, muted_until.get(stored.id, 0) if stored.label else 0
                )
    return spans


def has_rule_finding(incident: Incident) -> bool:
    return any(finding.detector == "baseline" for finding in incident.findings)


def is_within_spans(spans: list[LabelSpan], records: Records) -> np.ndarray:
    """Return a boolean mask of the `records` that lie in any of `spans`."""
    return label_records(records, spans, Counter()).is_null().to_numpy()
