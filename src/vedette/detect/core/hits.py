"""The rules' output: hits and their endpoints.

Each class is declared once, and gives both the dtype of the row that kernels write and the named tuple that Python
reads, which is far faster to access than a row.
"""

from functools import lru_cache
from typing import Annotated, NamedTuple, get_type_hints

import numpy as np

from vedette.detect.incident import Party
from vedette.meter.addresses import format_ip, format_mac

Int64 = Annotated[int, np.int64]
Int32 = Annotated[int, np.int32]
UInt8 = Annotated[int, np.uint8]
Float64 = Annotated[float, np.float64]
Float32 = Annotated[float, np.float32]
Bool = Annotated[bool, np.bool_]


def _build_dtype(row_class: type) -> np.dtype:
    annotations = get_type_hints(row_class, include_extras=True)
    return np.dtype([(name, annotation.__metadata__[0]) for name, annotation in annotations.items()], align=True)


class HitEndpoint(NamedTuple):
    """One endpoint of a flow."""

    ip_hi: Int64  # The IP address as two signed words. An IPv4 address is IPv4-mapped.
    ip_lo: Int64
    mac: Int64
    address_key: Int64  # The hosts-table key of its IP address or, without one, of its MAC address.
    device_key: Int64  # The key of the device that has this address, or EXTERNAL or MULTICAST.
    operations: Int64  # The mask of the operations that it sent in the record.
    owner_mac: Int64  # In a hit whose `mac` spoofs the IP address: the MAC address that the IP address is bound to.
    port: Int32
    has_ip: Bool
    has_sent: Bool  # It sent a packet in the record, so it exists and `mac` is a source address.
    is_known: Bool  # It is in the baseline.
    was_seen: Bool  # It is in the hosts table, possibly only since this watch began.
    owns_mac: Bool  # `mac` is its own, not a router's.


ENDPOINT = _build_dtype(HitEndpoint)


class Hit(NamedTuple):
    """One record's evidence for a finding. An emitted hit also summarises its *run*: the finding's subsequent hits.

    `opened_at`, `now` and `last_hit_at` are on the monotonic clock. `time`, `start` and `end` are Unix times.
    """

    source: Annotated[HitEndpoint, ENDPOINT]
    target: Annotated[HitEndpoint, ENDPOINT]
    finding_key: Int64  # The hash of the next four fields.
    kind: Int64  # A `KindSpec.number`.
    source_key: Int64
    target_key: Int64
    detail: Int64  # By default the service. Negative in an aggregated finding, unless `keeps_detail`.
    # If `source_key` or `target_key` is EXTERNAL: the keys of that host's address and of its resolved domain, or 0.
    peer_key: Int64
    domain_key: Int64
    opened_at: Float64  # When the finding opened.
    now: Float64  # When the record was emitted.
    time: Float64  # The same instant.
    start: Float64  # The first packet of the earliest record that counted towards the finding.
    end: Float64  # The last packet of the run.
    conversation_key: Int64  # 0 for a record of a scan or a distributed flood.
    operations: Int64  # The mask of the reported operations, over the run.
    usual_operations: Int64  # The mask of the learned ones.
    hit_count: Int64  # In the run.
    last_hit_at: Float64
    max_observed: Float32  # Over the run.
    record_index: Int32  # In the batch.
    service: Int32
    # The evidence. Each rule defines the meaning of these four fields.
    observed: Float32
    usual: Float32
    measure: Int32
    scale_index: Int32
    usual_packets: Float32  # The conversation's learned peak level of packets, at the shortest time scale.
    level: Float32  # The intensity that an allowlist entry must cover: the maximum over the run.
    # How hits accumulate: see `findings.report_hit`.
    weight: Float32
    min_interval_s: Float32
    decay_s: Float32
    protocol: UInt8
    application: UInt8
    is_established: Bool  # Payload crossed a TCP connection, so the source address is not forged.
    suppresses_repeats: Bool
    keeps_detail: Bool  # Findings with different values of `detail` stay separate when they are aggregated.
    is_trailing: Bool  # The record follows an excess of volume, and exceeds no limit itself.
    is_address_unconfirmed: Bool  # The source is a known MAC address with a new IP address: ARP or DHCP may follow.


HIT = _build_dtype(Hit)


def convert_hits(rows: np.ndarray) -> list[Hit]:
    """Return the named tuples for an array of dtype `HIT`."""
    return [Hit(HitEndpoint(*source), HitEndpoint(*target), *rest) for source, target, *rest in rows.tolist()]


@lru_cache(4096)
def format_hit_address(ip_hi: int, ip_lo: int) -> str:
    """Return the text of an IP address whose words may be signed."""
    return format_ip(ip_hi % 2**64, ip_lo % 2**64)


def build_party(endpoint: HitEndpoint, with_port: bool = False) -> Party:
    """Return `endpoint` as a party of a finding, without the MAC address if that is a router's."""
    address = format_hit_address(endpoint.ip_hi, endpoint.ip_lo) if endpoint.has_ip else None
    mac = format_mac(endpoint.mac) if endpoint.mac and (endpoint.owns_mac or not address) else None
    return Party(address, mac, endpoint.port if with_port else None)
