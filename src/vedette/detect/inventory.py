"""Converts the engine's hosts and conversations tables to the rows of the device inventory."""

import math
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from vedette.detect.core.state import ADDRESS_ENTRY, EXTERNAL, MAC_ENTRY, MULTICAST
from vedette.meter.addresses import format_ip, format_mac
from vedette.protocols.registry import PROTOCOLS
from vedette.protocols.services import get_service_name

MAX_UNKNOWN_ROWS = 500
"""One update lists this many devices and conversations outside the baseline at most: those with the most packets."""
MIN_UNKNOWN_PACKETS = 4
"""A row outside the baseline with fewer packets is not listed, since its address may be forged."""

_ACTIVITY_FIELDS = ("is_known", "packet_count", "first_seen", "last_seen")


class _Activity(TypedDict):
    known: bool  # Whether it is in the baseline.
    packets: int
    first_seen: float
    last_seen: float
    interval: NotRequired[tuple[float, float]]  # The period that `packets` covers, if not first to last seen.


class DeviceActivity(_Activity):
    address: str  # An IP address or, for a device without one, a MAC address.
    mac: str | None  # None for a host behind a router.
    device_key: int
    mac_key: int | None


class ConversationActivity(_Activity):
    client: str
    server: str
    service: str
    operations: list[str]
    client_key: int
    server_key: int
    service_key: int


class Inventory(NamedTuple):
    devices: list[DeviceActivity]
    conversations: list[ConversationActivity]


def _is_mac_only_device(hosts: np.ndarray) -> np.ndarray:
    """Return a mask of the MAC entries that have traffic and are bound to no IP address."""
    return (hosts["tag"] == MAC_ENTRY) & (hosts["device_key"] == 0) & (hosts["packet_count"] > 0)


def _is_device(hosts: np.ndarray) -> np.ndarray:
    return (hosts["tag"] == ADDRESS_ENTRY) | _is_mac_only_device(hosts)


def count_devices(hosts: np.ndarray) -> int:
    """Return the number of baseline devices in `hosts`. A device with several addresses counts once."""
    device_keys = np.where(hosts["device_key"] != 0, hosts["device_key"], hosts["key"])
    return len(np.unique(device_keys[_is_device(hosts) & hosts["is_known"]]))


def _select_rows(table: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return the indices of the candidate rows to list: all that are in the baseline, and the busiest of the others."""
    unknown_indices = np.flatnonzero(is_candidate & ~table["is_known"] & (table["packet_count"] >= MIN_UNKNOWN_PACKETS))
    order = np.argsort(-table["packet_count"][unknown_indices], kind="stable")
    return np.concatenate([np.flatnonzero(is_candidate & table["is_known"]), unknown_indices[order[:MAX_UNKNOWN_ROWS]]])


def _format_addresses(hosts: np.ndarray) -> list[str]:
    """Return the IP address of each address entry in `hosts`, and the MAC address of each other entry."""
    rows = zip(*(hosts[name].astype(np.uint64).tolist() for name in ("ip_hi", "ip_lo", "mac", "tag")), strict=True)
    return [format_ip(ip_hi, ip_lo) if tag == ADDRESS_ENTRY else format_mac(mac) for ip_hi, ip_lo, mac, tag in rows]


def _sort_by_preference(hosts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `indices` with the best address of a device last: IPv4 over IPv6 over MAC, and then the most recent."""
    rows = hosts[indices]
    return indices[np.lexsort((rows["last_seen"], rows["ip_hi"] == 0, rows["tag"] == ADDRESS_ENTRY))]


def _get_device_addresses(hosts: np.ndarray, device_keys: np.ndarray) -> dict[int, str]:
    """Return the address under which the conversations of each of `device_keys` are listed."""
    owner_keys = np.where(hosts["tag"] == ADDRESS_ENTRY, hosts["device_key"], hosts["key"])
    is_candidate = np.isin(hosts["tag"], (ADDRESS_ENTRY, MAC_ENTRY)) & np.isin(owner_keys, device_keys)
    indices = _sort_by_preference(hosts, np.flatnonzero(is_candidate))
    addresses = dict(zip(owner_keys[indices].tolist(), _format_addresses(hosts[indices]), strict=True))
    return {EXTERNAL: "outside", MULTICAST: "multicast"} | addresses


def _build_devices(hosts: np.ndarray, rows: np.ndarray) -> list[DeviceActivity]:
    """Convert `rows`, which are taken from `hosts`."""
    mac_rows = hosts[hosts["tag"] == MAC_ENTRY]
    router_macs = set(mac_rows["mac"][mac_rows["is_shared"]].tolist())
    mac_keys = dict(mac_rows[["mac", "key"]].tolist())
    values = rows[["mac", "is_claimed", "device_key", *_ACTIVITY_FIELDS]].tolist()
    return [
        DeviceActivity(
            address=address,
            mac=format_mac(mac) if mac and (is_claimed or mac not in router_macs) else None,
            device_key=device_key,
            mac_key=mac_keys.get(mac),
            known=is_known,
            packets=int(packet_count),
            first_seen=first_seen,
            last_seen=last_seen or first_seen,
        )
        for address, (mac, is_claimed, device_key, is_known, packet_count, first_seen, last_seen) in zip(
            _format_addresses(rows), values, strict=True
        )
    ]


def _build_conversations(hosts: np.ndarray, rows: np.ndarray) -> list[ConversationActivity]:
    """Convert `rows` of the conversations table, with the addresses in `hosts`."""
    addresses = _get_device_addresses(hosts, np.concatenate([rows["client_key"], rows["server_key"]]))
    values = rows[["client_key", "server_key", "service", "application", "client_operations", *_ACTIVITY_FIELDS]]
    return [
        ConversationActivity(
            client=addresses[client],
            server=addresses[server],
            service=get_service_name(service, application),
            operations=PROTOCOLS[application].get_operation_names(mask) if mask else [],
            client_key=client,
            server_key=server,
            service_key=service,
            known=is_known,
            packets=int(packet_count),
            first_seen=first_seen,
            last_seen=last_seen,
        )
        for client, server, service, application, mask, is_known, packet_count, first_seen, last_seen in values.tolist()
        if client in addresses and server in addresses  # A server that never answered has no entry in `hosts`.
    ]


class _NonIpTraffic:
    """Attributes non-IP packets, which the hosts table counts in a MAC entry, to exactly one row of the inventory.

    A device that has been listed under its MAC address keeps that row, even after it uses an IP address. Any other
    device's non-IP packets are added to the row of the IP address that it has when they are reported.
    """

    def __init__(self) -> None:
        self._mac_only_keys = np.zeros(0, np.int64)
        self._attributed_counts: dict[int, float] = {}  # By the key of the MAC entry.
        self._additions: dict[int, tuple[float, float]] = {}  # Packet count and last time, by address key.

    def attribute_packets(self, hosts: np.ndarray) -> np.ndarray:
        """Return a copy of `hosts` in which the rows that `_is_device` selects include the non-IP packets."""
        merged = hosts.copy()
        merged["device_key"][np.isin(hosts["key"], self._mac_only_keys)] = 0
        is_mac_only = _is_mac_only_device(merged)
        is_listable = hosts["is_known"] | (hosts["packet_count"] >= MIN_UNKNOWN_PACKETS)
        self._mac_only_keys = hosts["key"][is_mac_only & is_listable]
        has_non_ip_packets = (hosts["tag"] == MAC_ENTRY) & (hosts["packet_count"] > 0)
        self._attribute_new_packets(hosts, hosts[has_non_ip_packets & ~is_mac_only])

        indices = np.flatnonzero(np.isin(hosts["key"], list(self._additions)))
        self._additions = {key: self._additions[key] for key in hosts["key"][indices].tolist()}  # Without evicted rows.
        packet_counts, last_times = np.reshape(list(self._additions.values()), (-1, 2)).T
        merged["packet_count"][indices] += packet_counts
        merged["last_seen"][indices] = np.maximum(merged["last_seen"][indices], last_times)
        return merged

    def _attribute_new_packets(self, hosts: np.ndarray, mac_rows: np.ndarray) -> None:
        """Add the packets that each of `mac_rows` has gained since the last call to its device's current address."""
        is_own_address = (hosts["tag"] == ADDRESS_ENTRY) & np.isin(hosts["mac"], mac_rows["mac"])
        # An address behind a router has the router's MAC address too, but has not claimed it.
        is_own_address &= hosts["is_claimed"] | ~np.isin(hosts["mac"], mac_rows["mac"][mac_rows["is_shared"]])
        address_rows = hosts[_sort_by_preference(hosts, np.flatnonzero(is_own_address))]
        address_keys = {(mac, device): key for mac, device, key in address_rows[["mac", "device_key", "key"]].tolist()}
        previous_counts, self._attributed_counts = self._attributed_counts, {}
        columns = ["key", "mac", "device_key", "packet_count", "last_seen"]
        for mac_key, mac, device_key, packet_count, last_seen in mac_rows[columns].tolist():
            attributed_count = previous_counts.get(mac_key, 0.0)
            if packet_count > attributed_count and (address_key := address_keys.get((mac, device_key))):
                added_count, _ = self._additions.get(address_key, (0.0, 0.0))
                self._additions[address_key] = added_count + packet_count - attributed_count, last_seen
                attributed_count = packet_count
            self._attributed_counts[mac_key] = attributed_count


def build_inventory(hosts: np.ndarray, conversations: np.ndarray) -> Inventory:
    """Return the devices and conversations in the tables of an engine that has only loaded its baseline."""
    merged_hosts = _NonIpTraffic().attribute_packets(hosts)
    return Inventory(
        _build_devices(hosts, merged_hosts[_select_rows(merged_hosts, _is_device(merged_hosts))]),
        _build_conversations(hosts, conversations[_select_rows(conversations, conversations["record_count"] > 0)]),
    )


class _PacketCounter:
    """Separates a watch's packets from the baseline's, in a table whose first rows are those of `baseline_table`."""

    def __init__(self, baseline_table: np.ndarray) -> None:
        self._baseline_counts = baseline_table["packet_count"].copy()
        self._reported_counts = self._baseline_counts.copy()

    def take_changed_rows(self, table: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
        """Return copies of the candidate rows that may have changed since the last call, with the watch's counts."""
        baseline_size = len(self._baseline_counts)
        is_candidate[:baseline_size] &= table["packet_count"][:baseline_size] != self._reported_counts
        self._reported_counts = table["packet_count"][:baseline_size].copy()
        indices = _select_rows(table, is_candidate)
        rows, is_in_baseline = table[indices], indices < baseline_size
        rows["packet_count"][is_in_baseline] -= self._baseline_counts[indices[is_in_baseline]]
        return rows


class WatchInventory:
    """Tracks the inventory during a watch. Create it from an engine's tables before the engine evaluates a record."""

    def __init__(self, hosts: np.ndarray, conversations: np.ndarray) -> None:
        self._non_ip_traffic = _NonIpTraffic()
        self._host_counter = _PacketCounter(self._non_ip_traffic.attribute_packets(hosts))
        self._conversation_counter = _PacketCounter(conversations)
        self._start, self._end, self._earliest_unreported = math.inf, -math.inf, math.inf

    def extend_interval(self, end_times: np.ndarray) -> None:
        """Extend the interval of traffic time that the watch has counted to the `end_times` of a batch of records."""
        self._start = float(end_times.min(initial=self._start))
        self._end = float(end_times.max(initial=self._end))
        self._earliest_unreported = float(end_times.min(initial=self._earliest_unreported))

    def take_changes(self, hosts: np.ndarray, conversations: np.ndarray) -> Inventory:
        """Return the devices and conversations with traffic since the last call, and their counts in this watch."""
        since, self._earliest_unreported = self._earliest_unreported, math.inf
        merged_hosts = self._non_ip_traffic.attribute_packets(hosts)
        is_active = _is_device(merged_hosts) & (merged_hosts["last_seen"] >= since)
        host_rows = self._host_counter.take_changed_rows(merged_hosts, is_active)
        is_active = (conversations["record_count"] > 0) & (conversations["last_seen"] >= since)
        conversation_rows = self._conversation_counter.take_changed_rows(conversations, is_active)
        changes = Inventory(_build_devices(hosts, host_rows), _build_conversations(hosts, conversation_rows))
        for row in (*changes.devices, *changes.conversations):
            row["interval"] = self._start, min(row["last_seen"], self._end)
        return changes
