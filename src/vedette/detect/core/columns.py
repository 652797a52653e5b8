"""The columns of flow records that selectors match and counters count."""

import numpy as np

from vedette.meter.features import FEATURE_INDEX
from vedette.meter.records import Records

type Columns = dict[str, np.ndarray]

_IDENTITY_COLUMNS = (
    *("time", "start", "end", "src_mac", "dst_mac", "bound_mac"),
    *("src_port", "dst_port", "ether_type", "protocol", "application"),
)
_FEATURE_COLUMNS = (
    *("continued", "answered", "failed", "multicast", "fragments", "src_packets", "dst_packets"),
    *("src_payload", "dst_payload", "src_bytes", "dst_bytes", "src_syn"),
    *("app_messages", "app_writes", "app_controls", "app_errors", "app_malformed"),
)
_FEATURE_INDICES = [FEATURE_INDEX[name] for name in _FEATURE_COLUMNS]
_ADDRESS_MULTIPLIER = 0x9E3779B97F4A7C15


def hash_address(ip_hi: int, ip_lo: int) -> int:
    """Return the value that the `src` and `dst` columns hold for an IP address."""
    return (ip_hi * _ADDRESS_MULTIPLIER + ip_lo) % 2**64


def take_rows(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def extract_columns(records: Records, conversation_keys: np.ndarray, first_serial: int) -> Columns:
    """Return copies of the columns of `records`, whose `serial` numbers begin at `first_serial`."""
    columns = {name: records.identity[name].copy() for name in _IDENTITY_COLUMNS}
    for side in ("src", "dst"):
        columns[side] = records[f"{side}_hi"] * np.uint64(_ADDRESS_MULTIPLIER) + records[f"{side}_lo"]
    columns |= dict(zip(_FEATURE_COLUMNS, records.features.take(_FEATURE_INDICES, axis=1).T, strict=True))
    return columns | {
        "conversation_key": conversation_keys,
        "serial": np.arange(first_serial, first_serial + len(records)),
    }
