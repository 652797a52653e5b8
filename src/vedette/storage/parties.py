"""Names for a finding's endpoints. Under spoofing, the MAC address is the sender's and the IP address is not."""

from typing import NamedTuple

from vedette.detect.incident import Finding, Party
from vedette.storage.database import Database, query_scalar
from vedette.storage.devices import find_device_name


class ResolvedParty(NamedTuple):
    party: Party
    device_name: str | None  # The operator's name for the device that sent or received the traffic.
    owner_mac: str | None = None  # Set if `party.mac` spoofs `party.address`: the MAC that owns the address.
    owner_name: str | None = None

    @property
    def display_name(self) -> str | None:
        """The name to show beside `party.address`."""
        if not self.owner_mac:
            return self.device_name
        return f"{self.device_name or self.party.mac} (using the address of {self.owner_name or self.owner_mac})"


def _resolve_party(db: Database, party: Party, owner_mac: str | None) -> ResolvedParty:
    if owner_mac in (None, party.mac) or party.mac is None:
        return ResolvedParty(party, find_device_name(db, party.address, party.mac))
    return ResolvedParty(
        party, find_device_name(db, party.mac), owner_mac, find_device_name(db, party.address, owner_mac)
    )


def resolve_parties(db: Database, finding: Finding) -> list[ResolvedParty]:
    """Return the source and the target of `finding`. Without `owner_macs`, the baseline's address bindings apply."""
    parties = finding.source, finding.target
    query = "SELECT mac FROM devices WHERE address = ? AND known"
    owner_macs = finding.owner_macs or [query_scalar(db, query, party.address) for party in parties]
    return [_resolve_party(db, party, owner_mac) for party, owner_mac in zip(parties, owner_macs, strict=True)]
