"""`vedette audit`."""

from dataclasses import asdict
from pathlib import Path
from textwrap import fill
from typing import Annotated, Any

import typer

import vedette
from vedette.cli.options import JsonFlag, add_dataclass_options, create_group
from vedette.cli.printing import print_json, print_table
from vedette.support.messages import escape_unprintable, format_list
from vedette.support.plurals import format_count
from vedette.tables.options import ReadOptions

app = create_group()


@app.command("audit")
@add_dataclass_options(ReadOptions)
def audit_tables(
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", description="Tables or logs, or a data set's directory.")
    ],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Find a table's label leakage, duplicates and class imbalance."""
    result = vedette.audit(tables, **options)
    if as_json:
        print_json(asdict(result))
        return
    label = f"the label is '{escape_unprintable(result.label)}'" if result.label else "no label (name one with --label)"
    print(f"{format_count(result.rows, 'row')}, {format_count(result.features, 'feature')}; {label}.\n")
    if result.classes:
        rows = [
            (name, counts["rows"], f"{counts['rows'] / result.rows:.1%}", counts["distinct_rows"])
            for name, counts in result.classes.items()
        ]
        print_table(("Class", "Rows", "Share", "Distinct"), rows)
        print(f"\nBenign: {format_list(result.benign) or 'no class. If some are, name them with --benign'}.\n")
    lines = [(finding.kind, finding.message) for finding in result.findings]
    for kind, message in lines + [("reading", f"{event}: {count:,}.") for event, count in result.counts.items()]:
        print(fill(f"{kind:<14}{escape_unprintable(message)}", 110, subsequent_indent=" " * 14, break_on_hyphens=False))
    if not lines:
        print("Found no duplicates, conflicts, imbalance, identifiers or leaks.")
