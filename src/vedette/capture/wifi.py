"""IEEE 802.11 frames, and the radiotap header that precedes them in monitor mode."""

from vedette.capture.packet import CORRUPT_WIFI_FRAME, LLC, WIFI_CONTROL, WIFI_DATA, WIFI_MANAGEMENT
from vedette.kernels.primitives import Bytes, StructRow, inline_kernel, read_le16, read_le32, read_mac, read_u8

_HAS_TSFT, _HAS_FLAGS, _MORE_PRESENT = 1, 2, 1 << 31
_ENDS_IN_FCS, _PADDED, _BAD_FCS = 0x10, 0x20, 0x40

_MANAGEMENT, _CONTROL, _DATA = range(3)
_CTS, _ACK = 12, 13
_NO_DATA, _QOS = 0x04, 0x08  # Bits of a data frame's subtype.
_TO_DS, _FROM_DS, _PROTECTED, _ORDER = 0x01, 0x02, 0x40, 0x80
_AMSDU_PRESENT = 0x80


@inline_kernel
def read_radiotap_flags(frame: Bytes) -> int:
    """Return the Flags field of the radiotap header at the start of `frame`, or 0 if it has none."""
    header = frame[: max(read_le16(frame, 2), 0)]
    present, offset = read_le32(header, 4), 8
    while offset < len(header) and read_le32(header, offset - 4) & _MORE_PRESENT:
        offset += 4
    if present & _HAS_TSFT:
        offset = (offset + 7 & ~7) + 8
    return max(read_u8(header, offset), 0) if present & _HAS_FLAGS else 0


@inline_kernel
def parse_frame_header(frame: Bytes, offset: int, radio_flags: int, packet: StructRow) -> tuple[int, int]:
    """Parse the 802.11 header at `offset`, and return the EtherType and offset of the payload.

    For a frame without readable data, return a `WIFI_` pseudo-type and `offset` itself.
    """
    control, flags = read_u8(frame, offset), read_u8(frame, offset + 1)
    version, frame_type, subtype = control & 3, control >> 2 & 3, control >> 4
    has_one_address = frame_type == _CONTROL and subtype in (_CTS, _ACK)
    header_size = 10 if has_one_address else 16 if frame_type == _CONTROL else 24
    if version or frame_type > _DATA or radio_flags & _BAD_FCS or offset + header_size > len(frame):
        packet.skip_reason = CORRUPT_WIFI_FRAME
        return 0, 0
    if radio_flags & _ENDS_IN_FCS:
        packet.wire_size -= 4
    packet.dst_mac, packet.src_mac = read_mac(frame, offset + 4), 0 if has_one_address else read_mac(frame, offset + 10)
    if frame_type != _DATA:
        return WIFI_MANAGEMENT if frame_type == _MANAGEMENT else WIFI_CONTROL, offset

    # Use the original source and final destination, not the transmitter and receiver.
    if flags & _TO_DS:
        packet.dst_mac = read_mac(frame, offset + 16)
    if flags & _FROM_DS:
        packet.src_mac = read_mac(frame, offset + (24 if flags & _TO_DS else 16))
        header_size += 6 if flags & _TO_DS else 0
    if flags & _PROTECTED or subtype & _NO_DATA:
        return WIFI_DATA, offset
    is_amsdu = subtype & _QOS != 0 and read_u8(frame, offset + header_size) & _AMSDU_PRESENT != 0
    if subtype & _QOS:
        header_size += 6 if flags & _ORDER else 2
    if radio_flags & _PADDED:
        header_size = header_size + 3 & ~3
    if is_amsdu:  # The first subframe represents the whole frame.
        packet.dst_mac = read_mac(frame, offset + header_size)
        packet.src_mac = read_mac(frame, offset + header_size + 6)
        header_size += 14
    return LLC, offset + header_size
