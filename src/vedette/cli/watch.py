"""`vedette watch`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import vedette
from vedette.cli.options import IgnoredServices, JsonFlag, ModelDirectory, create_group, create_option
from vedette.cli.printing import print_json
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count
from vedette.support.timestamps import format_local_time

if TYPE_CHECKING:
    from vedette.api.watch import WatchResult
    from vedette.detect.incident import Incident

app = create_group()

_SEVERITY_COLOURS = {"HIGH": "red", "MEDIUM": "yellow", "LOW": "cyan"}


def _print_alert(number: int, incident: Incident, *, use_stderr: bool) -> None:
    from vedette.detect.formatting import format_evidence
    from vedette.detect.kind_keys import get_kind_title

    headline = incident.headline
    severity = typer.style(f"{headline.severity.name:6}", fg=_SEVERITY_COLOURS[headline.severity.name], bold=True)
    technique = f" [{headline.technique.id}]" if headline.technique else ""
    lines = [f"{headline.sentence}.", "; ".join(map(format_evidence, headline.evidence))]
    if resemblance := incident.describe_resemblance():
        lines.append(f"{resemblance}.")
    title = escape_unprintable(get_kind_title(headline))
    heading = f"{format_local_time(headline.time)}  {severity}  #{number}  {title}{technique}"
    try:
        typer.echo("\n    ".join([heading, *map(escape_unprintable, filter(None, lines))]), err=use_stderr)
    except BrokenPipeError:
        raise
    except OSError as error:  # The output is redirected to a full disk, which must not end the watch.
        log.error("Cannot print the alert of incident %d: %s.", number, error.strerror)


def _format_summary(result: WatchResult, directory: Path) -> str:
    packets = f"{format_count(result.packets, 'packet')} in " if result.packets else ""
    alerts = f"{format_count(result.alerts, 'alert')} for {format_count(result.incident_count, 'incident')}"
    lines = [
        f"Watched {packets}{format_count(result.flows, 'flow record')}: {alerts if result.alerts else 'no alerts'}."
    ]
    lines += [f"  skipped {count:,}: {reason.replace('_', ' ')}" for reason, count in result.skipped.items()]
    if result.dropped:
        lines.append(f"  the kernel dropped {format_count(result.dropped, 'packet')} unread")
    if result.evicted:
        lines.append(
            f"  {format_count(result.evicted, 'flow was', 'flows were')} evicted early from a full flow table; "
            "all were evaluated"
        )
    if result.muted:
        lines.append(f"  mutes silenced {format_count(result.muted, 'finding')}")
    if result.alerts:
        lines.append(f"To review them, run: vedette console {escape_unprintable(str(directory))}")
    return "\n".join(lines)


def _to_json(result: WatchResult) -> dict[str, object]:
    """Return the object that --json prints: the counters, and each incident with its headline finding."""
    incidents = [
        {
            "number": number,
            **{name: getattr(incident, name) for name in ("time", "start", "end", "flows", "devices")},
            "attack_name": incident.attack_name,
            "similarity": incident.similarity,
            **{name: getattr(incident.headline, name) for name in ("kind", "detector", "sentence")},
            "severity": incident.headline.severity.name.lower(),
            "technique": incident.headline.technique and incident.headline.technique.id,
            "evidence": [item._asdict() for item in incident.headline.evidence],
        }
        for number, incident in result.incidents.items()
    ]
    return vars(result) | {"incidents": incidents}


@app.command("watch")
def watch_traffic(
    model: ModelDirectory,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...", description="Captures, Zeek or EVE logs, directories of them, or - for a pipe."
        ),
    ] = None,
    interface: Annotated[
        list[str] | None, create_option("NAME", "Watch this network interface instead. Repeatable.")
    ] = None,
    eve: Annotated[Path | None, create_option("FILE", "Append alerts to this file, as Suricata EVE JSON.")] = None,
    follow: Annotated[bool, typer.Option("--follow", description="Keep reading the last log as it grows.")] = False,
    duration: Annotated[str | None, create_option("TIME", "Stop after this long, such as 1h.", "--for")] = None,
    ignore: IgnoredServices = None,
    as_json: JsonFlag = False,
) -> None:
    """Evaluate traffic, and raise incidents."""
    use_stderr = as_json or str(eve) == "/dev/stdout"  # Standard output then carries only JSON.
    result = vedette.watch(
        inputs,
        model,
        interface=interface or None,
        eve=eve,
        follow=follow,
        duration=duration,
        ignore=ignore or (),
        on_alert=lambda number, incident: _print_alert(number, incident, use_stderr=use_stderr),
    )
    if as_json:
        print_json(_to_json(result))
    else:
        print(_format_summary(result, model), file=sys.stderr if use_stderr else sys.stdout)
