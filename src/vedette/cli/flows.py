"""`vedette flows`."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import vedette
from vedette.cli.options import JsonFlag, create_group
from vedette.cli.printing import print_json
from vedette.support.plurals import format_count

app = create_group()

Captures = Annotated[
    list[str],
    typer.Argument(metavar="CAPTURE...", description="Captures, flow logs, directories of them, or - for a pipe."),
]
OutputTable = Annotated[Path, typer.Option(metavar="FILE", description="The table to write: .parquet or .csv.")]


@app.command("flows")
def write_flows(captures: Captures, out: OutputTable, as_json: JsonFlag = False) -> None:
    """Convert packet captures or flow logs to a table of flow records."""
    counts = {name: value for name, value in vars(vedette.flows(captures, out)).items() if name != "table"}
    # If the table is written to standard output, the summary must not be mixed into it.
    with redirect_stdout(sys.stderr) if str(out) == "/dev/stdout" else nullcontext():
        if as_json:
            print_json(counts)
            return
        packet_summary = f"{format_count(counts['packets'], 'packet')} ({counts['ip_packets']:,} IP) -> "
        is_from_logs = counts["flows"] and not counts["packets"]
        print(f"{'' if is_from_logs else packet_summary}{format_count(counts['flows'], 'flow record')} in {out}")
        for reason, count in counts["skipped"].items():
            print(f"  skipped {count:,}: {reason.replace('_', ' ')}")
        if counts["evicted"]:
            print(
                f"  {format_count(counts['evicted'], 'flow was', 'flows were')} evicted early from a full flow "
                "table; every packet is counted"
            )
