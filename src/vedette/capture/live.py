"""Live capture on Linux: the kernel fills a shared ring buffer (TPACKET_V3), which is read one block at a time.

One socket serves all interfaces, and a socket filter selects them by index. So the kernel queues their frames in
arrival order, and the socket outlives any interface. It never sends. The struct layouts are those of linux/if_packet.h,
linux/filter.h and linux/if.h.
"""

import ctypes
import mmap
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vedette.capture import link
from vedette.capture.packet import FRAME, NS_PER_SECOND, FrameBatch, create_idle_batch
from vedette.kernels.primitives import Bytes, entry_kernel, read_be16, read_be32, read_le16, read_le32, read_u8
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log

BLOCK_BYTES, BLOCK_COUNT = 1 << 18, 1 << 8
"""The ring buffer has 64 MiB."""

_BLOCK_TIMEOUT_MS = 100  # The kernel delivers a partly filled block after this time.
_POLL_TIMEOUT_MS = 250
_MAX_DELIVERY_DELAY_NS = NS_PER_SECOND // 2  # A frame this recent may not have been delivered yet.
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 263, 1, 5, 6, 10
_TPACKET_V3, _PROMISCUOUS, _ALL_PROTOCOLS, _OUTGOING = 2, 1, 3, 4
_TP_STATUS_USER, _TP_STATUS_VLAN_VALID = 0x01, 0x10
_LINK_CHECK_INTERVAL_S = 0.25
_SO_ATTACH_FILTER, _SIOCGIFFLAGS, _IFF_UP, _IFF_RUNNING = 26, 0x8913, 0x01, 0x40
_BPF_LOAD_WORD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN, _SKF_AD_IFINDEX = 0x20, 0x15, 0x06, 0xFFFFF008

# Field offsets in the block header, the frame header and the sockaddr_ll that follows it.
_BLOCK_STATUS, _FRAME_COUNT, _FIRST_FRAME = 8, 12, 16
_NEXT, _SEC, _NSEC, _SNAPLEN, _LEN, _STATUS, _MAC, _NET, _VLAN_TCI = 0, 4, 8, 12, 16, 20, 24, 26, 32
_HARDWARE_TYPE, _PACKET_TYPE, _MIN_FRAME_BYTES = 56, 58, 64
_ETHER, _LOOPBACK, _IEEE80211, _RADIOTAP = 1, 772, 801, 803
_read_native16, _read_native32 = (read_le16, read_le32) if sys.byteorder == "little" else (read_be16, read_be32)


@entry_kernel
def _index_block(block: Bytes, rows: np.ndarray) -> int:
    """Fill `rows` with the frames in a ring buffer's `block`, and return their number."""
    offset, frame_count = _read_native32(block, _FIRST_FRAME), 0
    for _ in range(_read_native32(block, _FRAME_COUNT)):
        row = rows[frame_count]
        hardware_type = _read_native16(block, offset + _HARDWARE_TYPE)
        start = _read_native16(block, offset + _MAC)
        end = start + _read_native32(block, offset + _SNAPLEN)
        if hardware_type in (_ETHER, _LOOPBACK):
            row.link_type = link.EN10MB
        elif hardware_type in (_IEEE80211, _RADIOTAP):
            row.link_type = link.RADIOTAP if hardware_type == _RADIOTAP else link.IEEE802_11
        else:  # Any other device, such as a tunnel or a modem: start at the network header.
            row.link_type, start = link.RAW, min(_read_native16(block, offset + _NET), end)
        row.time_ns = _read_native32(block, offset + _SEC) * NS_PER_SECOND + _read_native32(block, offset + _NSEC)
        row.offset, row.captured_size = offset + start, end - start
        row.missing_size = _read_native32(block, offset + _LEN) - _read_native32(block, offset + _SNAPLEN)
        row.vlan = (
            _read_native32(block, offset + _VLAN_TCI) & 0x0FFF
            if _read_native32(block, offset + _STATUS) & _TP_STATUS_VLAN_VALID
            else 0
        )
        # Loopback delivers each frame twice, so the outgoing copy is dropped.
        frame_count += hardware_type != _LOOPBACK or read_u8(block, offset + _PACKET_TYPE) != _OUTGOING
        offset += _read_native32(block, offset + _NEXT)
    return frame_count


def compile_ring_kernel() -> None:
    """Load or compile `_index_block` before capture starts, so that no frame waits for it."""
    _index_block(np.zeros(_MIN_FRAME_BYTES, np.uint8), np.empty(0, FRAME))


def list_interfaces(names: str | Sequence[str]) -> list[str]:
    """Return one name or several as a list without duplicates."""
    if not (distinct := [names] if isinstance(names, str) else list(dict.fromkeys(names))):
        raise UserError("The list of interfaces is empty. Give at least one name, such as 'eth0'.")
    return distinct


def _open_packet_socket(names: Sequence[str]) -> socket.socket:
    name = names[0]
    if not hasattr(socket, "AF_PACKET"):
        raise UserError(f"Live capture needs Linux. Here, use: tcpdump -U -i {name} -w - | vedette watch - ...")
    existing = [existing_name for _, existing_name in socket.if_nameindex()]
    if unknown := [requested_name for requested_name in names if requested_name not in existing]:
        raise UserError(f"There is no interface named {unknown[0]!r}. This machine has: {format_list(existing, 20)}.")
    try:
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)  # It receives nothing until it is bound.
    except PermissionError:
        raise UserError(
            f"Capturing on {name} needs the CAP_NET_RAW capability. Run as root, give the service "
            f"AmbientCapabilities=CAP_NET_RAW, or use: sudo tcpdump -U -i {name} -w - | vedette watch - ..."
        ) from None


def _attach_interface_filter(packet_socket: socket.socket, indexes: Iterable[int]) -> None:
    """Replace the socket's filter with a classic BPF program that accepts the frames of these interfaces only."""
    program = [(_BPF_LOAD_WORD, 0, 0, _SKF_AD_IFINDEX)]
    for index in indexes:
        program += [(_BPF_JUMP_IF_EQUAL, 0, 1, index), (_BPF_RETURN, 0, 0, 0xFFFFFFFF)]
    program.append((_BPF_RETURN, 0, 0, 0))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    packet_socket.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
    )


def _read_link_flags(packet_socket: socket.socket, name: str) -> int:
    import fcntl  # Windows lacks it, and imports this module too.

    request = struct.pack("16s24x", os.fsencode(name))
    return struct.unpack_from("H", fcntl.ioctl(packet_socket, _SIOCGIFFLAGS, request), 16)[0]


class LiveCapture:
    """An iterable of the frames of the interfaces `names`, after `start`. Each batch is valid until the next one."""

    def __init__(self, names: str | Sequence[str]) -> None:
        self.names = list_interfaces(names)
        self.dropped_count = 0
        """Packets that the kernel dropped because the ring buffer was full."""
        self.link_faults: dict[str, str] = {}
        """A message for each interface that cannot receive. Replaced, never mutated, so any thread can read it."""
        self._socket = _open_packet_socket(self.names)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        request = struct.pack("7I", BLOCK_BYTES, BLOCK_COUNT, BLOCK_BYTES, BLOCK_COUNT, _BLOCK_TIMEOUT_MS, 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, request)
        self._ring = np.frombuffer(mmap.mmap(self._socket.fileno(), BLOCK_BYTES * BLOCK_COUNT), np.uint8).reshape(
            BLOCK_COUNT, -1
        )
        self._rows = np.empty(BLOCK_BYTES // _MIN_FRAME_BYTES, FRAME)
        self._indexes: dict[str, int] = {}
        self._link_check_due = 0.0
        compile_ring_kernel()

    def start(self) -> None:
        _attach_interface_filter(self._socket, ())
        # `socket.bind` takes an interface's name, and cannot express index 0, which means all of them.
        address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(_ALL_PROTOCOLS))
        if ctypes.CDLL(None, use_errno=True).bind(self._socket.fileno(), address, len(address)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._check_links()

    def __iter__(self) -> Iterator[FrameBatch]:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        statuses = self._ring.view(np.uint32)[:, _BLOCK_STATUS // 4]
        block_index = 0
        try:
            while True:
                if not statuses[block_index] & _TP_STATUS_USER:
                    poller.poll(_POLL_TIMEOUT_MS)
                now = time.time_ns() - _MAX_DELIVERY_DELAY_NS
                self._update_status()
                if not statuses[block_index] & _TP_STATUS_USER:
                    yield create_idle_batch(now)
                    continue
                yield FrameBatch(
                    self._ring[block_index], self._rows[: _index_block(self._ring[block_index], self._rows)]
                )
                statuses[block_index], block_index = 0, (block_index + 1) % BLOCK_COUNT
        finally:
            self._socket.close()
            del self._ring

    def _update_status(self) -> None:
        """Update `dropped_count` and, when a check is due, `link_faults`."""
        self.dropped_count += struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]
        if time.monotonic() >= self._link_check_due:
            self._check_links()

    def _check_links(self) -> None:
        """Resolve each name to its current interface index, and log each change of link state."""
        self._link_check_due = time.monotonic() + _LINK_CHECK_INTERVAL_S
        existing = {name: index for index, name in socket.if_nameindex()}
        indexes, faults = {}, {}
        for name in self.names:
            try:
                index, flags = existing[name], _read_link_flags(self._socket, name)
                if index != self._indexes.get(name):
                    # Mirrored frames have other destinations. Promiscuous mode ends when the socket closes.
                    membership = struct.pack("iHH8s", index, _PROMISCUOUS, 0, b"")
                    self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
            except KeyError, OSError:
                faults[name] = f"{name} is down (interface removed)."
                continue
            indexes[name] = index
            if not flags & _IFF_RUNNING:
                faults[name] = f"{name} is down ({'no carrier' if flags & _IFF_UP else 'disabled'})."
        if indexes != self._indexes:
            _attach_interface_filter(self._socket, indexes.values())
        for name in self.names:
            if name in faults and faults[name] != self.link_faults.get(name):
                log.warning("Warning: %s Capture resumes when it is up.", faults[name])
            elif name in self.link_faults and name not in faults:
                log.info("%s is up again.", name)
        self._indexes, self.link_faults = indexes, faults
