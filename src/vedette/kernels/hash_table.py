"""Fixed-capacity hash tables with separate chaining, stored in NumPy structured arrays.

An entry has a 64-bit `key` and the `next_index` of its chain. Index 0 is never used, so zeroed memory is an empty
table. A secret seed selects the bucket, so that traffic cannot force collisions. It never decides which entry is
allocated or evicted, so no output depends on it.

The chain operations and the eviction policy serve two layouts of the bucket heads:

- Embedded: each entry also holds one bucket head, so a table is one array and can be a field of a larger struct. The
  rules use it, through `init_table`, `find_entry` and `get_or_insert`. Keys come from `hash_key`, and may be stored.
- Separate: the heads are a dense array from `create_buckets`, which stays in the CPU cache on the per-packet path. The
  meter uses it, through `find_index` and `set_key`. Keys come from `hash_with_seed`.
"""

import secrets

import numpy as np
from numba.extending import register_jitable

from vedette.kernels.primitives import StructRow, hash_pair, helper_kernel, to_int64

NO_INDEX = 0
"""The end of a chain. This entry stays zeroed, so a caller of `find_entry` can read a missing key without a branch."""

# In the header, `key` is the seed, `bucket_head` the capacity and `next_index` the position of the CLOCK hand.
# The `key` of the statistics entry is the eviction count.
_HEADER, _STATISTICS = 1, 2
FIRST_ENTRY = 3
"""The number of reserved entries. An array for `capacity` keys has `FIRST_ENTRY + capacity` entries."""

UNREFERENCED, REFERENCED, _PINNED = range(3)
"""Values of an entry's `clock_state`."""

_ZERO_KEY_SUBSTITUTE = -2
_BUCKET = np.dtype((np.record, [("bucket_head", "i4")]))

# Only this module computes the indexes, so they need no bounds checks.
_unchecked_kernel = register_jitable(_nrt=False, forceinline=True, error_model="numpy", no_cfunc_wrapper=True)


@_unchecked_kernel
def _search_chain(table: np.ndarray, bucket: StructRow, key: int) -> int:
    index = to_int64(bucket.bucket_head)
    while index != NO_INDEX and table[index].key != key:
        index = to_int64(table[index].next_index)
    return index


@_unchecked_kernel
def _add_to_chain(table: np.ndarray, bucket: StructRow, index: int) -> None:
    table[index].next_index, bucket.bucket_head = bucket.bucket_head, index


@_unchecked_kernel
def _remove_from_chain(table: np.ndarray, bucket: StructRow, index: int) -> None:
    """Unlink `table[index]` from the chain of `bucket`. Do nothing if it is not in that chain."""
    previous = bucket.bucket_head
    if previous == index:
        bucket.bucket_head = table[index].next_index
        return
    while previous != NO_INDEX and table[previous].next_index != index:
        previous = table[previous].next_index
    if previous != NO_INDEX:
        table[previous].next_index = table[index].next_index


@_unchecked_kernel
def allocate_entry(table: np.ndarray, capacity: int) -> int:
    """Return the index for a new key, and count an eviction if that entry is in use.

    This is the CLOCK algorithm: the hand takes the next entry that has not been `REFERENCED` since it last passed.
    """
    header = table[_HEADER]
    while True:
        index = FIRST_ENTRY + to_int64(header.next_index)
        header.next_index = header.next_index + 1 if header.next_index + 1 < capacity else 0
        entry = table[index]
        if entry.clock_state == UNREFERENCED:
            table[_STATISTICS].key += entry.key != 0
            return index
        if entry.clock_state == REFERENCED:
            entry.clock_state = UNREFERENCED


def get_eviction_count(table: np.ndarray) -> int:
    """Return how many keys `allocate_entry` or `get_or_insert` has evicted from `table`."""
    return int(table["key"][_STATISTICS])


def generate_seed() -> int:
    return secrets.randbits(63)


# Separate bucket heads.


def create_buckets(capacity: int) -> np.ndarray:
    """Return empty bucket heads for `capacity` keys. Their number is a power of two."""
    return np.zeros(1 << capacity.bit_length(), _BUCKET)


@_unchecked_kernel
def hash_with_seed(seed: int, first: int, second: int, third: int) -> int:
    """Return a key for three 64-bit integers that cannot be predicted without `seed`."""
    return hash_pair(hash_pair(first ^ seed, second ^ hash_pair(seed, 0)), third ^ seed)


@_unchecked_kernel
def find_index(table: np.ndarray, buckets: np.ndarray, key: int) -> int:
    """Return the index of the entry with `key`, or `NO_INDEX`."""
    return _search_chain(table, buckets[key & len(buckets) - 1], key)


@_unchecked_kernel
def set_key(table: np.ndarray, buckets: np.ndarray, index: int, key: int) -> None:
    """Store `table[index]` under `key` instead of its previous key, if any. Its other fields are unchanged."""
    _remove_from_chain(table, buckets[table[index].key & len(buckets) - 1], index)
    table[index].key = key
    _add_to_chain(table, buckets[key & len(buckets) - 1], index)


# Embedded bucket heads.


def create_entry_dtype(*fields: tuple[object, ...]) -> np.dtype:
    """Return the dtype of an entry whose value has `fields`, each a NumPy `(name, type[, shape])` tuple."""
    return np.dtype(
        [("key", "i8"), ("bucket_head", "i4"), ("next_index", "i4"), *fields, ("clock_state", "u1")], align=True
    )


def init_table(
    table: np.ndarray, spare_capacity: int, entries: np.ndarray | None = None, *, pinned: bool = True
) -> None:
    """Initialize the zeroed array `table` with `entries` and space for `spare_capacity` more keys.

    The caller must then call `link_entry` for each of `entries`. If `pinned`, they are never evicted.
    """
    entry_count = 0 if entries is None else len(entries)
    if entries is not None:
        copies = table[FIRST_ENTRY : FIRST_ENTRY + entry_count]
        copies.view(np.uint8)[:] = np.ascontiguousarray(entries).view(np.uint8)  # NumPy would copy field by field.
        copies["bucket_head"], copies["clock_state"] = NO_INDEX, _PINNED if pinned else UNREFERENCED
    header, capacity = table[_HEADER], entry_count + spare_capacity
    header["key"], header["bucket_head"], header["next_index"] = generate_seed(), capacity, entry_count % capacity


def get_capacity(table: np.ndarray) -> int:
    return int(table["bucket_head"][_HEADER])


def get_entries(table: np.ndarray) -> np.ndarray:
    """Return a view of the entries in use. Until the table is full, they end at the CLOCK hand."""
    entries = table[FIRST_ENTRY : FIRST_ENTRY + get_capacity(table)]
    return entries if entries["key"][-1] else entries[: table["next_index"][_HEADER]]


@helper_kernel
def hash_key(tag: int, first: int, second: int, third: int) -> int:
    """Return the key of a tuple. Baselines store it. It is odd, so even numbers are free for special values."""
    return hash_pair(hash_pair(hash_pair(hash_pair(1, tag), first), second), third) | 1


@helper_kernel
def _get_bucket(table: np.ndarray, key: int) -> StructRow:
    hash31 = hash_pair(hash_pair(table[_HEADER].key, key), 0) >> 33 & 0x7FFFFFFF
    return table[FIRST_ENTRY + (hash31 * to_int64(table[_HEADER].bucket_head) >> 31)]


@helper_kernel
def find_entry(table: np.ndarray, key: int) -> StructRow:
    """Return the entry with `key`, or the zeroed entry `NO_INDEX`, which must not be written to."""
    return table[_search_chain(table, _get_bucket(table, key), key)]


@helper_kernel
def link_entry(table: np.ndarray, index: int) -> None:
    """Add `table[index]`, whose `key` is set, to its bucket."""
    _add_to_chain(table, _get_bucket(table, table[index].key), index)


@helper_kernel
def get_or_insert(table: np.ndarray, key: int) -> StructRow:
    """Return the entry with `key`. Insert a zeroed one if there is none, which evicts another from a full table."""
    key = key if key != 0 else _ZERO_KEY_SUBSTITUTE  # Key 0 marks an unused entry.
    entry = find_entry(table, key)
    if entry.key != 0:
        entry.clock_state = max(entry.clock_state, REFERENCED)
        return entry
    index = allocate_entry(table, table[_HEADER].bucket_head)
    entry = table[index]
    if entry.key != 0:
        _remove_from_chain(table, _get_bucket(table, entry.key), index)
        bucket_head = entry.bucket_head
        table[index] = table[NO_INDEX]
        entry.bucket_head = bucket_head
    entry.key = key
    link_entry(table, index)
    return entry
