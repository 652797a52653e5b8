"""Vectorized formatting of address and operation columns.

Each distinct value is formatted once, and in bulk, because a spoofed flood has a new address in every row.
"""

from socket import AF_INET6, inet_ntop

import numpy as np
import polars as pl

from vedette.capture.packet import create_struct_dtype
from vedette.kernels.hash_table import NO_INDEX, create_buckets, find_index, generate_seed, hash_with_seed, set_key
from vedette.kernels.primitives import entry_kernel
from vedette.protocols.registry import PROTOCOLS

_DISTINCT_ENTRY = create_struct_dtype(key="i8", next_index="i4", first_row="i4")
_DECIMAL_OCTETS = np.array([f"{octet}." for octet in range(256)], "S4")
_HEX_OCTETS = np.array([f"{octet:02x}:" for octet in range(256)], "S4")


@entry_kernel
def _assign_codes(
    hi: np.ndarray, lo: np.ndarray, seed: int, values: np.ndarray, buckets: np.ndarray, codes: np.ndarray
) -> int:
    """Number the distinct (`hi`, `lo`) pairs from 0, write each row's number to `codes`, and return their count."""
    count = 0
    for row in range(len(codes)):
        key = hash_with_seed(seed, hi[row], lo[row], 0)
        index = find_index(values, buckets, key)
        if index == NO_INDEX:
            index = count = count + 1
            set_key(values, buckets, index, key)
            values[index].first_row = row
        codes[row] = index - 1
    return count


def _factorize_pairs(hi: np.ndarray, lo: np.ndarray) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Return the `hi` and `lo` of the distinct pairs, and for each row the index of its pair."""
    hi, lo = np.array(hi, np.uint64), np.array(lo, np.uint64)
    values, codes = np.zeros(len(lo) + 1, _DISTINCT_ENTRY), np.empty(len(lo), np.uint32)
    count = _assign_codes(hi.view(np.int64), lo.view(np.int64), generate_seed(), values, create_buckets(len(lo)), codes)
    rows = values["first_row"][1 : count + 1]
    return hi[rows], lo[rows], pl.Series(codes)


def _format_octets(numbers: np.ndarray, octet_count: int, octet_texts: np.ndarray) -> pl.Series:
    """Format the low `octet_count` bytes of each of `numbers` with `octet_texts`, by splitting one long string."""
    octets = numbers.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -octet_count:]
    lines = np.column_stack([octet_texts[octets].view(np.uint32), np.full(len(numbers), b"\n", "S4").view(np.uint32)])
    text = lines.tobytes().translate(None, b"\0").decode()
    return pl.Series(text.split(text[-2:] or "\n")[:-1], dtype=pl.String)


def format_ip_column(hi: np.ndarray, lo: np.ndarray) -> pl.Series:
    """Return the IP addresses `hi`, `lo` as text, with null for 0."""
    hi, lo, codes = _factorize_pairs(hi, lo)
    texts = _format_octets(lo, 4, _DECIMAL_OCTETS)
    if len(non_ipv4_rows := np.flatnonzero((hi != 0) | (lo >> 32 != 0xFFFF))):
        packed = np.stack([hi[non_ipv4_rows], lo[non_ipv4_rows]], axis=1).astype(">u8").view("V16")[:, 0].tolist()
        texts.scatter(
            non_ipv4_rows,
            pl.Series([inet_ntop(AF_INET6, address) if any(address) else None for address in packed], dtype=pl.String),
        )
    return texts.gather(codes)


def format_mac_column(macs: np.ndarray) -> pl.Series:
    """Return the MAC addresses `macs` as text, with null for 0."""
    _, macs, codes = _factorize_pairs(np.zeros(len(macs), np.uint64), macs)
    return _format_octets(macs, 6, _HEX_OCTETS).scatter(np.flatnonzero(macs == 0), None).gather(codes)


def format_operations_column(applications: np.ndarray, masks: np.ndarray) -> pl.Series:
    """Return the operations in `masks`, of the protocols `applications`, as space-separated names or null."""
    applications, masks, codes = _factorize_pairs(applications, masks)
    texts = [
        " ".join(PROTOCOLS[number].get_operation_names(mask)) or None
        for number, mask in zip(applications, masks, strict=True)
    ]
    return pl.Series(texts, dtype=pl.String).gather(codes)
