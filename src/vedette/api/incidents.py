"""`vedette.incidents`: list a site's incidents, act on them, and undo an action. `folder` is the detector directory.

Each action takes one incident number or several, runs in one transaction, and takes effect in a running watch. A bulk
action skips the incidents to which it does not apply, and gives the reason in their results' `skipped`.
"""

import builtins
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path

from vedette.api.csv_export import generate_csv_lines, write_csv
from vedette.api.results import (
    ActionResult,
    FindingSummary,
    HistoryEntry,
    IncidentDetails,
    IncidentSummary,
    MuteSummary,
)
from vedette.detect.formatting import format_evidence
from vedette.detect.incident import Finding
from vedette.detect.kind_keys import get_kind_title
from vedette.detect.wireshark import get_display_filter
from vedette.storage import actions
from vedette.storage.database import Database, open_site_database, open_transaction
from vedette.storage.evidence import count_records
from vedette.storage.incidents import IncidentFilter, StoredIncident, count_by_state, find_incidents, get_incident
from vedette.storage.mute_text import describe_mute_rules
from vedette.storage.mutes import find_muting_incidents, get_mute_history, list_mutes
from vedette.storage.parties import resolve_parties
from vedette.support.arguments import validate_arguments
from vedette.support.durations import parse_duration
from vedette.support.errors import UserError
from vedette.support.timestamps import format_iso_time

_CSV_COLUMNS = (
    *("id", "time", "start", "end", "severity", "state", "kind", "label", "sentence"),
    *("source", "source_name", "target", "target_name", "technique", "flows", "evidence"),
)


def _summarize_incident(db: Database, stored: StoredIncident) -> IncidentSummary:
    incident, headline = stored.incident, stored.incident.headline
    source, target = resolve_parties(db, headline)
    return IncidentSummary(
        id=stored.id,
        time=format_iso_time(incident.time),
        start=format_iso_time(incident.start),
        end=format_iso_time(incident.end),
        severity=headline.severity.name.lower(),
        state=stored.state,
        kind=headline.kind,
        title=get_kind_title(headline),
        label=stored.label,
        attack_name=incident.attack_name,
        resemblance=incident.describe_resemblance(),
        sentence=headline.sentence,
        source=source.party.address or source.party.mac,
        source_name=source.display_name,
        source_mac=source.party.mac,
        source_owner_mac=source.owner_mac,
        target=target.party.address or target.party.mac,
        target_name=target.display_name,
        target_mac=target.party.mac,
        target_owner_mac=target.owner_mac,
        technique=" ".join(headline.technique) if headline.technique else None,
        flows=incident.flows,
        evidence="; ".join(map(format_evidence, headline.evidence)),
    )


def _summarize_finding(finding: Finding) -> FindingSummary:
    summary = FindingSummary(
        detector=finding.detector,
        kind=finding.kind,
        sentence=finding.sentence,
        evidence=[format_evidence(item) for item in finding.evidence],
    )
    if finding.display_filter:
        summary["wireshark"] = finding.display_filter
    return summary


def _summarize_history(db: Database, number: int) -> builtins.list[HistoryEntry]:
    mutes_by_action = get_mute_history(db, number)
    return [
        HistoryEntry(
            id=action.id,
            incident=action.incident,
            state=action.state,
            label=action.label,
            at=format_iso_time(action.at),
            undoes=action.undoes,
            skipped=action.skipped,
            undone=action.undone,
            silences=describe_mute_rules(db, mutes_by_action[action.id].rules)
            if action.id in mutes_by_action
            else None,
        )
        for action in actions.list_actions(db, number)
    ]


@validate_arguments()
def list(
    folder: str | Path,
    *,
    state: str = "open",
    kind: str = "",
    device: str = "",
    order: str = "severity",
    limit: int | None = None,
) -> builtins.list[IncidentSummary]:
    """Return up to `limit` incidents in `state`, which may be "all", in the `order` "severity" or "newest".

    `kind` is a finding's kind or a confirmed attack's name. `device` is an IP or MAC address, or part of a name.
    """
    with open_site_database(folder) as db:
        matches = find_incidents(db, IncidentFilter(state, kind, device, order), -1 if limit is None else limit)
        return [_summarize_incident(db, stored) for stored in matches]


@validate_arguments()
def count(folder: str | Path, *, kind: str = "", device: str = "") -> dict[str, int]:
    """Return the number of incidents in each state. `kind` and `device` filter as in `list`."""
    with open_site_database(folder) as db:
        return count_by_state(db, IncidentFilter(kind=kind, device=device))


@validate_arguments()
def show(folder: str | Path, number: int) -> IncidentDetails:
    """Return incident `number` with all its findings and its history."""
    with open_site_database(folder) as db:
        stored = get_incident(db, number)
        return {
            **_summarize_incident(db, stored),
            "devices": stored.incident.devices,
            "findings": [_summarize_finding(finding) for finding in stored.incident.findings],
            "records": count_records(db, number),
            "wireshark": get_display_filter(stored.incident),
            "history": _summarize_history(db, number),
        }


def _summarize_outcomes(db: Database, outcomes: dict[int, tuple[int | None, str | None]]) -> Iterator[ActionResult]:
    """Yield a result for each item of `outcomes`, which maps an incident number to its action id and skip reason."""
    site_mutes = list_mutes(db)
    for number, (action_id, skip_reason) in outcomes.items():
        stored = get_incident(db, number)
        yield ActionResult(
            id=number,
            state=stored.state,
            label=stored.label,
            records=count_records(db, number),
            action=action_id,
            skipped=skip_reason,
            muted_by=find_muting_incidents(site_mutes, stored.incident.headline, time.time()),
        )


def _apply_action(
    directory: str | Path,
    numbers: int | Iterable[int],
    new_state: str | None,
    apply_to_incident: Callable[[Database, int, bool], int | None],
) -> builtins.list[ActionResult]:
    """Call `apply_to_incident(db, number, is_bulk)` for each of `numbers`, in one transaction.

    `new_state` is the state that the action records, or None for an undo.
    """
    unique_numbers = dict.fromkeys(map(int, numbers if isinstance(numbers, Iterable) else [numbers]))
    is_bulk, outcomes = len(unique_numbers) > 1, {}
    with open_site_database(directory) as db, open_transaction(db):
        for number in unique_numbers:
            try:
                action_id = apply_to_incident(db, number, is_bulk)
                skip_reason = None if action_id else f"it was already {new_state}"
            except actions.NotApplicableError as error:
                if not is_bulk:
                    raise
                action_id, skip_reason = None, error.reason
            if skip_reason and is_bulk and new_state:
                actions.record_skip(db, number, new_state)
            outcomes[number] = action_id, skip_reason
        return [*_summarize_outcomes(db, outcomes)]


@validate_arguments()
def confirm(folder: str | Path, numbers: int | Iterable[int], name: str) -> builtins.list[ActionResult]:
    """Confirm incidents as the attack `name`. Their flow records become labelled rows in the next training."""
    return _apply_action(folder, numbers, "confirmed", lambda db, number, _: actions.confirm_incident(db, number, name))


@validate_arguments()
def learn(folder: str | Path, numbers: int | Iterable[int]) -> builtins.list[ActionResult]:
    """Add the traffic of incidents to the allowlist, so that the same traffic raises no finding.

    A confirmed incident is learned only if `numbers` is an integer, and never as an item of a list.
    """
    is_explicit = not isinstance(numbers, Iterable)
    return _apply_action(
        folder,
        numbers,
        "learned",
        lambda db, number, _: actions.learn_incident(db, number, override_confirmed=is_explicit),
    )


def _parse_mute_end(length: str | None, until: str | datetime | None) -> float | None:
    """Return the Unix time at which a mute expires, or None if neither `length` nor `until` is given."""
    if length and until:
        raise UserError("A mute has one end. Give either its length (--for) or its end time (--until).")
    if not until:
        return time.time() + parse_duration(length) if length else None
    try:
        end_time = (datetime.fromisoformat(until.strip()) if isinstance(until, str) else until).timestamp()
    except ValueError, OverflowError:
        raise UserError(f"{str(until)[:40]!r} is not a time. Give one such as 2030-01-31T18:00.") from None
    if end_time <= time.time():
        raise UserError(f"The mute would end at {format_iso_time(end_time)}, which has passed. Give a later time.")
    return end_time


@validate_arguments()
def mute(
    folder: str | Path,
    numbers: int | Iterable[int],
    *,
    scope: str = "incident",
    length: str | None = None,
    until: str | datetime | None = None,
) -> builtins.list[ActionResult]:
    """Silence findings like those of these incidents: indefinitely, for a `length` such as "24h", or `until` a time.

    A time without a zone is local. `scope` is "incident" (the same findings between the same devices), "pair",
    "device" (the source) or "kind".
    """
    end_time = _parse_mute_end(length, until)
    return _apply_action(
        folder, numbers, "muted", lambda db, number, _: actions.mute_incident(db, number, scope, end_time)
    )


@validate_arguments()
def unmute(folder: str | Path, numbers: int | Iterable[int]) -> builtins.list[ActionResult]:
    """End the mutes of these incidents. Unlike `undo`, this restores no earlier mute."""
    return _apply_action(folder, numbers, "unmuted", lambda db, number, _: actions.unmute_incident(db, number))


@validate_arguments()
def close(folder: str | Path, numbers: int | Iterable[int]) -> builtins.list[ActionResult]:
    """Close incidents without a verdict, and end their mutes. The labels and the allowlist do not change."""
    return _apply_action(folder, numbers, "closed", lambda db, number, _: actions.close_incident(db, number))


@validate_arguments()
def undo(folder: str | Path, numbers: int | Iterable[int]) -> builtins.list[ActionResult]:
    """Cancel the latest action on each incident. One that the latest bulk action skipped stays unchanged."""
    return _apply_action(
        folder, numbers, None, lambda db, number, is_bulk: actions.undo_action(db, number, include_skipped=is_bulk)
    )


@validate_arguments()
def mutes(folder: str | Path) -> builtins.list[MuteSummary]:
    """Return the active mutes, newest first."""
    with open_site_database(folder) as db:
        return [
            MuteSummary(
                incident=mute.incident, until=format_iso_time(mute.until), silences=describe_mute_rules(db, mute.rules)
            )
            for mute in list_mutes(db)
            if mute.is_active(time.time())
        ]


@validate_arguments()
def as_csv(
    folder: str | Path, *, state: str = "all", kind: str = "", device: str = "", order: str = "newest"
) -> Iterator[str]:
    """Return incidents as the lines of a CSV file, which are read on demand. The keywords filter as in `list`."""
    incident_filter = IncidentFilter(state, kind, device, order)  # Raises now, and not at the first line.

    def generate_lines() -> Iterator[str]:
        with open_site_database(folder) as db:
            rows = (_summarize_incident(db, stored) for stored in find_incidents(db, incident_filter))
            yield from generate_csv_lines(_CSV_COLUMNS, rows)

    return generate_lines()


@validate_arguments()
def export(folder: str | Path, out: str | Path, *, state: str = "all", kind: str = "", device: str = "") -> int:
    """Write incidents to the CSV file `out`, newest first, and return their count."""
    return write_csv(Path(out), as_csv(folder, state=state, kind=kind, device=device))
