"""The stored names of a flow record's columns. A feature's name is public, so it is also its stored name."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from vedette.meter.features import FEATURE_NAMES
from vedette.meter.records import IDENTITY
from vedette.support.stored_format import ColumnSchema

IDENTITY_SCHEMA = ColumnSchema(
    "IDENTITY",
    IDENTITY,
    {
        "time": "time",
        "start": "start",
        "end": "end",
        "opened": "opened",
        "src_hi": "src_hi",
        "src_lo": "src_lo",
        "dst_hi": "dst_hi",
        "dst_lo": "dst_lo",
        "src_mac": "src_mac",
        "dst_mac": "dst_mac",
        "src_operations": "src_operations",
        "dst_operations": "dst_operations",
        "bound_mac": "bound_mac",
        "bound_lo": "bound_lo",
        "domain": "domain",
        "src_port": "src_port",
        "dst_port": "dst_port",
        "service": "service",
        "ether_type": "ether_type",
        "vlan": "vlan",
        "unit": "unit",
        "protocol": "protocol",
        "application": "application",
    },
)

ORIGINAL_FEATURE_NAMES = (
    "ip_protocol", "service_port", "app_protocol", "multicast", "continued", "answered", "handshake", "established",
    "closed", "failed", "src_packets", "dst_packets", "src_data_packets", "dst_data_packets", "src_bytes", "dst_bytes",
    "src_payload", "dst_payload", "src_size_min", "dst_size_min", "src_size_max", "dst_size_max", "src_size_mean",
    "dst_size_mean", "src_size_std", "dst_size_std", "duration", "idle_before", "reply_time", "src_gap_mean",
    "dst_gap_mean", "src_gap_std", "dst_gap_std", "src_gap_max", "dst_gap_max", "src_syn", "dst_syn", "src_fin",
    "dst_fin", "src_rst", "dst_rst", "src_psh", "dst_psh", "odd_flags", "retransmissions", "src_window", "fragments",
    "app_messages", "app_requests", "app_reads", "app_writes", "app_controls", "app_errors", "app_malformed",
    "app_units", "app_targets", "app_name_length", "src_flows_10s", "src_flows_60s", "src_flows_300s", "src_failed_10s",
    "src_failed_60s", "src_failed_300s", "fan_out_10s", "fan_out_60s", "fan_out_300s", "src_services_10s",
    "src_services_60s", "src_services_300s", "dst_flows_10s", "dst_flows_60s", "dst_flows_300s", "fan_in_10s",
    "fan_in_60s", "fan_in_300s",
)  # fmt: skip
"""The features of release 0.1.0, in the order in which it stored them without their names. Never edit this list."""
ADDED_FEATURE_NAMES = tuple(name for name in FEATURE_NAMES if name not in ORIGINAL_FEATURE_NAMES)
"""The features that stored records may lack."""


def align_features(features: np.ndarray, stored_names: Sequence[str]) -> np.ndarray:
    """Return `features`, whose columns are `stored_names`, with the columns `FEATURE_NAMES`. Added features are NaN."""
    if tuple(stored_names) == FEATURE_NAMES:
        return features
    aligned = np.full((len(features), len(FEATURE_NAMES)), np.nan, np.float32)
    for name, column in zip(stored_names, features.T, strict=True):
        if name in FEATURE_NAMES:
            aligned[:, FEATURE_NAMES.index(name)] = column
    return aligned


def add_missing_features(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the flow table `frame` with a null column for each feature that was added after it was written."""
    return frame.with_columns(pl.lit(None, pl.Float32).alias(name) for name in ADDED_FEATURE_NAMES if name not in frame)
