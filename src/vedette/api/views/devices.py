"""The queries of the inventory, conversation and device pages."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vedette.api.views.directory import open_connection
from vedette.api.views.paging import Page, load_page
from vedette.api.views.rows import DeviceLink, IncidentRow, build_device_link, build_incident_row
from vedette.storage import devices
from vedette.storage.database import Database
from vedette.storage.devices import StoredConversation, StoredDevice
from vedette.storage.incidents import IncidentFilter, count_by_state, find_incidents
from vedette.storage.normalization import normalize_address

_MAX_LISTED_INCIDENTS = 5


class DeviceRow(NamedTuple):
    device: StoredDevice
    conversation_count: int


class ConversationRow(NamedTuple):
    conversation: StoredConversation
    client: DeviceLink
    server: DeviceLink


@dataclass(frozen=True)
class DeviceView:
    """One device, with its conversations and its newest incidents."""

    device: StoredDevice
    addresses: list[str]  # All its IP and MAC addresses.
    conversations: Page[ConversationRow]
    incidents: list[IncidentRow]
    incident_count: int


def load_inventory_page(directory: Path, search: str, page_number: int) -> Page[DeviceRow]:
    """Return one page of the devices whose address or name contains `search`."""
    with open_connection(directory) as db:

        def load_rows(limit: int, offset: int) -> list[DeviceRow]:
            matches = devices.list_devices(db, search, limit, offset)
            return [DeviceRow(device, devices.count_conversations(db, device.address)) for device in matches]

        return load_page(page_number, devices.count_devices(db, search), load_rows)


def _load_conversations(db: Database, address: str | None, page_number: int) -> Page[ConversationRow]:
    def load_rows(limit: int, offset: int) -> list[ConversationRow]:
        return [
            ConversationRow(item, build_device_link(db, item.client), build_device_link(db, item.server))
            for item in devices.list_conversations(db, address, limit, offset)
        ]

    return load_page(page_number, devices.count_conversations(db, address), load_rows)


def load_conversation_page(directory: Path, page_number: int) -> Page[ConversationRow]:
    """Return one page of all the site's conversations."""
    with open_connection(directory) as db:
        return _load_conversations(db, None, page_number)


def load_device_view(directory: Path, address: str, page_number: int) -> DeviceView | None:
    """Return the device with one page of its conversations, or None if `address` is not an IP or MAC address."""
    if (normalized_address := normalize_address(address)) is None:
        return None
    with open_connection(directory) as db:
        device = devices.find_device(db, normalized_address)
        incident_filter = IncidentFilter(device=device.address, order="newest")
        newest_incidents = find_incidents(db, incident_filter, _MAX_LISTED_INCIDENTS)
        return DeviceView(
            device=device,
            addresses=devices.find_addresses(db, device.address),
            conversations=_load_conversations(db, device.address, page_number),
            incidents=[build_incident_row(db, stored) for stored in newest_incidents],
            incident_count=sum(count_by_state(db, incident_filter).values()),
        )
