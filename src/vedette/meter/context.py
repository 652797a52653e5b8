"""Host context: the recent activity of a record's client and server, at several time scales.

Each count decays exponentially. A distinct count is the sum over peers of exp(-(time since last contact) / scale), so a
contact adds the part of that peer's weight that has decayed. Context depends only on the records and their order, so it
is also computed for flow logs.
"""

import math

import numpy as np

from vedette.capture.packet import create_struct_dtype
from vedette.kernels.hash_table import (
    FIRST_ENTRY,
    NO_INDEX,
    REFERENCED,
    allocate_entry,
    create_buckets,
    find_index,
    generate_seed,
    get_eviction_count,
    hash_with_seed,
    set_key,
)
from vedette.kernels.primitives import entry_kernel, inline_kernel, to_int64
from vedette.meter.features import FEATURE_INDEX, SCALES_S
from vedette.meter.records import IDENTITY, Records

MAX_HOSTS = 1 << 16
MAX_CONTACTS = 1 << 17
"""The capacity for (client, server) and (client, server, service) tuples. The least recently used are evicted."""

_COUNTER_NAMES = ("src_flows", "src_failed", "fan_out", "src_services", "dst_flows", "fan_in")
_SRC_FLOWS, _SRC_FAILED, _FAN_OUT, _SRC_SERVICES, _DST_FLOWS, _FAN_IN = range(len(_COUNTER_NAMES))
_FIRST_COLUMN = FEATURE_INDEX[f"{_COUNTER_NAMES[0]}_{SCALES_S[0]}s"]
_CONTINUED = FEATURE_INDEX["continued"]
_FAILED = FEATURE_INDEX["failed"]
_SCALE_COUNT, _MAX_SCALE_S = len(SCALES_S), max(SCALES_S)
# Powers of the slowest scale's decay need only one exp call.
_DECAY_EXPONENTS = tuple(_MAX_SCALE_S // scale for scale in SCALES_S)
_MAX_DISORDER_S = 60.0  # Records are ordered by their end, so their starts may be out of order.

CONTACT_ENTRY = create_struct_dtype(key="i8", last_seen="f8", next_index="i4", clock_state="u1")
HOST_ENTRY = create_struct_dtype(
    key="i8", last_seen="f8", next_index="i4", clock_state="u1", counts=f"({len(_COUNTER_NAMES)},{_SCALE_COUNT})f8"
)


@inline_kernel
def _touch_entry(entries: np.ndarray, buckets: np.ndarray, key: int, now: float) -> tuple[int, float]:
    """Find or insert `key` at the time `now`, in seconds.

    Return its index, and the decay factor since its last use at the slowest scale. For a new key the factor is 0, which
    also clears the counts of an evicted entry.
    """
    index, decay = find_index(entries, buckets, key), 0.0
    if index != NO_INDEX:
        entry = entries[index]
        entry.clock_state, decay = REFERENCED, math.exp(min(entry.last_seen - now, 0.0) / _MAX_SCALE_S)
        entry.last_seen = entry.last_seen if now < entry.last_seen < now + _MAX_DISORDER_S else now
        return index, decay
    index = allocate_entry(entries, len(entries) - FIRST_ENTRY)
    set_key(entries, buckets, index, key)
    entries[index].last_seen = now
    return index, decay


@inline_kernel
def _hash_host(seed: int, hi: int, lo: int, mac: int) -> int:
    """Return the key of a host: the hash of its IP address or, if it has none, of `mac`."""
    return hash_with_seed(seed, to_int64(hi), to_int64(lo), 0 if hi or lo else to_int64(mac))


@entry_kernel
def _add_context(
    identity: np.ndarray,
    features: np.ndarray,
    seed: int,
    hosts: np.ndarray,
    host_buckets: np.ndarray,
    contacts: np.ndarray,
    contact_buckets: np.ndarray,
) -> None:
    for record_index in range(len(identity)):
        row, feature_row = identity[record_index], features[record_index]
        src_key = _hash_host(seed, row.src_hi, row.src_lo, row.src_mac)
        dst_key = _hash_host(seed, row.dst_hi, row.dst_lo, row.dst_mac)
        service = to_int64(row.protocol) << 16 | row.service
        src_index, src_decay = _touch_entry(hosts, host_buckets, src_key, row.start)
        dst_index, dst_decay = _touch_entry(hosts, host_buckets, dst_key, row.start)
        _, pair_decay = _touch_entry(contacts, contact_buckets, hash_with_seed(seed, src_key, dst_key, -1), row.start)
        _, service_decay = _touch_entry(
            contacts, contact_buckets, hash_with_seed(seed, src_key, dst_key, service), row.start
        )
        src, dst, is_new = hosts[src_index], hosts[dst_index], not feature_row[_CONTINUED] > 0
        for scale in range(_SCALE_COUNT):
            exponent = _DECAY_EXPONENTS[scale]
            src_factor, dst_factor, peer_increment = src_decay**exponent, dst_decay**exponent, 1 - pair_decay**exponent
            for counter in range(len(_COUNTER_NAMES)):
                src.counts[counter, scale] *= src_factor
                dst.counts[counter, scale] *= dst_factor
            src.counts[_SRC_FLOWS, scale] += is_new
            src.counts[_SRC_FAILED, scale] += is_new and feature_row[_FAILED] > 0
            src.counts[_FAN_OUT, scale] += peer_increment
            src.counts[_SRC_SERVICES, scale] += 1 - service_decay**exponent
            dst.counts[_DST_FLOWS, scale] += is_new
            dst.counts[_FAN_IN, scale] += peer_increment
            for counter in range(len(_COUNTER_NAMES)):
                value = (src if counter < _DST_FLOWS else dst).counts[counter, scale]
                feature_row[_FIRST_COLUMN + counter * _SCALE_COUNT + scale] = np.rint(value * 10) / 10


class HostContext:
    """The host context of one stream of records. `seed` is the hash seed, by default a random one."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = generate_seed() if seed is None else seed
        self._hosts = np.zeros(FIRST_ENTRY + MAX_HOSTS, HOST_ENTRY), create_buckets(MAX_HOSTS)
        self._contacts = np.zeros(FIRST_ENTRY + MAX_CONTACTS, CONTACT_ENTRY), create_buckets(MAX_CONTACTS)

    @property
    def eviction_counts(self) -> dict[str, int]:
        """The number of entries evicted from each table."""
        return {
            "context_hosts": get_eviction_count(self._hosts[0]),
            "context_contacts": get_eviction_count(self._contacts[0]),
        }

    def add_records(self, records: Records) -> None:
        """Count `records`, and fill their host context features in place."""
        identity = np.ascontiguousarray(records.identity).view((np.record, IDENTITY))
        _add_context(identity, records.features, self._seed, *self._hosts, *self._contacts)
