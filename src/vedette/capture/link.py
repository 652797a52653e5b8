"""Link-layer parsers. Each returns the EtherType of the next header and its offset."""

from vedette.capture import wifi
from vedette.capture.packet import (
    ETHERNET,
    IPV4,
    IPV6,
    LLC,
    MAX_HEADERS,
    TOO_MANY_HEADERS,
    TRUNCATED_LINK_HEADER,
    UNSUPPORTED_LINK_TYPE,
)
from vedette.kernels.primitives import (
    Bytes,
    StructRow,
    hash_pair,
    inline_kernel,
    read_be16,
    read_be32,
    read_be64,
    read_le16,
    read_mac,
    read_u8,
)

# The LINKTYPE_ numbers of capture files.
NULL, EN10MB, PPP_LINK, PPP_HDLC, RAW, C_HDLC, IEEE802_11, LOOP = 0, 1, 9, 50, 101, 104, 105, 108
LINUX_SLL, RADIOTAP, RAW_IPV4, RAW_IPV6, NFLOG, LINUX_SLL2 = 113, 127, 228, 229, 239, 276
_RAW_LINK_TYPES = (RAW, RAW_IPV4, RAW_IPV6, 12, 14)  # Old files use the writing system's DLT_RAW value.
SUPPORTED_LINK_TYPES = {
    NULL,
    EN10MB,
    PPP_LINK,
    PPP_HDLC,
    C_HDLC,
    IEEE802_11,
    LOOP,
    LINUX_SLL,
    RADIOTAP,
    NFLOG,
    LINUX_SLL2,
    *_RAW_LINK_TYPES,
}

PPP, MPLS, MPLS_MULTICAST, PPPOE_SESSION = 0x880B, 0x8847, 0x8848, 0x8864
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_VN_TAG, _HSR_TAG, _PBB_TAG = 0x8926, 0x892F, 0x88E7  # Each has four bytes after its EtherType.
_NFULA_PACKET_HDR, _NFULA_HWADDR, _NFULA_PAYLOAD = 1, 8, 9
_NFPROTO_IP_FAMILIES, _PACKET_OUTGOING = (2, 10), 4
_MIN_ETHER_TYPE = 0x0600  # Anything lower is the length of an 802.3 frame.


@inline_kernel
def infer_ip_ether_type(data: Bytes, offset: int) -> int:
    return IPV6 if read_u8(data, offset) >> 4 == 6 else IPV4


@inline_kernel
def _parse_nflog(frame: Bytes, packet: StructRow) -> tuple[int, int]:
    """Find the payload among the netlink attributes, whose lengths and types are in the writer's byte order."""
    is_big_endian = read_u8(frame, 7) & 0x3F != 0  # A type is below 256, apart from two flag bits.
    ether_type, offset = 0, 4
    while offset + 4 <= len(frame):
        size = read_be16(frame, offset) if is_big_endian else read_le16(frame, offset)
        attribute_type = read_u8(frame, offset + 3 if is_big_endian else offset + 2)
        if size < 4:
            break
        if attribute_type == _NFULA_PAYLOAD:
            is_ip = read_u8(frame, 0) in _NFPROTO_IP_FAMILIES
            return infer_ip_ether_type(frame, offset + 4) if is_ip else ether_type, offset + 4
        if attribute_type == _NFULA_PACKET_HDR:
            ether_type = read_be16(frame, offset + 4)
        elif attribute_type == _NFULA_HWADDR and read_be16(frame, offset + 4) == 6:
            packet.src_mac = read_mac(frame, offset + 8)
        offset += size + 3 & ~3
    packet.skip_reason = TRUNCATED_LINK_HEADER
    return 0, 0


@inline_kernel
def get_capture_point(frame: Bytes, link_type: int, vlan: int) -> int:
    """Return an ID of the interface and direction at which a Linux cooked `frame` was captured, or 0 for any other."""
    if link_type == LINUX_SLL2:
        return (read_be32(frame, 4) << 1 | (read_u8(frame, 10) == _PACKET_OUTGOING)) + 1
    if link_type == LINUX_SLL:  # It has no interface index, so use the packet type, device type, address and VLAN.
        return hash_pair(read_be64(frame, 0), read_be32(frame, 8) << 12 | vlan) | 1
    return 0


@inline_kernel
def parse_link_header(frame: Bytes, link_type: int, packet: StructRow) -> tuple[int, int]:
    """Parse the header with which a `frame` of `link_type` starts. Ethernet is left to `strip_tags`."""
    if link_type == EN10MB:
        return ETHERNET, 0
    if link_type in _RAW_LINK_TYPES:
        return infer_ip_ether_type(frame, 0), 0
    # The address family field varies by system, so use the IP version.
    if link_type in (NULL, LOOP):
        return infer_ip_ether_type(frame, 4), 4
    if link_type == LINUX_SLL:
        packet.src_mac = read_mac(frame, 6) if read_be16(frame, 4) == 6 else 0
        return read_be16(frame, 14), 16
    if link_type == LINUX_SLL2:
        packet.src_mac = read_mac(frame, 12) if read_u8(frame, 11) == 6 else 0
        return read_be16(frame, 0), 20
    if link_type in (IEEE802_11, RADIOTAP):
        start = read_le16(frame, 2) if link_type == RADIOTAP else 0
        return wifi.parse_frame_header(
            frame, start, wifi.read_radiotap_flags(frame) if link_type == RADIOTAP else 0, packet
        )
    if link_type == NFLOG:
        return _parse_nflog(frame, packet)
    if link_type == C_HDLC:
        return read_be16(frame, 2), 4
    if link_type in (PPP_LINK, PPP_HDLC):
        return PPP, 0
    packet.skip_reason = UNSUPPORTED_LINK_TYPE
    return 0, 0


@inline_kernel
def _parse_ppp(data: Bytes, offset: int) -> tuple[int, int]:
    if read_be16(data, offset) == 0xFF03:  # The optional address and control bytes.
        offset += 2
    size = 1 if read_u8(data, offset) & 1 else 2
    protocol = read_u8(data, offset) if size == 1 else read_be16(data, offset)
    return IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else PPP, offset + size


@inline_kernel
def _infer_mpls_payload(data: Bytes, offset: int) -> tuple[int, int]:
    """Infer the payload type at `offset` from its first four bits, since MPLS has no type field."""
    version = read_u8(data, offset) >> 4
    if version in (4, 6):
        return infer_ip_ether_type(data, offset), offset
    return ETHERNET, offset + 4 if version == 0 else offset  # A pseudowire, with or without a control word.


@inline_kernel
def strip_tags(data: Bytes, ether_type: int, offset: int, packet: StructRow) -> tuple[int, int]:
    """Skip the Ethernet header, tags, labels, PPPoE and SNAP at `offset`. Sets `packet`'s MAC addresses and VLAN."""
    for _ in range(MAX_HEADERS + 2):
        if offset > len(data):
            packet.skip_reason = TRUNCATED_LINK_HEADER
            return ether_type, offset
        if ether_type == IPV4:
            return ether_type, offset
        if ether_type == ETHERNET:
            packet.dst_mac, packet.src_mac = read_mac(data, offset), read_mac(data, offset + 6)
            ether_type, offset = read_be16(data, offset + 12), offset + 14
            ether_type = LLC if ether_type < _MIN_ETHER_TYPE else ether_type
        elif ether_type in _VLAN_TAGS:
            packet.vlan = read_be16(data, offset) & 0x0FFF
            ether_type, offset = read_be16(data, offset + 2), offset + 4
            ether_type = LLC if ether_type < _MIN_ETHER_TYPE else ether_type
        elif ether_type in (MPLS, MPLS_MULTICAST):
            ether_type, offset = (
                _infer_mpls_payload(data, offset + 4) if read_u8(data, offset + 2) & 1 else (ether_type, offset + 4)
            )
        elif ether_type in (_VN_TAG, _HSR_TAG):
            ether_type, offset = read_be16(data, offset + 4), offset + 6
            ether_type = LLC if ether_type < _MIN_ETHER_TYPE else ether_type
        elif ether_type == _PBB_TAG:
            ether_type, offset, packet.vlan = ETHERNET, offset + 4, 0  # The outer VLAN is the backbone's.
        elif ether_type == PPPOE_SESSION:
            ether_type, offset = PPP, offset + 6
        elif ether_type == PPP:
            return _parse_ppp(data, offset) if offset + 2 <= len(data) else (PPP, offset)
        elif (
            ether_type == LLC
            and read_be32(data, offset) == 0xAAAA0300
            and read_be16(data, offset + 4) in (0x0000, 0x00F8)
        ):
            ether_type, offset = read_be16(data, offset + 6), offset + 8
        else:
            return ether_type, offset
    packet.skip_reason = TOO_MANY_HEADERS
    return ether_type, offset
