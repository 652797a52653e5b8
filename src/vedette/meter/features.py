"""The declaration of every feature of a flow record. The columns and docs/features.md derive from it.

`src` is the client, which opened the flow, and `dst` the server. Counts cover one slice of the flow.
"""

from typing import NamedTuple

import numpy as np

FEATURE_VERSION = 1
"""The version of the features' definitions. A model refuses records of any other version.

Raise it only if an existing feature is removed or changes its meaning. A new protocol does not change it.
"""

SCALES_S = (10, 60, 300)
"""The time scales of host context: an event's weight falls by a factor of e in this many seconds."""


class FeatureSpec(NamedTuple):
    name: str
    unit: str
    description: str


def _declare_per_side(name: str, unit: str, description: str) -> list[FeatureSpec]:
    sides = {"src": "client", "dst": "server"}
    return [FeatureSpec(f"{prefix}_{name}", unit, description.format(side)) for prefix, side in sides.items()]


def _declare_per_scale(name: str, unit: str, description: str) -> list[FeatureSpec]:
    return [FeatureSpec(f"{name}_{scale}s", unit, f"{description} in about the last {scale} s") for scale in SCALES_S]


FEATURE_GROUPS = {
    "Protocol": [
        FeatureSpec("ip_protocol", "code", "IP protocol number, such as 6 for TCP; 0 without IP"),
        FeatureSpec("service_port", "code", "Server port, ICMP type or EtherType; 0 for a port in the ephemeral range"),
        FeatureSpec("app_protocol", "code", "Number of the decoded application protocol; 0 for none"),
        FeatureSpec("multicast", "0 or 1", "Sent to a multicast or broadcast address"),
    ],
    "State": [
        FeatureSpec("continued", "0 or 1", "The flow had an earlier record"),
        FeatureSpec("answered", "0 or 1", "Both sides have sent something since the flow began"),
        FeatureSpec("handshake", "0 or 1", "A TCP SYN or SYN-ACK was seen, so client and server are certain"),
        FeatureSpec("established", "0 or 1", "The TCP handshake was completed, or the connection was seen under way"),
        FeatureSpec("closed", "0 or 1", "The TCP connection has ended, by a FIN from each side or by a reset"),
        FeatureSpec("failed", "0 or 1", "A TCP connection was attempted or probed, and not established"),
    ],
    "Size": [
        *_declare_per_side("packets", "packets", "Packets from the {}"),
        *_declare_per_side("data_packets", "packets", "Packets from the {} that carry payload"),
        *_declare_per_side("bytes", "bytes", "Bytes from the {}, without link headers"),
        *_declare_per_side("payload", "bytes", "Bytes from the {}, without any headers"),
        *_declare_per_side("size_min", "bytes", "Smallest packet from the {}"),
        *_declare_per_side("size_max", "bytes", "Largest packet from the {}"),
        *_declare_per_side("size_mean", "bytes", "Mean size of the {}'s packets"),
        *_declare_per_side("size_std", "bytes", "Standard deviation of the sizes of the {}'s packets"),
    ],
    "Timing": [
        FeatureSpec("duration", "s", "Time from the first packet to the last"),
        FeatureSpec("idle_before", "s", "Idle time between the flow's previous record and this one"),
        FeatureSpec("reply_time", "s", "Time from the client's first packet to the server's next"),
        *_declare_per_side("gap_mean", "s", "Mean time between the {}'s packets"),
        *_declare_per_side("gap_std", "s", "Standard deviation of the times between the {}'s packets"),
        *_declare_per_side("gap_max", "s", "Longest time between the {}'s packets"),
    ],
    "Headers": [
        *_declare_per_side("syn", "packets", "TCP packets from the {} with SYN set"),
        *_declare_per_side("fin", "packets", "TCP packets from the {} with FIN set"),
        *_declare_per_side("rst", "packets", "TCP packets from the {} with RST set"),
        *_declare_per_side("psh", "packets", "TCP packets from the {} with PSH set"),
        FeatureSpec(
            "odd_flags", "packets", "TCP packets with flags that no stack sends, such as none, or SYN with FIN"
        ),
        FeatureSpec("retransmissions", "packets", "TCP packets that only repeat what was sent before"),
        FeatureSpec("src_window", "bytes", "TCP window in the client's first packet, unscaled"),
        FeatureSpec("fragments", "packets", "IP fragments"),
    ],
    "Application": [
        FeatureSpec("app_messages", "messages", "Decoded messages, in both directions"),
        FeatureSpec("app_requests", "messages", "Messages other than replies, errors and housekeeping"),
        FeatureSpec("app_reads", "messages", "Requests to read"),
        FeatureSpec("app_writes", "messages", "Requests to write or publish a value"),
        FeatureSpec("app_controls", "messages", "Commands that operate, restart, reprogram or disconnect a device"),
        FeatureSpec("app_errors", "messages", "Exceptions and refusals"),
        FeatureSpec("app_malformed", "packets", "Packets on a decoded protocol's port that do not follow the protocol"),
        FeatureSpec("app_units", "units", "Distinct units or stations addressed, counted in 64 buckets"),
        FeatureSpec("app_targets", "targets", "Distinct registers, objects, topics or names, counted in 64 buckets"),
        FeatureSpec("app_name_length", "bytes", "Longest DNS name asked for"),
    ],
    "Host context": [
        *_declare_per_scale("src_flows", "flows", "Flows that the client opened"),
        *_declare_per_scale("src_failed", "flows", "Failed connections of the client"),
        *_declare_per_scale("fan_out", "hosts", "Distinct hosts that the client addressed"),
        *_declare_per_scale("src_services", "services", "Distinct pairs of host and port that the client addressed"),
        *_declare_per_scale("dst_flows", "flows", "Flows opened to the server"),
        *_declare_per_scale("fan_in", "hosts", "Distinct hosts that addressed the server"),
    ],
}

FEATURES = tuple(feature for group in FEATURE_GROUPS.values() for feature in group)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)
FEATURE_INDEX = {name: column for column, name in enumerate(FEATURE_NAMES)}
FEATURE_ROW = np.dtype((np.record, [(name, np.float32) for name in FEATURE_NAMES]))
"""One row of the feature matrix, with the named fields that kernels use."""
