"""`vedette outputs`: the status of the alert outputs, and test alerts."""

from typing import Annotated, Final

import typer

import vedette
from vedette.cli.options import DetectorDirectory, JsonFlag, create_group
from vedette.cli.printing import print_json, print_table
from vedette.support.errors import UserError
from vedette.support.plurals import format_count

app = create_group("Check and test the alert outputs.")


@app.command("status")
def show_status(directory: DetectorDirectory, as_json: JsonFlag = False) -> None:
    """Check vedette.toml, and show each output's queue."""
    statuses = vedette.outputs.status(directory)
    if as_json:
        print_json({"outputs": statuses})
    elif statuses:
        columns: Final = ("name", "to", "severity", "error", "delivered", "waiting", "rejected", "dropped")
        print_table(
            columns,
            [["" if row[name] is None else row[name] for name in columns] for row in statuses],
            text_column_count=4,
        )
        for row in (row for row in statuses if row["rejected"]):
            count = format_count(row["rejected"], "rejected alert")
            print(f"{row['name']}: {row['rejection']}. The next watch resends {count}.")
    else:
        print(f"No outputs. Add an [outputs.NAME] table to {directory / 'vedette.toml'}.")


@app.command("test")
def send_test_alert(
    directory: DetectorDirectory,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", description="The output to test. By default, all.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a test alert."""
    results = vedette.outputs.send_test(directory, name)
    if as_json:
        print_json({"outputs": results})
    else:
        for result in results:
            if not result["error"]:
                print(f"Sent a test alert to {result['name']} ({result['to']}).")
    if failures := [f"{result['name']} ({result['to']}): {result['error']}" for result in results if result["error"]]:
        raise UserError(f"No test alert reached {'; '.join(failures)}. Check the receiver, and vedette.toml.")
