"""The shares of traffic that the sensor receives but cannot inspect, and a warning with the likely cause of each."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vedette.capture.packet import FIRST_REGISTERED_PORT, TCP, UDP
from vedette.kernels.primitives import entry_kernel
from vedette.meter.features import FEATURE_ROW
from vedette.meter.records import Records
from vedette.protocols.pipeline import PacketDecoder
from vedette.protocols.registry import PROTOCOL_BY_TCP_PORT, PROTOCOL_BY_UDP_PORT, PROTOCOLS
from vedette.protocols.spec import ProtocolSpec

WARNING_SHARES = {"undecoded": 0.2, "encapsulated": 0.2, "malformed": 0.1, "one_way": 0.5}
"""The share from which each kind of traffic causes a warning."""
MIN_WARNING_PACKETS = 20
LIVE_WINDOW_S = 600.0
"""A live source is evaluated over the last one to two of these periods, so that old traffic cannot mask a change."""

_SKIP_CAUSES = {
    "unsupported_link_type": "an interface with an unsupported link type",
    "truncated_link_header": "a snap length that is too short, or a wrong link type",
    "truncated_ip_header": "a snap length that is too short",
    "corrupt_wifi_frame": "poor radio reception, or a wrong link type",
    "bad_ip_header": "a wrong link type in the capture's header, which `editcap -T` corrects",
    "too_many_headers": "a forwarding loop, or crafted packets",
}
_MALFORMED_CAUSES = {"modbus": "Modbus RTU or ASCII framing from a serial gateway, which is not decoded"}


@dataclass(frozen=True)
class VisibilityReport:
    """Both dictionaries have keys of `WARNING_SHARES`."""

    shares: dict[str, float] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)


@entry_kernel
def _count_records(
    identity: np.ndarray, features: np.ndarray, tcp_counts: np.ndarray, application_counts: np.ndarray
) -> None:
    """Add packets to `tcp_counts`, as (one-way, all), and to `application_counts[application]`, as (malformed, all)."""
    for index in range(len(identity)):
        record, row = identity[index], features[index]
        if record.protocol == TCP:
            packet_count = int(row.src_packets + row.dst_packets)
            # Scans and floods are unanswered too, but they consist of SYNs, resets or one packet per flow.
            if packet_count - row.src_syn - row.dst_syn - row.src_rst - row.dst_rst + row.continued >= 2:
                tcp_counts[0] += 0 if row.answered else packet_count
                tcp_counts[1] += packet_count
        elif record.protocol != UDP:
            continue
        application = record.application
        # With a well-known port at the other end, the service port is more likely a client's ephemeral port.
        if not application and (record.src_port >= FIRST_REGISTERED_PORT or record.src_port == record.service):
            is_tcp = record.protocol == TCP
            application = PROTOCOL_BY_TCP_PORT[record.service] if is_tcp else PROTOCOL_BY_UDP_PORT[record.service]
        if application:
            application_counts[application, 0] += int(row.app_malformed)
            application_counts[application, 1] += int(row.src_data_packets + row.dst_data_packets)


class VisibilityMonitor:
    """Evaluates the packets of `decoder` and their records: all of them or, if `is_live`, the recent ones."""

    def __init__(self, decoder: PacketDecoder, *, is_live: bool) -> None:
        self._decoder, self._is_live = decoder, is_live
        self._tcp_counts, self._application_counts = np.zeros(2, np.int64), np.zeros((len(PROTOCOLS), 2), np.int64)
        self._snapshots: deque[Counter[str]] = deque([Counter()], maxlen=2)
        self._snapshot_time = 0.0

    def add_records(self, records: Records) -> None:
        rows = np.ascontiguousarray(records.features).view(FEATURE_ROW)[:, 0]
        _count_records(records.identity, np.ascontiguousarray(rows), self._tcp_counts, self._application_counts)
        self._snapshot_time = self._snapshot_time or records.clock
        if self._is_live and abs(records.clock - self._snapshot_time) >= LIVE_WINDOW_S:
            self._snapshots.append(self._collect_totals())
            self._snapshot_time = records.clock

    def _collect_totals(self) -> Counter[str]:
        totals, probe_counts = self._decoder.skip_counts, self._decoder.probe_counts
        totals["packets"] = self._decoder.packet_count - totals["duplicate"]
        totals["unknown_ether_type"] = probe_counts["undecoded_count"]
        totals["encapsulated"] = probe_counts["encapsulated_count"]
        totals["one_way"], totals["tcp"] = self._tcp_counts.tolist()
        for protocol, counts in zip(PROTOCOLS, self._application_counts.tolist(), strict=True):
            totals[f"malformed {protocol.name}"], totals[f"all {protocol.name}"] = counts
        return totals

    def create_report(self) -> VisibilityReport:
        counts, examples = self._collect_totals() - self._snapshots[0], self._decoder.probe_counts
        report = VisibilityReport()

        def add_share(kind: str, count: int, total: int, description: str) -> None:
            report.shares[kind] = share = min(count / max(total, 1), 1.0)  # A sampled `count` can exceed `total`.
            if _requires_warning(kind, count, total):
                report.warnings[kind] = f"{share:.0%} of {total:,} {description}."

        causes = _SKIP_CAUSES | {
            "unknown_ether_type": "a wrong link type in the capture's header, which `editcap -T` corrects, "
            f"or an unknown or encrypted link-layer header (EtherType {examples['ether_type']:#06x})"
        }
        add_share(
            "undecoded",
            sum(counts[reason] for reason in causes),
            counts["packets"],
            f"packets are not decoded. The likely cause is {causes[max(causes, key=counts.__getitem__)]}",
        )
        carrier = (
            f"UDP port {examples['port']}" if examples["protocol"] == UDP else f"IP protocol {examples['protocol']}"
        )
        add_share(
            "encapsulated",
            counts["encapsulated"],
            counts["packets"],
            f"packets carry IP inside an unknown encapsulation, such as on {carrier}, so only the tunnel's endpoints "
            "are seen. Mirror the traffic locally, or with ERSPAN, TZSP or VXLAN on its standard port",
        )
        protocol = _find_most_malformed(counts)
        add_share(
            "malformed",
            counts[f"malformed {protocol.name}"],
            counts[f"all {protocol.name}"],
            f"{protocol.title} packets are malformed, so their operations are not checked. The likely cause is "
            f"{_MALFORMED_CAUSES.get(protocol.name, 'encryption, or another protocol on its port')}",
        )
        add_share(
            "one_way",
            counts["one_way"],
            counts["tcp"],
            "packets of TCP connections are one-way: the other direction is never seen. The likely cause is a mirror "
            "port or tap that copies one direction, or asymmetric routing",
        )
        return report


def _requires_warning(kind: str, count: int, total: int) -> bool:
    return count >= max(MIN_WARNING_PACKETS, WARNING_SHARES[kind] * total)


def _find_most_malformed(counts: Mapping[str, int]) -> ProtocolSpec:
    """Return the industrial protocol with the highest malformed share, preferring one that requires a warning."""

    def get_rank(protocol: ProtocolSpec) -> tuple[bool, float]:
        count, total = counts[f"malformed {protocol.name}"], counts[f"all {protocol.name}"]
        return _requires_warning("malformed", count, total), count / max(total, 1)

    return max((protocol for protocol in PROTOCOLS if protocol.is_industrial), key=get_rank)
