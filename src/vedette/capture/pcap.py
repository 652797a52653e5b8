"""The pcap format: a file header, then a record header before each frame."""

import struct

import numpy as np

from vedette.capture.packet import MAX_FRAME_BYTES, NS_PER_SECOND, CorruptCaptureError
from vedette.kernels.primitives import Bytes, entry_kernel, inline_kernel, read_be32, read_le32, read_le64

_FILE_HEADER_BYTES = 24
# By magic number: nanoseconds per tick, and the record header's size. The last is from a patched tcpdump.
_VARIANTS = {0xA1B2C3D4: (1000, 16), 0xA1B23C4D: (1, 16), 0xA1B2CD34: (1000, 24)}
MAGICS = {
    struct.pack(f"{byte_order}I", magic): (byte_order, *rest)
    for magic, rest in _VARIANTS.items()
    for byte_order in "<>"
}
# A timestamp could equal a magic number, so a file header is identified with the version, 2.4.
_FILE_SIGNATURES = {magic + struct.pack(f"{byte_order}HH", 2, 4) for magic, (byte_order, *_) in MAGICS.items()}
_FILE_SIGNATURE_WORDS = tuple(sorted(int.from_bytes(start, "little", signed=True) for start in _FILE_SIGNATURES))


@inline_kernel
def read_u32(data: Bytes, offset: int, is_big_endian: bool) -> int:
    return read_be32(data, offset) if is_big_endian else read_le32(data, offset)


@entry_kernel
def _index_records(
    data: Bytes,
    offset: int,
    rows: np.ndarray,
    frame_count: int,
    is_big_endian: bool,
    tick_ns: int,
    header_size: int,
    link_type: int,
) -> tuple[int, int, int]:
    """Append the complete records from `offset` on to `rows`, of which `frame_count` are filled.

    Return the offset at which indexing stopped, the new `frame_count`, and the length of the frame at that offset if it
    exceeds `MAX_FRAME_BYTES`, or else 0.
    """
    while offset + header_size <= len(data):
        captured_size = read_u32(data, offset + 8, is_big_endian)
        if captured_size > MAX_FRAME_BYTES:
            return offset, frame_count, captured_size
        # Stop at an incomplete record, or at another file header, as after `cat a.pcap b.pcap`.
        if offset + header_size + captured_size > len(data) or read_le64(data, offset) in _FILE_SIGNATURE_WORDS:
            break
        row = rows[frame_count]
        row.time_ns = (
            read_u32(data, offset, is_big_endian) * NS_PER_SECOND + read_u32(data, offset + 4, is_big_endian) * tick_ns
        )
        row.offset, row.captured_size, row.link_type, row.vlan = offset + header_size, captured_size, link_type, 0
        row.missing_size = min(max(read_u32(data, offset + 12, is_big_endian) - captured_size, 0), MAX_FRAME_BYTES)
        offset, frame_count = offset + header_size + captured_size, frame_count + 1
    return offset, frame_count, 0


class PcapIndexer:
    """Locates the frames in successive blocks of one pcap stream."""

    def __init__(self) -> None:
        self.link_types: set[int] = set()
        self.frame_count = 0
        self._layout = (False, 0, 0, 0)

    def index_block(self, data: Bytes, rows: np.ndarray) -> int:
        """Write the complete frames in `data` to `rows`, set `frame_count`, and return the number of bytes consumed."""
        offset = self.frame_count = 0
        while True:
            if not self.link_types or data[offset : offset + 8].tobytes() in _FILE_SIGNATURES:
                if offset + _FILE_HEADER_BYTES > len(data):
                    return offset
                byte_order, tick_ns, header_size = MAGICS[data[offset : offset + 4].tobytes()]
                link_type = read_u32(data, offset + 20, byte_order == ">") & 0xFFFF
                self.link_types.add(link_type)
                self._layout, offset = (byte_order == ">", tick_ns, header_size, link_type), offset + _FILE_HEADER_BYTES
            offset, self.frame_count, oversized_length = _index_records(
                data, offset, rows, self.frame_count, *self._layout
            )
            if data[offset : offset + 8].tobytes() in _FILE_SIGNATURES:
                continue
            if oversized_length:
                raise CorruptCaptureError(
                    f"a packet claims {oversized_length:,} bytes, and the limit is {MAX_FRAME_BYTES:,}"
                )
            return offset
