"""How a kind's count is measured on the selected flow records. `correlation.measurement` applies the result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vedette.detect.core.columns import Columns, hash_address
from vedette.detect.core.hits import Hit
from vedette.protocols.services import TCP, UDP

LOOKBACK_TIME_CONSTANTS = 4
"""An attack can have begun this many time constants of its rule's decaying count before the first hit."""


class RecordAmounts(NamedTuple):
    """Arrays with one value for each record."""

    counted: np.ndarray  # What the record adds to the count. With `keys`, 1 if its key counts.
    suspect: np.ndarray  # The part of `counted` that locates the attack in time.
    keys: np.ndarray | None = None  # Set if the counter `counts_distinct` values.
    is_exact: bool = True  # If not, `counted` is a lower bound.


class AttackCounter(NamedTuple):
    """What to count in each record, and the rates and sizes that separate the attack from other traffic."""

    measure_records: Callable[[Columns], RecordAmounts]
    lookback_s: float  # How long before the first hit the attack can have begun.
    onset_rate: float  # The rate per second that the attack exceeds when it begins.
    end_rate: float  # The rate per second under which it has ended, or 0 to use only `min_burst_size`.
    min_burst_size: float  # A smaller burst after the attack is not part of it.
    counts_flows: bool = False  # A record counts at its first packet, so it may outlast the period.
    counts_distinct: bool = False  # The count is the number of distinct keys, not a sum.


def is_sent_by_source(columns: Columns, hit: Hit) -> np.ndarray:
    """Return a mask of the records whose client is the source of `hit`."""
    if hit.source.has_ip:
        return columns["src"] == hash_address(hit.source.ip_hi, hit.source.ip_lo)
    return columns["src_mac"] == hit.source.mac


def is_probe(columns: Columns) -> np.ndarray:
    """Return a mask of the new flows that exchanged no payload."""
    is_empty = (columns["failed"] > 0) | (columns["src_payload"] + columns["dst_payload"] == 0)
    is_unanswered = (columns["protocol"] != UDP) | (columns["answered"] == 0)
    return (columns["continued"] == 0) & np.where(columns["protocol"] == TCP, is_empty, is_unanswered)
