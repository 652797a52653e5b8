"""Batches of flow records. A record describes one bidirectional flow over one time slice."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.meter.features import FEATURE_INDEX, FEATURE_NAMES, FEATURE_VERSION

__all__ = ["FEATURE_NAMES", "FEATURE_VERSION", "IDENTITY", "Records"]

IDENTITY = np.dtype(
    [
        # Unix times, in seconds.
        ("time", "f8"),  # When the record could be emitted: the earliest time of any decision about it.
        ("start", "f8"),  # The first packet of this slice.
        ("end", "f8"),  # The last packet of this slice.
        ("opened", "f8"),  # The first packet of the whole flow.
        # `src` is the client and `dst` the server; see `addresses` for `hi` and `lo`. Without IP they are 0.
        # An ARP record is one-way: `src` is the sender's address, and `dst` the target address.
        ("src_hi", "u8"),
        ("src_lo", "u8"),
        ("dst_hi", "u8"),
        ("dst_lo", "u8"),
        ("src_mac", "u8"),
        ("dst_mac", "u8"),
        # Bit i is set if that side sent operation i of the application protocol.
        ("src_operations", "u8"),
        ("dst_operations", "u8"),
        # ARP: the sender's binding. DHCP: the client's MAC address, and the address that an ACK leased to it, if any.
        ("bound_mac", "u8"),
        ("bound_lo", "u8"),  # An IPv4 address, so its `hi` is 0.
        # A hash of the registrable domain of the DNS name that resolved to `dst`, or that a DNS flow asked for.
        ("domain", "u4"),
        ("src_port", "u2"),  # For ICMP, the type; a reply counts with its request.
        ("dst_port", "u2"),  # For ICMP, the code.
        ("service", "u2"),  # The server's port, the ICMP type or, without IP, the EtherType.
        ("ether_type", "u2"),  # 0x0800, 0x86DD, 0x0806 and so on, whatever the link type.
        ("vlan", "u2"),
        ("unit", "u2"),  # The last Modbus unit, DNP3 destination or IEC 104 station that the client addressed.
        ("protocol", "u1"),  # The IP protocol number.
        ("application", "u1"),  # An index into `protocols.registry.PROTOCOLS`; 0 for none.
    ],
    align=True,
)


@dataclass(frozen=True)
class Records:
    """A batch of flow records, in emission order. `records["name"]` is an identity field or a feature column."""

    identity: np.ndarray
    """The times, addresses and operations: one `IDENTITY` row per record. A shared model never trains on them."""
    features: np.ndarray
    """float32, with one row per record and one column per name in `FEATURE_NAMES`. Only records from logs have NaN."""
    clock: float = 0.0
    """The capture time, in seconds, that the source has reached. An idle live source advances it with empty batches."""

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.features[:, FEATURE_INDEX[name]] if name in FEATURE_INDEX else self.identity[name]

    def take(self, rows: np.ndarray | slice) -> Records:
        """Return the records that `rows`, a slice, a mask or an index array, selects."""
        return Records(self.identity[rows], self.features[rows], self.clock)

    @classmethod
    def create_blank(cls, count: int = 0, clock: float = 0.0) -> Records:
        """Return `count` records with a zeroed identity and NaN features."""
        return cls(np.zeros(count, IDENTITY), np.full((count, len(FEATURE_NAMES)), np.nan, np.float32), clock)

    @classmethod
    def concat(cls, batches: Iterable[Records]) -> Records:
        """Return `batches` as one batch, with the clock of the last."""
        batch_list = list(batches) or [cls.create_blank()]
        identity = np.concatenate([batch.identity for batch in batch_list], dtype=IDENTITY)
        return cls(identity, np.concatenate([batch.features for batch in batch_list]), batch_list[-1].clock)

    def to_frame(self) -> pl.DataFrame:
        """Return the table that `vedette flows` writes: the identity, with addresses as text, and the features."""
        from vedette.meter.table import build_frame  # It imports Numba.

        return build_frame(self.identity, self.features)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Records:
        """Return the records in a `frame` from `to_frame`. Raise UserError for any other table."""
        from vedette.meter.table import parse_frame

        records = cls.create_blank(frame.height)
        parse_frame(frame, records.identity, records.features)
        return cls(records.identity, records.features, float(records["time"].max(initial=0.0)))
