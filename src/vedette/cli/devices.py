"""`vedette devices`: a site's inventory."""

from typing import Annotated

import typer

import vedette
from vedette.cli.options import CsvFile, DetectorDirectory, JsonFlag, create_group
from vedette.cli.printing import print_json, print_table
from vedette.support.plurals import format_count

app = create_group("List and name a site's devices, and list their conversations.")

_BASELINE_STATUS = {True: "known", False: "new"}
_EMPTY_MESSAGE = "None found. The inventory fills when you train on traffic, or watch it."


@app.command("list")
def list_devices(
    directory: DetectorDirectory,
    search: Annotated[str, typer.Option(metavar="TEXT", description="Part of an address or a name.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """List the devices."""
    devices = vedette.devices.list(directory, search)
    if as_json:
        return print_json({"devices": devices})
    if not devices:
        return print(_EMPTY_MESSAGE)
    rows = [
        (
            device["address"],
            device["mac"] or "",
            device["name"] or "",
            _BASELINE_STATUS[device["known"]],
            device["last_seen"] or "",
            device["packets"],
        )
        for device in devices
    ]
    print_table(("address", "MAC", "name", "baseline", "last seen", "packets"), rows, text_column_count=5)


@app.command("name")
def name_device(
    directory: DetectorDirectory,
    address: Annotated[str, typer.Argument(metavar="ADDRESS", description="Its IP or MAC address.")],
    name: Annotated[str, typer.Argument(metavar="NAME", description="Its name, or '' for none.")],
    as_json: JsonFlag = False,
) -> None:
    """Name a device, for pages and alerts."""
    device = vedette.devices.name(directory, address, name)
    outcome = f"is now {device['name']}" if device["name"] else "has no name"
    print_json(device) if as_json else print(f"{device['address']} {outcome}.")


@app.command("conversations")
def list_conversations(
    directory: DetectorDirectory,
    device: Annotated[str | None, typer.Option(metavar="ADDRESS", description="Only those of this device.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the conversations: client, server and service."""
    conversations = vedette.devices.conversations(directory, device)
    if as_json:
        return print_json({"conversations": conversations})
    if not conversations:
        return print(_EMPTY_MESSAGE)
    rows = [
        (
            conversation["client"],
            conversation["server"],
            conversation["service"],
            _BASELINE_STATUS[conversation["known"]],
            ", ".join(conversation["operations"]),
            conversation["packets"],
        )
        for conversation in conversations
    ]
    print_table(("client", "server", "service", "baseline", "operations", "packets"), rows, text_column_count=5)


@app.command("export")
def export_devices(directory: DetectorDirectory, out: CsvFile, as_json: JsonFlag = False) -> None:
    """Write the devices to a CSV file."""
    row_count = vedette.devices.export(directory, out)
    print_json({"rows": row_count}) if as_json else print(f"Wrote {format_count(row_count, 'device')} to {out}.")
