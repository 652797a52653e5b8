"""The queries of the incident list, the incident page and the mute list, and the undo of specific actions."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vedette.api.views.directory import open_connection
from vedette.api.views.paging import Page, load_page
from vedette.api.views.rows import DeviceLink, IncidentRow, build_device_link, build_incident_row
from vedette.detect.formatting import format_amount
from vedette.detect.incident import Finding, Incident
from vedette.detect.kind_keys import get_kind_title
from vedette.detect.wireshark import get_display_filter
from vedette.meter.features import FEATURES
from vedette.storage import actions, incidents, mutes
from vedette.storage.database import Database, open_transaction
from vedette.storage.evidence import count_records
from vedette.storage.health import read_health
from vedette.storage.mute_text import describe_mute_rules
from vedette.storage.parties import resolve_parties
from vedette.support.errors import UserError

_MAX_LISTED_DEVICES = 12
_PROTOCOLS_WITH_PORTS = (6, 17, 132)  # TCP, UDP and SCTP.
_FEATURE_DESCRIPTIONS = {feature.name: feature.description for feature in FEATURES}


@dataclass(frozen=True)
class IncidentListView:
    page: Page[IncidentRow]
    counts_by_state: dict[str, int]  # Under the other filters. Includes "all".
    titles_by_kind: dict[str, str]  # The choices of the kind filter.
    watch_status: str


class EvidenceRow(NamedTuple):
    name: str
    description: str | None  # Set if `name` is a flow feature.
    observed: str
    usual: str | None


class FindingView(NamedTuple):
    detector: str
    sentence: str
    evidence: list[EvidenceRow]
    display_filter: str  # Empty unless the finding covers a period of its own.


class PartyView(NamedTuple):
    role: str  # "Source" or "Target".
    device: DeviceLink
    is_one_of_many: bool
    port: int | None
    mac: str | None  # Set if it is shown beside the IP address of `device`.
    spoofed_device: DeviceLink | None  # The owner of the IP address that `device` spoofs.
    owner_mac: str | None


class MuteRow(NamedTuple):
    incident_id: int
    description: str
    until: float | None
    is_active: bool


class MuteScope(NamedTuple):
    name: str
    title: str
    description: str  # What a mute with this scope would silence.


class TrafficSeries(NamedTuple):
    """Packet counts in consecutive bins of `bin_s` seconds from `start`, and the period of the incident."""

    start: float
    bin_s: float
    packet_counts: list[int]
    usual_peak: float | None
    incident_start: float
    incident_end: float


@dataclass(frozen=True)
class IncidentView:
    """Everything that the incident page shows."""

    row: IncidentRow
    incident: Incident
    series: TrafficSeries
    findings: list[FindingView]
    parties: list[PartyView]
    devices: list[DeviceLink]  # The first of `incident.devices`.
    display_filter: str
    record_count: int
    are_records_expired: bool
    history: list[actions.IncidentAction]
    mutes_by_action: dict[int, MuteRow]
    current_mute_action: int | None  # The action whose mute no later action has ended. The mute may have expired.
    muted_by: list[int]  # The other incidents whose mutes silence this one.
    mute_scopes: list[MuteScope]
    used_labels: list[str]
    next_open_id: int | None


def load_incident_list(
    directory: Path, page_number: int, *, state: str, kind: str, device: str, order: str
) -> IncidentListView:
    """Return one page of incidents. The keywords are those of `vedette.incidents.list`."""
    incident_filter = incidents.IncidentFilter(state, kind, device, order)
    with open_connection(directory) as db:

        def load_rows(limit: int, offset: int) -> list[IncidentRow]:
            matches = incidents.find_incidents(db, incident_filter, limit, offset)
            return [build_incident_row(db, stored) for stored in matches]

        counts = incidents.count_by_state(db, incident_filter)
        counts["all"] = sum(counts.values())
        kinds = sorted({*incidents.list_used_kinds(db), *incidents.list_used_labels(db), kind} - {""})
        return IncidentListView(
            page=load_page(page_number, counts[state], load_rows),
            counts_by_state=counts,
            titles_by_kind={name: get_kind_title(name) for name in kinds},
            watch_status=read_health(db).get_status(time.time()),
        )


def _build_finding_view(finding: Finding, incident: Incident) -> FindingView:
    evidence = [
        EvidenceRow(
            item.name,
            _FEATURE_DESCRIPTIONS.get(item.name.partition(",")[0]),  # A qualifier may follow the name.
            format_amount(item.observed, item.unit),
            None if item.usual is None else format_amount(item.usual, item.unit),
        )
        for item in finding.evidence
    ]
    has_own_period = finding.display_filter != incident.display_filter and any(row.name == "period" for row in evidence)
    return FindingView(finding.detector, finding.sentence, evidence, finding.display_filter if has_own_period else "")


def _generate_party_views(db: Database, finding: Finding) -> Iterator[PartyView]:
    """Yield the source and the target of `finding`, except one that has no address."""
    source, target = resolve_parties(db, finding)
    for role, resolved, is_one_of_many in (
        ("Source", source, finding.many_sources),
        ("Target", target, finding.many_targets),
    ):
        party, owner_mac = resolved.party, resolved.owner_mac
        if party.address or party.mac:
            yield PartyView(
                role=role,
                device=build_device_link(db, party.mac)
                if owner_mac
                else build_device_link(db, party.address, party.mac),
                is_one_of_many=is_one_of_many,
                port=party.port if finding.protocol in _PROTOCOLS_WITH_PORTS else None,
                mac=party.mac if party.address and not owner_mac else None,
                spoofed_device=build_device_link(db, party.address, owner_mac) if owner_mac else None,
                owner_mac=owner_mac,
            )


def _build_mute_row(db: Database, mute: mutes.Mute, now: float) -> MuteRow:
    return MuteRow(mute.incident, describe_mute_rules(db, mute.rules), mute.until, mute.is_active(now))


def _build_mute_scope(db: Database, incident: Incident, scope: str) -> MuteScope:
    description = describe_mute_rules(db, mutes.build_mute_rules(db, incident, scope))
    return MuteScope(scope, mutes.MUTE_SCOPES[scope], description)


def load_incident_view(directory: Path, incident_id: int) -> IncidentView | None:
    """Return the incident's page, or None if there is no incident `incident_id`."""
    with open_connection(directory) as db:
        try:
            stored = incidents.get_incident(db, incident_id)
        except UserError:
            return None
        incident, series = stored.incident, stored.incident.series
        site_mutes, mute_history, now = mutes.list_mutes(db), mutes.get_mute_history(db, incident_id), time.time()
        muting_ids = mutes.find_muting_incidents(site_mutes, incident.headline, now)
        return IncidentView(
            row=build_incident_row(db, stored),
            incident=incident,
            series=TrafficSeries(series.start, series.step, series.packets, series.usual, incident.start, incident.end),
            findings=[_build_finding_view(finding, incident) for finding in incident.findings],
            parties=list(_generate_party_views(db, incident.headline)),
            devices=[build_device_link(db, address) for address in incident.devices[:_MAX_LISTED_DEVICES]],
            display_filter=get_display_filter(incident),
            record_count=count_records(db, incident_id),
            are_records_expired=actions.are_records_expired(db, stored),
            history=actions.list_actions(db, incident_id),
            mutes_by_action={action_id: _build_mute_row(db, mute, now) for action_id, mute in mute_history.items()},
            current_mute_action=next((mute.action for mute in site_mutes if mute.incident == incident_id), None),
            muted_by=[other_id for other_id in muting_ids if other_id != incident_id],
            mute_scopes=[_build_mute_scope(db, incident, scope) for scope in mutes.list_mute_scopes(incident)],
            used_labels=sorted(incidents.list_used_labels(db)),
            next_open_id=incidents.find_next_open(db, incident_id),
        )


def load_mute_page(directory: Path, page_number: int) -> Page[MuteRow]:
    """Return one page of the active mutes, newest first."""
    with open_connection(directory) as db:
        now = time.time()
        active_mutes = [mute for mute in mutes.list_mutes(db) if mute.is_active(now)]

        def load_rows(limit: int, offset: int) -> list[MuteRow]:
            return [_build_mute_row(db, mute, now) for mute in active_mutes[offset : offset + limit]]

        return load_page(page_number, len(active_mutes), load_rows)


def undo_listed_actions(directory: Path, id_pairs: Iterable[tuple[int, int]]) -> None:
    """Cancel each (incident id, action id) of `id_pairs` atomically. Raise UserError if one is already undone."""
    with open_connection(directory) as db, open_transaction(db):
        for incident_id, action_id in id_pairs:
            actions.undo_action(db, incident_id, action_id)
