"""`vedette incidents`: list, show and triage a site's incidents."""

from typing import Annotated

import typer

import vedette
from vedette.api.results import ActionResult, HistoryEntry, IncidentSummary
from vedette.cli.options import CsvFile, DetectorDirectory, JsonFlag, create_group
from vedette.cli.printing import print_json, print_table
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count

app = create_group("List, show and triage a site's incidents.")

IncidentNumbers = Annotated[list[int], typer.Argument(metavar="NUMBER...", description="The incidents' numbers.")]
StateOption = Annotated[
    str, typer.Option(metavar="NAME", description="open, confirmed, learned, muted, closed or all.")
]
KindOption = Annotated[str, typer.Option(metavar="NAME", description="Only this kind, or this confirmed attack.")]
DeviceOption = Annotated[
    str, typer.Option(metavar="ADDRESS", description="Only this IP or MAC address, or part of a name.")
]


def _describe_event(item: IncidentSummary) -> str:
    return ". ".join(filter(None, (item["sentence"], item["resemblance"])))


def _describe_state(item: IncidentSummary | ActionResult | HistoryEntry) -> str:
    return item["state"] + (f" as {item['label']}" if item["label"] else "")


def _describe_outcome(result: ActionResult) -> str:
    if result["skipped"]:
        return f"Incident {result['id']} is unchanged: {result['skipped']}."
    text = f"Incident {result['id']} is {_describe_state(result)}."
    if result["label"]:
        text += f" The next training takes its {format_count(result['records'], 'flow record')}."
    if result["muted_by"] and result["state"] != "muted":
        text += f" Its traffic is muted by incident {', '.join(map(str, result['muted_by']))}."
    return text


def _describe_action(action: HistoryEntry, actions_by_id: dict[int, HistoryEntry]) -> str:
    if action["undoes"]:
        return f"undo of '{_describe_state(actions_by_id[action['undoes']])}' at {action['at']}"
    notes = [action["silences"], action["skipped"] and "skipped by a bulk action", action["undone"] and "undone"]
    return f"{_describe_state(action)} at {action['at']}" + "".join(f" ({note})" for note in notes if note)


def _describe_party(address: str | None, name: str | None, mac: str | None, owner_mac: str | None) -> str | None:
    """Describe a source or target. `owner_mac` is set if `mac` spoofs `address`."""
    if not owner_mac:
        return address and f"{address} {name or ''}"
    return f"{mac} as {address}: {name}"


def _print_outcomes(results: list[ActionResult], as_json: bool) -> None:
    if as_json:
        return print_json({"incidents": results})
    for result in results:
        print(_describe_outcome(result))


@app.command("list")
def list_incidents(
    directory: DetectorDirectory,
    state: StateOption = "open",
    kind: KindOption = "",
    device: DeviceOption = "",
    order: Annotated[
        str, typer.Option(metavar="NAME", description="severity (and then the newest), or newest.")
    ] = "severity",
    limit: Annotated[
        int, typer.Option(ge=0, le=10**9, metavar="N", description="The maximum number to show. 0 shows all.")
    ] = 100,
    as_json: JsonFlag = False,
) -> None:
    """List incidents, the most severe first."""
    incidents = vedette.incidents.list(
        directory, state=state, kind=kind, device=device, order=order, limit=limit or None
    )
    counts = vedette.incidents.count(directory, kind=kind, device=device)
    total = counts.get(state, sum(counts.values()))
    if as_json:
        return print_json({"incidents": incidents, "total": total})
    if incidents:
        rows = [
            (
                str(item["id"]),
                item["time"],
                item["severity"],
                _describe_state(item),
                item["kind"],
                _describe_event(item),
            )
            for item in incidents
        ]
        print_table(("number", "time", "severity", "state", "kind", "what happened"), rows, text_column_count=6)
    if len(incidents) < total:
        log.info("Showing %s of %s. For the rest, give --limit 0.", len(incidents), f"{total:,}")
    elif not incidents:
        other_count = sum(counts.values())
        print(
            f"No {state} incidents. For the other {other_count:,}, give --state all."
            if other_count
            else "No incidents."
        )


@app.command("show")
def show_incident(
    directory: DetectorDirectory, number: Annotated[int, typer.Argument(metavar="NUMBER")], as_json: JsonFlag = False
) -> None:
    """Show one incident, with its evidence and a Wireshark filter."""
    incident = vedette.incidents.show(directory, number)
    if as_json:
        return print_json(incident)
    lines = [f"Incident {number}: {incident['title']} ({incident['severity']}, {_describe_state(incident)})", ""]
    if incident["resemblance"]:
        lines += [f"{incident['resemblance']}.", ""]
    for finding in incident["findings"]:
        lines += [f"{finding['sentence']} [{finding['detector']}]", *(f"  {item}" for item in finding["evidence"])]
    details = {
        "Source": _describe_party(
            incident["source"], incident["source_name"], incident["source_mac"], incident["source_owner_mac"]
        ),
        "Target": _describe_party(
            incident["target"], incident["target_name"], incident["target_mac"], incident["target_owner_mac"]
        ),
        "Raised": incident["time"],
        "Traffic": f"{incident['start']} to {incident['end']}, {format_count(incident['flows'], 'flow record')}",
        "ATT&CK": incident["technique"],
        "Wireshark": incident["wireshark"],
    }
    lines += ["", *(f"{name:<10} {value}".rstrip() for name, value in details.items() if value)]
    actions_by_id = {action["id"]: action for action in incident["history"]}
    for index, action in enumerate(incident["history"]):
        lines.append(f"{'' if index else 'History':<10} {_describe_action(action, actions_by_id)}")
    print("\n".join(map(escape_unprintable, lines)))


@app.command("confirm")
def confirm_incidents(
    directory: DetectorDirectory,
    numbers: IncidentNumbers,
    name: Annotated[
        str, typer.Option("--as", metavar="NAME", description="The attack's name, such as 'SSH brute force'.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Confirm as a named attack, for the next training."""
    _print_outcomes(vedette.incidents.confirm(directory, numbers, name), as_json)


@app.command("learn")
def learn_incidents(directory: DetectorDirectory, numbers: IncidentNumbers, as_json: JsonFlag = False) -> None:
    """Allowlist the traffic as normal. If several incidents are given, confirmed ones are skipped."""
    _print_outcomes(vedette.incidents.learn(directory, numbers[0] if len(numbers) == 1 else numbers), as_json)


@app.command("mute")
def mute_incidents(
    directory: DetectorDirectory,
    numbers: IncidentNumbers,
    length: Annotated[
        str | None, typer.Option("--for", metavar="LENGTH", description="End after this long, such as 8h or 7d.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", description="End at this ISO time, local by default.")
    ] = None,
    scope: Annotated[
        str, typer.Option(metavar="NAME", description="incident, pair (both devices), device (the source) or kind.")
    ] = "incident",
    as_json: JsonFlag = False,
) -> None:
    """Silence findings like these in every output."""
    _print_outcomes(vedette.incidents.mute(directory, numbers, scope=scope, length=length, until=until), as_json)


@app.command("unmute")
def unmute_incidents(directory: DetectorDirectory, numbers: IncidentNumbers, as_json: JsonFlag = False) -> None:
    """End an incident's mute."""
    _print_outcomes(vedette.incidents.unmute(directory, numbers), as_json)


@app.command("close")
def close_incidents(directory: DetectorDirectory, numbers: IncidentNumbers, as_json: JsonFlag = False) -> None:
    """Close without a verdict, and end the incident's mute."""
    _print_outcomes(vedette.incidents.close(directory, numbers), as_json)


@app.command("undo")
def undo_actions(directory: DetectorDirectory, numbers: IncidentNumbers, as_json: JsonFlag = False) -> None:
    """Undo the latest action on an incident."""
    _print_outcomes(vedette.incidents.undo(directory, numbers), as_json)


@app.command("mutes")
def list_mutes(directory: DetectorDirectory, as_json: JsonFlag = False) -> None:
    """List the active mutes."""
    mutes = vedette.incidents.mutes(directory)
    if as_json:
        print_json({"mutes": mutes})
    elif mutes:
        rows = [(str(mute["incident"]), mute["until"] or "no end", mute["silences"]) for mute in mutes]
        print_table(("incident", "until", "silences"), rows, text_column_count=3)
    else:
        print("Nothing is muted.")


@app.command("export")
def export_incidents(
    directory: DetectorDirectory,
    out: CsvFile,
    state: StateOption = "all",
    kind: KindOption = "",
    device: DeviceOption = "",
    as_json: JsonFlag = False,
) -> None:
    """Write incidents to a CSV file."""
    row_count = vedette.incidents.export(directory, out, state=state, kind=kind, device=device)
    print_json({"rows": row_count}) if as_json else print(f"Wrote {format_count(row_count, 'incident')} to {out}.")
