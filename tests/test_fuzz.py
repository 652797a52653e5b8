"""A short, seeded run of every fuzz target."""

from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import TARGETS

PATCHES = st.one_of(st.binary(max_size=4), st.sampled_from([b"\xff" * 4, b"\0" * 4, b"-1", b'"', b"\n", b"9" * 20]))


@pytest.mark.parametrize("name", TARGETS)
def test_parser_reads_or_rejects_corrupt_input(name):
    target = import_module(f"fuzz.{name}")
    seeds = target.create_seeds()

    @settings(max_examples=150)
    @given(st.integers(0, len(seeds) - 1), st.lists(st.tuples(st.floats(0, 1), PATCHES, st.booleans()), max_size=4))
    def check_mutated_seed(seed, edits):
        data = bytearray(seeds[seed])
        for position, patch, overwrites in edits:
            start = int(position * len(data))
            data[start : start + (len(patch) if overwrites else 1)] = patch
        target.check_input(bytes(data))

    assert seeds
    check_mutated_seed()
