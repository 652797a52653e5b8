"""Building blocks of kernels: decorators, bounds-checked integer readers and hash functions.

Every reader returns `ABSENT` for an offset outside its buffer, negative offsets included. So a decoder cannot read past
its slice, whatever a length field says. Every function here also runs as plain Python.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.config import DISABLE_JIT
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from vedette.kernels.jit import kernel

ABSENT = -1
"""The value of a field that is outside the buffer, or that a message does not have."""

Bytes = np.ndarray
"""A contiguous one-dimensional uint8 array."""
StructRow = Any
"""One element of a structured array, with its fields as attributes."""

# These kernels allocate nothing, so reference counting is disabled. It would cost more than the decoding.
entry_kernel = kernel(boundscheck=True, _nrt=False, no_cfunc_wrapper=True)
"""Decorator for a bounds-checked kernel that Python calls."""
inline_kernel = register_jitable(
    boundscheck=True, _nrt=False, forceinline=True, error_model="numpy", no_cfunc_wrapper=True
)
"""Decorator for a bounds-checked function that is inlined into each kernel that calls it."""
helper_kernel = register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)
"""Decorator for a function that kernels call, without bounds checks or forced inlining."""

to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Convert a narrow or unsigned field to int64. Numba would compute with a mix of int64 and uint64 in float64."""


def _register_lowering(function: Callable[[Any, int], int], generate_code: Callable[..., Any]) -> None:
    """Compile each call of `function`, which has two arguments and returns int64, as the IR from `generate_code`."""
    type_callable(function)(lambda context: lambda first, second: types.int64)
    lower_builtin(function, types.Any, types.Any)(generate_code)


def _create_reader(size: int, byte_order: Literal["big", "little"]) -> Callable[[Bytes, int], int]:
    """Return `read(data, offset)` for an integer of `size` bytes. It is unsigned, unless `size` is 8."""

    def read_integer(data: Bytes, offset: int) -> int:
        if not 0 <= offset <= len(data) - size:
            return ABSENT
        return int.from_bytes(data[offset : offset + size].tobytes(), byte_order, signed=size == 8)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = context.cast(builder, arguments[1], signature.args[1], types.int64)
        max_offset = builder.sub(builder.extract_value(data.shape, 0), offset.type(size))
        is_in_bounds = builder.and_(
            builder.icmp_signed(">=", offset, offset.type(0)), builder.icmp_signed("<=", offset, max_offset)
        )
        result = cgutils.alloca_once_value(builder, offset.type(ABSENT))
        with builder.if_then(is_in_bounds, likely=True):
            pointer = builder.bitcast(builder.gep(data.data, [offset]), ir.IntType(8 * size).as_pointer())
            value = builder.load(pointer, align=1)
            value = builder.bswap(value) if size > 1 and byte_order != sys.byteorder else value
            builder.store(builder.zext(value, offset.type), result)
        return builder.load(result)

    _register_lowering(read_integer, generate_code)
    return read_integer


read_u8 = _create_reader(1, "big")
read_be16, read_be32, read_be64 = (_create_reader(size, "big") for size in (2, 4, 8))
read_le16, read_le32, read_le64 = (_create_reader(size, "little") for size in (2, 4, 8))


@inline_kernel
def read_mac(data: Bytes, offset: int) -> int:
    """Return the 48-bit MAC address at `offset` in `data`, or a negative number if it is out of bounds."""
    return read_be16(data, offset) << 32 | read_be32(data, offset + 2)


_FIRST_HASH_CONSTANT, _SECOND_HASH_CONSTANT, _UINT64_MASK = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, (1 << 64) - 1


def hash_pair(first: int, second: int) -> int:
    """Hash two 64-bit integers into one, by XOR of the halves of a 128-bit product. Baselines store the result.

    To hash more values, nest calls as a tree: the CPU evaluates it faster than a chain.
    """
    product = (int(first) & _UINT64_MASK ^ _FIRST_HASH_CONSTANT) * (int(second) & _UINT64_MASK ^ _SECOND_HASH_CONSTANT)
    return int.from_bytes((product >> 64 ^ product & _UINT64_MASK).to_bytes(8), signed=True)


def _generate_hash_pair(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    int64, int128 = ir.IntType(64), ir.IntType(128)
    first, second = (
        context.cast(builder, *argument, types.int64) for argument in zip(arguments, signature.args, strict=True)
    )
    first, second = builder.xor(first, int64(_FIRST_HASH_CONSTANT)), builder.xor(second, int64(_SECOND_HASH_CONSTANT))
    product = builder.mul(builder.zext(first, int128), builder.zext(second, int128))
    return builder.xor(builder.trunc(builder.lshr(product, int128(64)), int64), builder.trunc(product, int64))


_register_lowering(hash_pair, _generate_hash_pair)


@inline_kernel
def hash_bytes(state: int, data: Bytes) -> int:
    """Return the hash of all of `data`, seeded with `state`."""
    aligned_size = len(data) & ~7
    for offset in range(0, aligned_size, 8):
        state = hash_pair(state, read_le64(data, offset))
    tail = len(data)
    for offset in range(aligned_size, len(data)):
        tail = tail << 8 & 0x7FFFFFFFFFFFFFFF | read_u8(data, offset)
    return hash_pair(state, tail)


def create_dispatcher(functions: Sequence[Callable[[Bytes, StructRow], int]]) -> Callable[[int, Bytes, StructRow], int]:
    """Return `call(index, data, row)`, with which a kernel calls `functions[index](data, row)`.

    Numba can index a tuple of functions itself, but cannot cache a kernel that does.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = cgutils.alloca_once_value(builder, arguments[0].type(0))
        for index, function in enumerate(functions):
            callee = context.typing_context.resolve_value_type(function)
            call_signature = callee.get_call_type(context.typing_context, signature.args[1:], {})
            with builder.if_then(builder.icmp_signed("==", arguments[0], arguments[0].type(index))):
                value = context.get_function(callee, call_signature)(builder, arguments[1:])
                builder.store(context.cast(builder, value, call_signature.return_type, types.int64), result)
        return builder.load(result)

    if DISABLE_JIT:
        return lambda index, data, row: functions[index](data, row)
    return intrinsic(lambda typing, index, data, row: (types.int64(types.int64, data, row), generate_code))
