"""Reading the frames of one pcap or pcapng stream, and reporting its errors."""

from collections.abc import Iterator

import numpy as np

from vedette.capture import pcap, pcapng
from vedette.capture.decompression import UnsupportedArchiveError, peek_bytes
from vedette.capture.link import SUPPORTED_LINK_TYPES
from vedette.capture.packet import FRAME, CorruptCaptureError, FrameBatch, TruncatedCaptureError
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.support.plurals import format_count

_MIN_RECORD_BYTES = 16
_UNSUPPORTED_LINK_NAMES = {
    6: "Token Ring",
    10: "FDDI",
    119: "Prism 802.11",
    163: "AVS 802.11",
    187: "Bluetooth HCI",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    215: "IEEE 802.15.4",
    220: "USB",
    227: "SocketCAN",
    230: "IEEE 802.15.4",
    249: "USBPcap",
    251: "Bluetooth LE",
    252: "Wireshark upper PDU",
    253: "netlink",
    256: "Bluetooth LE",
    270: "LoRaTap",
    283: "IEEE 802.15.4",
}


def get_indexer_class(header: bytes) -> type[pcap.PcapIndexer | pcapng.PcapngIndexer] | None:
    """Return the indexer for a file whose first four bytes are `header`, or None if it is not a capture."""
    return pcap.PcapIndexer if header in pcap.MAGICS else pcapng.PcapngIndexer if header == pcapng.MAGIC else None


def _create_format_error(name: str, header: bytes) -> UserError:
    if not header:
        return UserError(f"{name} is empty. Expected a pcap or pcapng capture, as `tcpdump -w` writes.")
    return UserError(
        f"{name} is not a pcap or pcapng capture: it starts with {header!r}. Write one with `tcpdump -w`, "
        "or convert another format with `editcap -F pcapng`. Flow logs go to `train` and `watch` by their file names."
    )


def _format_link_types(link_types: set[int]) -> str:
    return format_list(
        f"{link_type} ({_UNSUPPORTED_LINK_NAMES[link_type]})" if link_type in _UNSUPPORTED_LINK_NAMES else link_type
        for link_type in sorted(link_types)
    )


def create_link_type_error(name: str, link_types: set[int]) -> UserError:
    return UserError(
        f"{name} has link type {_format_link_types(link_types)}, which Vedette does not decode. "
        "Capture on an Ethernet, 802.11, PPP, raw IP, loopback or Linux cooked interface."
    )


def index_frames(name: str, blocks: Iterator[bytes], link_types: set[int]) -> Iterator[FrameBatch]:
    """Yield the frames in `blocks`, and add the link types that the capture declares to `link_types`.

    Raise CorruptCaptureError at the first invalid record. `name` identifies the capture in error messages.
    """
    header, blocks = peek_bytes(blocks, 4)
    if (indexer_class := get_indexer_class(header)) is None:
        raise _create_format_error(name, header)
    indexer, remainder = indexer_class(), np.empty(0, np.uint8)
    for block in blocks:
        data = np.concatenate([remainder, np.frombuffer(block, np.uint8)])
        rows = np.empty(len(data) // _MIN_RECORD_BYTES, FRAME)
        try:
            remainder = data[indexer.index_block(data, rows) :]
        finally:  # The frames before a corrupt record are valid.
            link_types |= indexer.link_types
            if indexer.frame_count:
                yield FrameBatch(data, rows[: indexer.frame_count])
    if len(remainder):
        raise TruncatedCaptureError(
            "it is truncated inside a packet" if link_types else "it is truncated in its header"
        )


def read_frames(name: str, blocks: Iterator[bytes]) -> Iterator[FrameBatch]:
    """Yield every complete frame of the capture `name`. Corruption is a UserError before the first, else a warning."""
    name, frame_count, has_supported_frame = escape_unprintable(name), 0, False
    link_types: set[int] = set()
    try:
        for frames in index_frames(name, blocks, link_types):
            if not link_types & SUPPORTED_LINK_TYPES:
                raise create_link_type_error(name, link_types)
            has_supported_frame = (
                has_supported_frame
                or link_types <= SUPPORTED_LINK_TYPES
                or bool(np.isin(frames.rows["link_type"], list(SUPPORTED_LINK_TYPES)).any())
            )
            frame_count += len(frames.rows)
            yield frames
    except UnsupportedArchiveError as error:
        raise UserError(f"{name} {error}") from None
    except CorruptCaptureError as error:
        if not frame_count and not (link_types and isinstance(error, TruncatedCaptureError)):
            raise UserError(f"{name} cannot be read: {error}. Copy or capture it again.") from None
        log.warning(
            "Warning: %s ends early: %s. The %s read.",
            name,
            error,
            format_count(frame_count, "whole packet before that was", "whole packets before that were"),
        )
    if link_types - SUPPORTED_LINK_TYPES:
        if not has_supported_frame:
            raise create_link_type_error(name, link_types - SUPPORTED_LINK_TYPES)
        log.warning(
            "Warning: in %s, packets of link type %s were skipped.",
            name,
            _format_link_types(link_types - SUPPORTED_LINK_TYPES),
        )
