"""The traffic that a finding is about, as a predicate on flow records and as the equivalent Wireshark filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vedette.detect.core.columns import Columns, hash_address
from vedette.detect.core.hits import Hit, HitEndpoint, format_hit_address
from vedette.detect.core.state import MULTICAST
from vedette.meter.addresses import format_mac
from vedette.protocols.services import ANY_HIGH_PORT, ICMP, ICMPV6, NOT_IP, TCP, UDP, WIFI

ARP_ETHER_TYPE, _MIN_ETHER_TYPE = 0x0806, 0x0600
ARP_SERVICE = NOT_IP << 16 | ARP_ETHER_TYPE
_PROTOCOL_NAMES = {ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPV6: "icmpv6"}
_TIME_TOLERANCE_S = 5e-7  # A float holds a Unix time to about 2e-7 s.

type AddressWords = tuple[int, int]


@dataclass(frozen=True)
class PacketSelector:
    """Selects the packets, in both directions, that satisfy every field. An empty field matches all."""

    addresses: tuple[AddressWords, ...] = ()
    macs: tuple[int, ...] = ()
    protocol: int | None = None
    port: int | None = None
    ether_type: int | None = None  # Only for traffic other than IP. A value under 0x0600 selects all 802.3 frames.
    is_wifi: bool = False
    includes_arp: bool = False  # `addresses` also match the sender of an ARP packet.

    def match_records(self, columns: Columns) -> np.ndarray:
        """Return a mask of the selected records."""
        is_arp = columns["ether_type"] == ARP_ETHER_TYPE
        mask = np.ones(len(is_arp), bool)
        for address in self.addresses:
            key = hash_address(*address)
            is_source = columns["src"] == key
            mask &= np.where(is_arp, is_source & self.includes_arp, is_source | (columns["dst"] == key))
        for mac in self.macs:
            is_claimed = is_arp & (columns["bound_mac"] == mac)
            mask &= (columns["src_mac"] == mac) | (columns["dst_mac"] == mac) | is_claimed
        if self.protocol is not None:
            mask &= columns["protocol"] == self.protocol
        if self.port is not None:
            mask &= (columns["src_port"] == self.port) | (columns["dst_port"] == self.port)
        if self.is_wifi:
            mask &= columns["application"] == WIFI
        elif self.ether_type is not None:
            types = columns["ether_type"]
            mask &= types == self.ether_type if self.ether_type >= _MIN_ETHER_TYPE else types < _MIN_ETHER_TYPE
        return mask

    def _format_address(self, address: AddressWords) -> str:
        text = format_hit_address(*address)
        if ":" in text:
            return f"ipv6.addr == {text}"
        if self.ether_type == ARP_ETHER_TYPE:
            return f"arp.src.proto_ipv4 == {text}"
        return f"(ip.addr == {text} || arp.src.proto_ipv4 == {text})" if self.includes_arp else f"ip.addr == {text}"

    def _format_mac(self, mac: int) -> str:
        fields = ["wlan.addr"] if self.is_wifi else ["eth.addr", "sll.src.eth", "wlan.addr", "arp.src.hw_mac"]
        return f"({' || '.join(f'{field} == {format_mac(mac)}' for field in fields)})"

    def _format_protocol(self) -> list[str]:
        if self.is_wifi:
            return ["wlan.fc.type == 0"]
        if self.ether_type is not None:
            if self.ether_type < _MIN_ETHER_TYPE:
                return ["llc"]
            fields = (f"{field} == {self.ether_type:#06x}" for field in ("eth.type", "vlan.etype", "sll.etype"))
            return ["arp" if self.ether_type == ARP_ETHER_TYPE else f"({' || '.join(fields)})"]
        if self.protocol is None:
            return []
        name = _PROTOCOL_NAMES.get(self.protocol, f"(ip.proto == {self.protocol} || ipv6.nxt == {self.protocol})")
        if self.protocol in (ICMP, ICMPV6):
            return [name]
        # Wireshark also matches the headers that an ICMP error quotes.
        return [name if self.port is None else f"{name}.port == {self.port}", "!icmp", "!icmpv6"]

    def format_filter(self, start: float, end: float) -> str:
        """Return the display filter for the selected packets from `start` to `end`, both inclusive."""
        terms = [*map(self._format_address, self.addresses), *map(self._format_mac, self.macs)]
        min_time, max_time = max(start - _TIME_TOLERANCE_S, 0), end + _TIME_TOLERANCE_S
        period = [f"frame.time_epoch >= {min_time:.7f}", f"frame.time_epoch <= {max_time:.7f}"]
        return " && ".join([*terms, *self._format_protocol(), *period])


@dataclass(frozen=True)
class TrafficExtent:
    """The traffic of a finding: the packets that `selector` selects, of which `start` and `end` are first and last."""

    selector: PacketSelector
    start: float
    end: float
    count: int | None = None
    is_exact: bool = False  # If not, `count` is a lower bound.
    any_source: bool = False  # The selector matches any source, not only that of the finding's first hit.
    any_target: bool = False

    def format_filter(self) -> str:
        return self.selector.format_filter(self.start, self.end)


def select_endpoints(endpoints: Sequence[HitEndpoint], *, includes_arp: bool = False) -> PacketSelector:
    """Return the selector of the packets that involve all `endpoints`: by IP address, or else by MAC address."""
    addresses = tuple((endpoint.ip_hi, endpoint.ip_lo) for endpoint in endpoints if endpoint.has_ip)
    without_ip = (endpoint for endpoint in endpoints if not endpoint.has_ip and endpoint.device_key != MULTICAST)
    macs = tuple(endpoint.mac for endpoint in without_ip if endpoint.mac)
    return PacketSelector(addresses, macs, includes_arp=includes_arp)


# Values for `KindSpec.select_packets`.


def _list_endpoints(hit: Hit, any_source: bool, any_target: bool) -> list[HitEndpoint]:
    return [endpoint for endpoint, is_any in ((hit.source, any_source), (hit.target, any_target)) if not is_any]


def select_conversation(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    """Return the selector of the packets between the endpoints of `hit` on its service."""
    family, number = divmod(hit.service, 1 << 16)
    is_arp = hit.service == ARP_SERVICE
    selector = select_endpoints(_list_endpoints(hit, any_source, any_target or is_arp), includes_arp=is_arp)
    if family == NOT_IP:  # An ARP record is one-way, so only its source is selected.
        return replace(selector, ether_type=number, is_wifi=hit.application == WIFI)
    port = None
    if hit.protocol in (TCP, UDP) and number != ANY_HIGH_PORT:
        port = number if number in (hit.source.port, hit.target.port) else hit.target.port
    return replace(selector, protocol=hit.protocol, port=port)


def select_all_services(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    """Return the selector of all packets between the endpoints of `hit`."""
    return select_endpoints(_list_endpoints(hit, any_source, any_target), includes_arp=any_source or any_target)


def select_source(hit: Hit, any_source: bool, any_target: bool) -> PacketSelector:
    """Return the selector of all packets from and to the source of `hit`."""
    return select_all_services(hit, any_source, True)
