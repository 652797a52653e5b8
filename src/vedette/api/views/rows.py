"""The rows and links that both the incident pages and the device pages show."""

from dataclasses import dataclass
from typing import NamedTuple

from vedette.detect.kind_keys import get_incident_title
from vedette.storage.database import Database
from vedette.storage.devices import find_device_name
from vedette.storage.incidents import StoredIncident
from vedette.storage.normalization import normalize_address
from vedette.storage.parties import resolve_parties


class DeviceLink(NamedTuple):
    """A reference to a device's page."""

    address: str
    name: str | None
    has_page: bool  # False if `address` is a description, such as "multicast".


def build_device_link(db: Database, address: str | None, mac: str | None = None) -> DeviceLink:
    """Return the link for `address`, or for `mac` if there is no IP address."""
    identifier = address or mac or ""
    has_page = normalize_address(identifier) is not None
    return DeviceLink(identifier, find_device_name(db, address, mac) if has_page else None, has_page)


@dataclass(frozen=True)
class IncidentRow:
    """An incident, described by its headline finding."""

    id: int
    time: float
    severity: str
    state: str
    label: str | None
    title: str
    sentence: str
    source_name: str | None  # None if the source has no name or is one of many. Likewise for the target.
    target_name: str | None


def build_incident_row(db: Database, stored: StoredIncident) -> IncidentRow:
    """Return the row for `stored`, with the current names of its source and target."""
    headline = stored.incident.headline
    source, target = resolve_parties(db, headline)
    return IncidentRow(
        id=stored.id,
        time=stored.incident.time,
        severity=headline.severity.name.lower(),
        state=stored.state,
        label=stored.label,
        title=get_incident_title(stored.incident),
        sentence=headline.sentence,
        source_name=None if headline.many_sources else source.display_name,
        target_name=None if headline.many_targets else target.display_name,
    )
