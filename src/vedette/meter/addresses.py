"""Conversion of addresses between text and integers.

An IP address is two 64-bit integers, `hi` and `lo`, with IPv4 mapped into IPv6 as `::ffff:a.b.c.d`. A MAC address is
one integer, which is 0 if the capture has none.
"""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

import numpy as np
import polars as pl

from vedette.capture.packet import IPV4_PREFIX


def format_ip(hi: int, lo: int) -> str:
    address = IPv6Address(int(hi) << 64 | int(lo))
    return str(address.ipv4_mapped or address)


def parse_ip(text: str) -> tuple[int, int]:
    """Return the `hi` and `lo` of the IPv4 or IPv6 address `text`, or raise ValueError."""
    address = ip_address(text)
    return (0, IPV4_PREFIX | int(address)) if isinstance(address, IPv4Address) else divmod(int(address), 1 << 64)


def format_mac(mac: int) -> str:
    return int(mac).to_bytes(6).hex(":")


def parse_mac(text: str) -> int:
    """Return the MAC address `text`, written with colons, hyphens or dots, as an integer, or raise ValueError."""
    octets = bytes.fromhex(text.translate(str.maketrans("", "", ":-.")))
    if len(octets) != 6:
        raise ValueError(f"{text!r} is not a MAC address")
    return int.from_bytes(octets)


def map_distinct(column: pl.Series, convert: Callable[[Any], Any], dtype: type[pl.DataType]) -> pl.Series:
    """Apply `convert` to `column` with one call per distinct value, and return a series of `dtype`. Nulls remain."""
    distinct = column.drop_nulls().unique()
    converted = pl.Series([convert(value) for value in distinct.to_list()], dtype=dtype)
    return column.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def parse_ip_column(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the `hi` and `lo` arrays of the IP addresses `texts`, with 0 for null."""
    packed = map_distinct(texts.cast(pl.String), lambda text: np.array(parse_ip(text), np.uint64).tobytes(), pl.Binary)
    words = packed.fill_null(bytes(16)).bin.reinterpret(dtype=pl.Array(pl.UInt64, 2)).to_numpy().reshape(-1, 2)
    return words[:, 0], words[:, 1]


def parse_mac_column(texts: pl.Series) -> np.ndarray:
    """Return the MAC addresses `texts` as integers, with 0 for null."""
    return map_distinct(texts.cast(pl.String), parse_mac, pl.UInt64).fill_null(0).to_numpy()
