"""The watch's counters, by their stored names, declared once for the health page and for Prometheus."""

from typing import Literal, NamedTuple


class HealthMetric(NamedTuple):
    title: str  # On the health page.
    value_type: Literal["count", "fraction", "time"]
    name: str  # In Prometheus, without the prefix `vedette_`.
    description: str


HEALTH_METRICS = {
    "packets": HealthMetric("Packets", "count", "packets_total", "Packets read since the watch began."),
    "drops": HealthMetric("Dropped", "count", "packets_dropped_total", "Packets that the kernel dropped unread."),
    "records": HealthMetric("Flow records", "count", "flow_records_total", "Flow records evaluated."),
    "last_packet_time": HealthMetric(
        "Last packet", "time", "last_packet_timestamp_seconds", "The latest packet's time."
    ),
    "undecoded_share": HealthMetric(
        "Undecoded", "fraction", "undecoded_ratio", "The fraction of packets whose link or IP header is not decoded."
    ),
    "encapsulated_share": HealthMetric(
        "Unknown tunnels", "fraction", "encapsulated_ratio", "The fraction of packets in an unknown encapsulation."
    ),
    "malformed_share": HealthMetric(
        "Malformed",
        "fraction",
        "malformed_ratio",
        "The highest fraction of malformed packets of an industrial protocol.",
    ),
    "one_way_share": HealthMetric(
        "One-way TCP", "fraction", "one_way_ratio", "The fraction of TCP packets in connections seen in one direction."
    ),
    "flow_table_use": HealthMetric(
        "Flow table", "fraction", "flow_table_use_ratio", "The fraction of the flow table in use."
    ),
    "evictions": HealthMetric(
        "Flows evicted", "count", "flows_evicted_total", "Flows evicted early from a full flow table."
    ),
    "baseline_table_use": HealthMetric(
        "Baseline tables", "fraction", "baseline_table_use_ratio", "The fraction of the baseline's tables in use."
    ),
    "learning_progress": HealthMetric(
        "Baseline learned",
        "fraction",
        "learning_progress_ratio",
        "The fraction of the learning period that has passed.",
    ),
    "devices": HealthMetric("Devices", "count", "devices", "Devices that the baseline tracks."),
    "unsaved_incidents": HealthMetric(
        "Incidents unsaved", "count", "incidents_unsaved", "Incidents held in memory until site.db can be written."
    ),
    "lost_incidents": HealthMetric(
        "Incidents lost", "count", "incidents_lost_total", "Unsaved incidents dropped at the memory limit."
    ),
    "muted_findings": HealthMetric("Findings muted", "count", "findings_muted_total", "Findings that a mute silenced."),
}
