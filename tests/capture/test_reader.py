"""The pcap and pcapng formats: plain, compressed, truncated and corrupt."""

import gzip
import io
import struct
import tracemalloc
from compression import zstd

import pytest

from tests.metering import START_TIME, build_sample_frames
from vedette import UserError
from vedette.capture.decompression import BLOCK_BYTES, read_blocks
from vedette.capture.packet import NS_PER_SECOND
from vedette.capture.pcapng import MAX_INTERFACES
from vedette.capture.reader import read_frames
from vedette.synthetic.packets import add_timestamps, encode_pcap, encode_pcapng, encode_pcapng_block

PACKETS = add_timestamps(build_sample_frames(), gap=0.25)
FRAME = PACKETS[0][1]
SECTION = encode_pcapng([])[:28]


class ShortReadStream(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 3))


def read_timed_frames(content, stream=io.BytesIO):
    return [
        (time / NS_PER_SECOND, data[offset : offset + captured].tobytes())
        for data, rows, _ in read_frames("x.pcap", read_blocks(stream(content)))
        for time, offset, captured in rows[["time_ns", "offset", "captured_size"]].tolist()
    ]


def build_pcap_variant(magic, order, ticks, padding=0):
    header = struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, 65535, 1)
    records = (
        struct.pack(f"{order}4I{padding}x", int(time), int(time % 1 * ticks), len(frame), len(frame)) + frame
        for time, frame in PACKETS
    )
    return header + b"".join(records)


def build_interface_block(link=1, options=b""):
    return encode_pcapng_block(1, struct.pack("<HHI", link, 0, 0) + options)


def build_packet_block(number=0, ticks=0, captured=None):
    return encode_pcapng_block(
        6, struct.pack("<5I", number, *divmod(ticks, 2**32), captured or len(FRAME), len(FRAME)) + FRAME
    )


ENCODINGS = {
    "pcap": encode_pcap(PACKETS),
    "big-endian": build_pcap_variant(0xA1B2C3D4, ">", 10**6),
    "nanoseconds": build_pcap_variant(0xA1B23C4D, "<", 10**9),
    "patched": build_pcap_variant(0xA1B2CD34, "<", 10**6, 8),
    "pcapng": encode_pcapng(PACKETS),
    "two pcaps joined": encode_pcap(PACKETS[:5]) + encode_pcap([]) + encode_pcap(PACKETS[5:]),
    "two sections": encode_pcapng(PACKETS[:5]) + encode_pcapng_block(0xBAD, b"unknown") + encode_pcapng(PACKETS[5:]),
    "gzip": gzip.compress(encode_pcapng(PACKETS)),
    "gzip in members, padded": gzip.compress(encode_pcap(PACKETS)[:99])
    + gzip.compress(encode_pcap(PACKETS)[99:])
    + bytes(512),
    "zstd": zstd.compress(encode_pcap(PACKETS)),
    "zstd in frames": b"\x50\x2a\x4d\x18\1\0\0\0?"
    + b"".join(map(zstd.compress, (encode_pcap([]), encode_pcap(PACKETS)[24:]))),
}


@pytest.mark.parametrize("stream", [io.BytesIO, ShortReadStream])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_frames(encoding, stream, caplog):
    assert read_timed_frames(ENCODINGS[encoding], stream) == PACKETS
    assert not caplog.messages


@pytest.mark.parametrize(("resolution", "ticks"), [(9, 5 * 10**8), (3, 500), (0x80 + 10, 512)])
def test_an_interfaces_resolution_and_offset_give_the_time(resolution, ticks):
    options = struct.pack("<HHB3xHHq", 9, 1, resolution, 14, 8, int(START_TIME))
    assert read_timed_frames(SECTION + build_interface_block(options=options) + build_packet_block(ticks=ticks)) == [
        (START_TIME + 0.5, FRAME)
    ]


@pytest.mark.parametrize("encode", [encode_pcap, encode_pcapng])
def test_a_truncated_capture_gives_every_complete_packet_and_one_warning(encode, caplog):
    for removed_bytes in range(1, len(encode(PACKETS)) - len(encode(PACKETS[:-1]))):
        caplog.clear()
        assert read_timed_frames(encode(PACKETS)[:-removed_bytes]) == PACKETS[:-1]
        (warning,) = caplog.messages
        assert "x.pcap ends early" in warning


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_truncated_compressed_capture_gives_its_complete_packets_and_one_warning(compress, caplog):
    packets = add_timestamps([FRAME + b"%d" % number for number in range(20_000)], gap=0.25)
    compressed = compress(encode_pcap(packets))
    actual = read_timed_frames(compressed[: len(compressed) // 2])
    assert 7000 < len(actual) < len(packets)
    assert actual == packets[: len(actual)]
    assert len(caplog.messages) == 1


def test_corruption_after_valid_packets_keeps_them_and_logs_a_warning(caplog):
    assert (
        read_timed_frames(encode_pcap(PACKETS) + b"\xff" * 40)
        == read_timed_frames(encode_pcapng(PACKETS) + bytes(40))
        == PACKETS
    )
    assert ["13 whole packets" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"time,src,dst\n", "not a pcap or pcapng capture"),
        (gzip.compress(b"time,src,dst\n"), "not a pcap or pcapng capture"),
        (b"7z\xbc\xaf\x27\x1c" + bytes(40), "compressed with 7-Zip"),
        (b"\x1f\x8b" + b"\xff" * 40, "gzip cannot decompress"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 40, "zstd cannot decompress"),
        (encode_pcap([])[:10], "truncated in its header"),
        (encode_pcap([]) + struct.pack("<4I", 0, 0, 2**31, 2**31), "claims 2,147,483,648 bytes"),
        (SECTION + struct.pack("<III", 6, 2**30, 0), "claims 1,073,741,824 bytes"),
        (SECTION + build_packet_block(), "no interface"),
        (SECTION + build_interface_block() + build_packet_block(captured=9999), "longer than its block"),
        (SECTION + build_interface_block() * (MAX_INTERFACES + 1), "interfaces"),
        (encode_pcap(PACKETS, link=227), r"link type 227 \(SocketCAN\)"),
        (encode_pcap([], link=147), "link type 147"),
        (SECTION + build_interface_block() + build_interface_block(253) + build_packet_block(1), r"253 \(netlink\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_capture_is_rejected_with_the_reason(content, message):
    with pytest.raises(UserError, match=message):
        read_timed_frames(content)


def test_an_unsupported_interface_next_to_a_supported_one_logs_a_warning(caplog):
    assert (
        len(
            read_timed_frames(
                SECTION
                + build_interface_block()
                + build_interface_block(253)
                + build_packet_block(1)
                + build_packet_block(0)
            )
        )
        == 2
    )
    (warning,) = caplog.messages
    assert "253 (netlink)" in warning


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_highly_compressed_file_is_decompressed_in_bounded_memory(compress):
    compressed = compress(bytes(8 << 20)) * 40
    tracemalloc.start()
    sizes = [len(block) for block in read_blocks(io.BytesIO(compressed))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(sizes), max(sizes)) == (320 << 20, BLOCK_BYTES)
    assert peak < 100 << 20
