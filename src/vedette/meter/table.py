"""Conversion of flow records to and from a data frame, in which addresses and operations are text."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from vedette.capture.packet import IPV6
from vedette.kernels.jit import kernel
from vedette.meter.addresses import map_distinct, parse_ip_column, parse_mac_column
from vedette.meter.features import FEATURE_NAMES, FEATURE_VERSION
from vedette.meter.formatting import format_ip_column, format_mac_column, format_operations_column
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.support.errors import UserError
from vedette.support.messages import format_list

IDENTITY_COLUMNS = {
    "time": "When the record could be emitted, as Unix time in seconds",
    "start": "Time of the slice's first packet",
    "end": "Time of the slice's last packet",
    "opened": "Time of the flow's first packet; with the addresses and ports, it identifies the flow of a record",
    "src_ip": "The client's address; for ARP, the sender's address",
    "src_port": "The client's port; for ICMP, the type",
    "dst_ip": "The server's address; for ARP, the target address",
    "dst_port": "The server's port; for ICMP, the code",
    "protocol": "IP protocol number",
    "service": "The server's port, the ICMP type or, without IP, the EtherType",
    "src_mac": "The client's MAC address, or its router's",
    "dst_mac": "The server's MAC address, or its router's",
    "ether_type": "EtherType; 4 for LLC, and 256, 257 and 258 for 802.11 management, control and unreadable data",
    "vlan": "The innermost VLAN, or 0",
    "application": "The decoded application protocol",
    "src_operations": "The operations that the client sent, separated by spaces",
    "dst_operations": "The operations that the server sent",
    "unit": "The last Modbus unit, DNP3 destination or IEC 104 station addressed",
    "bound_mac": "The MAC address of an ARP sender or a DHCP client",
    "bound_ip": "The IP address of an ARP sender, or the address that a DHCP server leased",
    "domain": "A hash of the registrable domain of the DNS name that was asked for, or that resolved to the server",
    "feature_version": "The version of the features",
}
"""The columns that are not features, in order."""

_PROTOCOL_NAMES = pl.Series([protocol.name or None for protocol in PROTOCOLS], dtype=pl.String)
_MAC_COLUMNS, _OPERATION_COLUMNS = ("src_mac", "dst_mac", "bound_mac"), ("src_operations", "dst_operations")
_TRANSPOSE_BLOCK_ROWS = 64  # This many rows stay in the CPU cache while their columns are copied.


def _parse_operations(text: str) -> int:
    """Return the operation mask for `text`: a protocol's name and the names of operations, separated by spaces."""
    application, *names = text.split()
    return PROTOCOLS[PROTOCOL_NUMBERS[application]].encode_operation_names(names)


def _split_column(column: pl.Series, names: Sequence[str]) -> dict[str, pl.Series]:
    """Split `column` into equal slices called `names`. Polars slices a series faster than it creates one."""
    size = len(column) // len(names)
    return {name: column.slice(index * size, size) for index, name in enumerate(names)}


@kernel
def _transpose_matrix(matrix: np.ndarray, transposed: np.ndarray) -> None:
    for start in range(0, len(matrix), _TRANSPOSE_BLOCK_ROWS):
        rows = matrix[start : start + _TRANSPOSE_BLOCK_ROWS]
        for column in range(len(transposed)):
            output_row = transposed[column, start:]
            for row in range(len(rows)):
                output_row[row] = rows[row, column]


def _flatten_by_column(features: np.ndarray) -> pl.Series:
    """Return the matrix `features` in column-major order."""
    _transpose_matrix(np.ascontiguousarray(features), columns := np.empty(features.shape[::-1], features.dtype))
    return pl.Series(columns.ravel())


def build_frame(identity: np.ndarray, features: np.ndarray) -> pl.DataFrame:
    """Return the table of `IDENTITY_COLUMNS` and features for the two arrays of a batch of records."""

    def concat_fields(*names: str) -> np.ndarray:
        return np.concatenate([identity[name] for name in names], dtype=np.uint64)

    ips = format_ip_column(
        np.pad(concat_fields("src_hi", "dst_hi"), (0, len(identity))), concat_fields("src_lo", "dst_lo", "bound_lo")
    )
    # A booting host sends from ::, which is also stored as 0.
    if len(ipv6 := np.flatnonzero(identity["ether_type"] == IPV6)):
        ips.scatter(ipv6[(identity["src_hi"][ipv6] | identity["src_lo"][ipv6]) == 0], "::")
    columns = {
        **_split_column(ips, ("src_ip", "dst_ip", "bound_ip")),
        **_split_column(format_mac_column(concat_fields(*_MAC_COLUMNS)), _MAC_COLUMNS),
        **_split_column(
            format_operations_column(concat_fields("application", "application"), concat_fields(*_OPERATION_COLUMNS)),
            _OPERATION_COLUMNS,
        ),
        **_split_column(_flatten_by_column(features), FEATURE_NAMES),
        "application": _PROTOCOL_NAMES.gather(identity["application"]),
        "feature_version": pl.Series(np.full(len(identity), FEATURE_VERSION, np.uint8)),
    }
    names = (*IDENTITY_COLUMNS, *FEATURE_NAMES)
    return pl.DataFrame(
        [columns[name].alias(name) if name in columns else pl.Series(name, identity[name]) for name in names]
    )


def parse_frame(frame: pl.DataFrame, identity: np.ndarray, features: np.ndarray) -> None:
    """Fill `identity` and `features` from a `frame` that `build_frame` made. Raise UserError for any other."""
    versions = set(frame["feature_version"].unique()) if "feature_version" in frame else set()
    if versions - {FEATURE_VERSION}:
        raise UserError(
            f"These flow records have feature version {format_list(versions)}; expected {FEATURE_VERSION}. "
            "Regenerate them from their capture with `vedette flows`."
        )
    if missing := [name for name in (*IDENTITY_COLUMNS, *FEATURE_NAMES) if name not in frame]:
        raise UserError(
            f"These flow records are incomplete: they lack {format_list(missing)}. Use what `vedette flows` wrote."
        )
    try:
        features[:] = frame.select(pl.col(FEATURE_NAMES).cast(pl.Float32)).to_numpy()
        _fill_identity(identity, frame)
    except (ValueError, KeyError, pl.exceptions.PolarsError) as error:
        raise UserError(f"These flow records have been altered ({error}). Use what `vedette flows` wrote.") from None


def _fill_identity(identity: np.ndarray, frame: pl.DataFrame) -> None:
    def parse_column(texts: pl.Series, convert: Callable[[str], int]) -> np.ndarray:
        return map_distinct(texts.cast(pl.String), convert, pl.UInt64).fill_null(0).to_numpy()

    parsed = {"application": parse_column(frame["application"], PROTOCOL_NUMBERS.__getitem__)}
    parsed["bound_mac"] = parse_mac_column(frame["bound_mac"])
    parsed["bound_lo"] = parse_ip_column(frame["bound_ip"])[1]
    for side in ("src", "dst"):
        parsed[f"{side}_hi"], parsed[f"{side}_lo"] = parse_ip_column(frame[f"{side}_ip"])
        parsed[f"{side}_mac"] = parse_mac_column(frame[f"{side}_mac"])
        qualified_names = frame.select(pl.concat_str("application", f"{side}_operations", separator=" ")).to_series()
        parsed[f"{side}_operations"] = parse_column(qualified_names, _parse_operations)
    for name in identity.dtype.names or ():
        identity[name] = parsed[name] if name in parsed else frame[name].cast(pl.Float64).fill_null(0).to_numpy()
