import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vedette.kernels.primitives import (
    ABSENT,
    entry_kernel,
    hash_pair,
    read_be16,
    read_be32,
    read_be64,
    read_le16,
    read_le32,
    read_le64,
    read_u8,
)


def _read_all(data, offset):
    return (
        read_u8(data, offset),
        read_be16(data, offset),
        read_be32(data, offset),
        read_be64(data, offset),
        read_le16(data, offset),
        read_le32(data, offset),
        read_le64(data, offset),
    )


def _call_hash_pair(first, second):
    return hash_pair(first, second)


_compiled_read_all, _compiled_hash_pair = entry_kernel(_read_all), entry_kernel(_call_hash_pair)
INT64_VALUES = st.integers(-(2**63), 2**63 - 1)


@given(st.binary(max_size=12), st.integers(-9, 13) | INT64_VALUES)
def test_compiled_readers_agree_with_python(content, offset):
    data = np.frombuffer(content, np.uint8).copy()
    assert _compiled_read_all(data, offset) == _read_all(data, offset)


def test_readers_return_absent_outside_their_slice():
    inner = np.arange(1, 41, dtype=np.uint8)[16:19]
    assert _compiled_read_all(inner, 1) == (18, 0x1213, ABSENT, ABSENT, 0x1312, ABSENT, ABSENT)
    assert set(_compiled_read_all(inner, -1) + _compiled_read_all(inner, 3)) == {ABSENT}


@given(INT64_VALUES, INT64_VALUES)
def test_the_compiled_hash_agrees_with_python(first, second):
    assert _compiled_hash_pair(first, second) == hash_pair(first, second)


def test_the_hash_is_fixed_because_baselines_store_its_values():
    assert hash_pair(1, 2) == -4800724061750629876
