"""`vedette.devices`: a site's inventory of devices and conversations. `folder` is the detector directory."""

import builtins
from collections.abc import Iterator
from pathlib import Path

from vedette.api.csv_export import generate_csv_lines, write_csv
from vedette.api.results import ConversationSummary, DeviceSummary
from vedette.storage.database import open_site_database
from vedette.storage.devices import StoredConversation, StoredDevice, list_conversations, list_devices, set_device_name
from vedette.storage.normalization import require_address
from vedette.support.arguments import validate_arguments
from vedette.support.timestamps import format_iso_time

_CSV_COLUMNS = ("address", "mac", "name", "known", "packets", "first_seen", "last_seen")


def _summarize_device(device: StoredDevice) -> DeviceSummary:
    return DeviceSummary(
        address=device.address,
        mac=device.mac,
        name=device.name,
        known=device.known,
        packets=device.packets,
        first_seen=format_iso_time(device.first_seen),
        last_seen=format_iso_time(device.last_seen),
    )


def _summarize_conversation(conversation: StoredConversation) -> ConversationSummary:
    return ConversationSummary(
        client=conversation.client,
        server=conversation.server,
        service=conversation.service,
        operations=conversation.operations,
        known=conversation.known,
        packets=conversation.packets,
        first_seen=format_iso_time(conversation.first_seen),
        last_seen=format_iso_time(conversation.last_seen),
    )


@validate_arguments()
def list(folder: str | Path, search: str = "") -> builtins.list[DeviceSummary]:
    """Return the devices whose IP address, MAC address or name contains `search`, unknown devices first."""
    with open_site_database(folder) as db:
        return [_summarize_device(device) for device in list_devices(db, search)]


@validate_arguments()
def name(folder: str | Path, address: str, name: str) -> DeviceSummary:
    """Set the name that pages and alerts show for the IP or MAC address `address`. An empty `name` removes it."""
    with open_site_database(folder) as db:
        return _summarize_device(set_device_name(db, address, name))


@validate_arguments()
def conversations(folder: str | Path, address: str | None = None) -> builtins.list[ConversationSummary]:
    """Return the site's conversations, or those of the device with the IP or MAC address `address`."""
    with open_site_database(folder) as db:
        normalized_address = require_address(address) if address else None
        return [_summarize_conversation(conversation) for conversation in list_conversations(db, normalized_address)]


@validate_arguments()
def as_csv(folder: str | Path, search: str = "") -> Iterator[str]:
    """Return the result of `list` as the lines of a CSV file."""
    return generate_csv_lines(_CSV_COLUMNS, list(folder, search))


@validate_arguments()
def export(folder: str | Path, out: str | Path) -> int:
    """Write the devices to the CSV file `out`, and return their count."""
    return write_csv(Path(out), as_csv(folder))
