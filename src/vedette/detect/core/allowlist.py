"""The allowlist: findings that the operator has marked as normal. It applies on top of any baseline."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import product

import numpy as np

from vedette.detect.core.hits import Hit
from vedette.detect.core.state import ADDRESS_ENTRY, ALLOWLIST_FIELDS, ALLOWLIST_ROW, EXTERNAL, MAC_ENTRY
from vedette.detect.incident import AllowlistEntry
from vedette.kernels.hash_table import hash_key
from vedette.meter.addresses import parse_ip

ALLOWLIST_MARGIN = 2.0
"""Allowlisted traffic may reach this multiple of its entry's level before it is reported again."""


def build_allowlist_entry(
    incident_key: str, hit: Hit, operations: int, level: float, peer_keys: Iterable[int]
) -> AllowlistEntry:
    """Return the entry for the finding that `hit` opened. `operations`, `level` and `peer_keys` cover all its hits."""
    source_mac, target_mac = (
        endpoint.mac if endpoint.owns_mac and endpoint.has_ip and endpoint.device_key == key else 0
        for endpoint, key in ((hit.source, hit.source_key), (hit.target, hit.target_key))
    )
    return AllowlistEntry(
        incident_key=incident_key,
        kind=hit.kind,
        service=hit.service,
        source_key=hit.source_key,
        source_mac=source_mac,
        target_key=hit.target_key,
        target_mac=target_mac,
        detail=hit.detail,
        operations=operations,
        level=level,
        peer_keys=tuple(sorted(peer_keys)),
    )


def _get_endpoint_keys(entry: AllowlistEntry, key: int, mac: int, device_key_by_mac: dict[int, int]) -> set[int]:
    """Return the keys that `entry` allows for its endpoint with `key` and `mac`."""
    if key != EXTERNAL:  # A device's key is that of its first address, which DHCP may change between two trainings.
        return {key, device_key_by_mac.get(mac, key)}
    keys = {EXTERNAL, *(entry.peer_keys or ())}  # Only a trailing hit is looked up under EXTERNAL.
    for address in entry.addresses:
        with suppress(ValueError):  # A MAC address.
            keys.add(hash_key(ADDRESS_ENTRY, *parse_ip(address), 0))
    return keys


def build_allowlist_rows(
    entries: Iterable[AllowlistEntry], hosts: np.ndarray, implied_kinds: Collection[int]
) -> np.ndarray:
    """Return the rows of dtype `ALLOWLIST_ROW`, without keys, for `entries` and the hosts table `hosts`.

    Each entry also covers `implied_kinds` between its devices, with its service as the detail and with none.
    """
    rule_entries = [entry for entry in entries if entry.kind is not None]
    if not rule_entries:
        return np.zeros(0, ALLOWLIST_ROW)
    mac_rows = hosts[(hosts["tag"] == MAC_ENTRY) & ~hosts["is_shared"] & (hosts["device_key"] != 0)]
    device_key_by_mac = dict(mac_rows[["mac", "device_key"]].tolist())
    limits: dict[tuple[int | None, int, int, int], tuple[int, float]] = {}
    for entry in rule_entries:
        source_keys = _get_endpoint_keys(entry, entry.source_key, entry.source_mac, device_key_by_mac)
        target_keys = _get_endpoint_keys(entry, entry.target_key, entry.target_mac, device_key_by_mac)
        findings = {(entry.kind, entry.detail), *product(implied_kinds, (entry.service, 0))}
        for (kind, detail), source_key, target_key in product(findings, source_keys, target_keys):
            operations, level = limits.get((kind, source_key, target_key, detail), (0, 0.0))
            limits[kind, source_key, target_key, detail] = operations | entry.operations, max(level, entry.level)
    rows = np.zeros(len(limits), ALLOWLIST_ROW)
    rows[[name for name, _ in ALLOWLIST_FIELDS]] = [
        (*finding, operations, ALLOWLIST_MARGIN * level) for finding, (operations, level) in limits.items()
    ]
    return rows
