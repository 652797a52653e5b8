"""The hash table in both layouts, run as plain Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette.kernels.hash_table import (
    FIRST_ENTRY,
    NO_INDEX,
    REFERENCED,
    allocate_entry,
    create_buckets,
    create_entry_dtype,
    find_entry,
    find_index,
    get_entries,
    get_eviction_count,
    get_or_insert,
    init_table,
    link_entry,
    set_key,
)

pytestmark = pytest.mark.filterwarnings("ignore:overflow")
ENTRY = create_entry_dtype(("value", "i8"))
KEY_LISTS = st.lists(st.integers(100, 130), max_size=80)
CAPACITY = 8


def create_table(capacity):
    return np.zeros(FIRST_ENTRY + capacity, (np.record, ENTRY))


@given(KEY_LISTS)
def test_a_full_table_keeps_pinned_entries_and_returns_the_value_of_each_key(keys):
    table, pinned = create_table(3 + CAPACITY), np.zeros(3, ENTRY)
    pinned["key"] = pinned["value"] = 1, 2, 3
    init_table(table, CAPACITY, pinned)
    for index in range(FIRST_ENTRY, FIRST_ENTRY + 3):
        link_entry(table, index)
    for key in keys:
        entry = get_or_insert(table, key)
        assert entry.value in (0, key)
        entry.value = key
        assert find_entry(table, key).value == key
    stored_keys = get_entries(table)["key"].tolist()
    assert stored_keys[:3] == [1, 2, 3]
    assert len(set(stored_keys)) == len(stored_keys) == 3 + min(len(set(keys)), CAPACITY)
    assert all(find_entry(table, key).value == (key if key in stored_keys else 0) for key in (1, 2, 3, *keys))


@given(KEY_LISTS)
def test_both_layouts_evict_the_same_keys_and_count_them(keys):
    embedded, separate, buckets = create_table(CAPACITY), create_table(CAPACITY), create_buckets(CAPACITY)
    init_table(embedded, CAPACITY)
    insertion_count = 0
    for key in keys:
        get_or_insert(embedded, key)
        if (index := find_index(separate, buckets, key)) == NO_INDEX:
            set_key(separate, buckets, allocate_entry(separate, CAPACITY), key)
            insertion_count += 1
        else:
            separate[index].clock_state = REFERENCED
    assert embedded["key"][FIRST_ENTRY:].tolist() == separate["key"][FIRST_ENTRY:].tolist()
    assert get_eviction_count(embedded) == get_eviction_count(separate) == max(insertion_count - CAPACITY, 0)
