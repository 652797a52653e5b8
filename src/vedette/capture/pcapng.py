"""The pcapng format: blocks, grouped in sections that each have a byte order and a list of interfaces."""

import struct

import numpy as np

from vedette.capture.packet import MAX_FRAME_BYTES, NS_PER_SECOND, CorruptCaptureError, create_struct_dtype
from vedette.capture.pcap import read_u32
from vedette.kernels.primitives import Bytes, StructRow, entry_kernel, inline_kernel, read_be16, read_le16

MAGIC = b"\n\r\r\n"
MAX_BLOCK_BYTES = 16 << 20
MAX_INTERFACES = 1 << 12
"""The limit per section."""

_SECTION, _INTERFACE, _OBSOLETE_PACKET, _SIMPLE_PACKET, _ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_TSRESOL, _TSOFFSET = 9, 14
_MAX_TIME_S = 1 << 32  # Later times are clamped to this, so that no sum of times overflows.

INTERFACE = create_struct_dtype(ticks_per_second="i8", offset_s="i8", snap_length="i8", link_type="u2")


@inline_kernel
def _convert_timestamp(ticks: int, interface: StructRow) -> int:
    """Convert a timestamp of `ticks` on `interface` to Unix time in nanoseconds."""
    rate = interface.ticks_per_second
    if rate == 1_000_000:  # The common case. Division by a constant is faster.
        seconds, nanoseconds = ticks // 1_000_000, ticks % 1_000_000 * 1000
    else:
        seconds, nanoseconds = ticks // rate, int(ticks % rate * (NS_PER_SECOND / rate))
    return max(min(min(seconds, _MAX_TIME_S) + interface.offset_s, _MAX_TIME_S), 0) * NS_PER_SECOND + nanoseconds


@entry_kernel
def _index_packet_blocks(
    data: Bytes,
    offset: int,
    rows: np.ndarray,
    frame_count: int,
    is_big_endian: bool,
    interfaces: np.ndarray,
    time_ns: int,
) -> tuple[int, int, int]:
    """Append the packets from `offset` on to `rows`, and return the new `offset`, `frame_count` and `time_ns`.

    Stop at a block that is incomplete or corrupt, or that declares a section or an interface.
    """
    while offset + 12 <= len(data):
        block_type, size = read_u32(data, offset, is_big_endian), read_u32(data, offset + 4, is_big_endian)
        if block_type in (_SECTION, _INTERFACE) or size < 12 or size & 3 or offset + size > len(data):
            break
        if block_type in (_ENHANCED_PACKET, _SIMPLE_PACKET, _OBSOLETE_PACKET):
            interface_id, start = 0, 12 if block_type == _SIMPLE_PACKET else 28
            if block_type == _ENHANCED_PACKET:
                interface_id = read_u32(data, offset + 8, is_big_endian)
            elif block_type == _OBSOLETE_PACKET:
                interface_id = read_be16(data, offset + 8) if is_big_endian else read_le16(data, offset + 8)
            if size < start + 4 or interface_id >= len(interfaces):
                break
            interface, length = interfaces[interface_id], read_u32(data, offset + start - 4, is_big_endian)
            if block_type == _SIMPLE_PACKET:  # It has no timestamp, so it gets that of the previous packet.
                captured_size = min(length, interface.snap_length, size - start - 4)
            else:
                captured_size = read_u32(data, offset + 20, is_big_endian)
                high = read_u32(data, offset + 12, is_big_endian) & 0x7FFFFFFF
                low = read_u32(data, offset + 16, is_big_endian)
                time_ns = _convert_timestamp(high << 32 | low, interface)
            if captured_size > min(size - start - 4, MAX_FRAME_BYTES):
                break
            row = rows[frame_count]
            row.time_ns, row.offset, row.captured_size = time_ns, offset + start, captured_size
            row.link_type, row.vlan = interface.link_type, 0
            row.missing_size = min(max(length - captured_size, 0), MAX_FRAME_BYTES)
            frame_count += 1
        offset += size
    return offset, frame_count, time_ns


def _parse_interface(block: bytes, byte_order: str) -> tuple[int, int, int, int]:
    """Return the `INTERFACE` fields of an Interface Description Block."""
    link_type, _, snap_length = struct.unpack_from(f"{byte_order}HHI", block, 8)
    ticks_per_second, offset_s, offset = 1_000_000, 0, 16
    while offset + 8 <= len(block):
        code, size = struct.unpack_from(f"{byte_order}HH", block, offset)
        value = block[offset + 4 : offset + 4 + size]
        if code == _TSRESOL and len(value) == 1:
            ticks_per_second = min((2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F), 1 << 62)
        elif code == _TSOFFSET and len(value) == 8:
            offset_s = max(min(struct.unpack(f"{byte_order}q", value)[0], _MAX_TIME_S), -_MAX_TIME_S)
        offset += 4 + (size + 3 & ~3)
    return ticks_per_second, offset_s, snap_length or MAX_FRAME_BYTES, link_type


class PcapngIndexer:
    """Locates the frames in successive blocks of one pcapng stream."""

    def __init__(self) -> None:
        self.link_types: set[int] = set()
        self.frame_count = 0
        self._byte_order = "<"
        self._interfaces = np.empty(MAX_INTERFACES, INTERFACE)
        self._interface_count = 0
        self._last_time = 0

    def index_block(self, data: Bytes, rows: np.ndarray) -> int:
        """Write the complete frames in `data` to `rows`, set `frame_count`, and return the number of bytes consumed."""
        offset = self.frame_count = 0
        while True:
            section = self._byte_order == ">", self._interfaces[: self._interface_count]
            offset, self.frame_count, self._last_time = _index_packet_blocks(
                data, offset, rows, self.frame_count, *section, self._last_time
            )
            header = data[offset : offset + 12].tobytes()
            if len(header) < 12:
                return offset
            if header.startswith(MAGIC):
                if header[8:] not in _BYTE_ORDERS:
                    raise CorruptCaptureError("a section has no byte order")
                self._byte_order, self._interface_count = _BYTE_ORDERS[header[8:]], 0
            block_type, size = struct.unpack_from(f"{self._byte_order}II", header)
            if size % 4 or not (20 if block_type == _INTERFACE else 12) <= size <= MAX_BLOCK_BYTES:
                raise CorruptCaptureError(
                    f"a block claims {size:,} bytes; expected a multiple of 4, up to {MAX_BLOCK_BYTES:,}"
                )
            if offset + size > len(data):
                return offset
            if block_type == _INTERFACE:
                self._add_interface(data[offset : offset + size].tobytes())
            elif block_type != _SECTION:
                raise CorruptCaptureError(
                    f"a packet has no interface, or is longer than its block or {MAX_FRAME_BYTES:,} bytes"
                )
            offset += size

    def _add_interface(self, block: bytes) -> None:
        if self._interface_count == MAX_INTERFACES:
            raise CorruptCaptureError(f"a section has more than {MAX_INTERFACES:,} interfaces")
        *_, link_type = self._interfaces[self._interface_count] = _parse_interface(block, self._byte_order)
        self.link_types.add(link_type)
        self._interface_count += 1
