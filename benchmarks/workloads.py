"""Benchmark captures. Each builder writes its capture once to the work directory, and returns the path."""

import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from functools import wraps
from pathlib import Path

import numpy as np
from isal import igzip

from benchmarks.harness import DATA_DIRECTORY, WORK_DIRECTORY
from vedette.capture.files import read_files
from vedette.capture.link import EN10MB, IEEE802_11, RADIOTAP
from vedette.capture.packet import NS_PER_SECOND
from vedette.support.files import open_atomic
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    SYN,
    Host,
    TcpConnection,
    TimedFrame,
    add_timestamps,
    build_tcp,
    encode_pcap,
    encode_pcapng,
)

START = 1_600_000_000
MODBUS = [DATA_DIRECTORY / "captures" / "modbus-long.pcapng.gz"]


def _cache_on_disk(suffix: str) -> Callable[[Callable[[int], Iterable[bytes]]], Callable[[int], Path]]:
    def decorate_builder(build: Callable[[int], Iterable[bytes]]) -> Callable[[int], Path]:
        @wraps(build)
        def get_path(packets: int) -> Path:
            path = WORK_DIRECTORY / "workloads" / f"{build.__name__}-{packets}{suffix}"
            if not path.exists():
                with open_atomic(path) as temporary_path, temporary_path.open("wb") as file:
                    file.writelines(build(packets))
            return path

        return get_path

    return decorate_builder


def _concatenate_captures(captures: Iterable[Path], links: tuple[int, ...] = (EN10MB,)) -> list[TimedFrame]:
    """Return the frames of `captures`, each shifted to start one second after the previous one ends."""
    packets: list[TimedFrame] = []
    for capture in captures:
        frames = [
            (time / NS_PER_SECOND, data[offset : offset + captured].tobytes())
            for data, rows, _ in read_files([capture])
            for time, offset, captured, link in rows[["time_ns", "offset", "captured_size", "link_type"]].tolist()
            if link in links
        ]
        shift = (packets[-1][0] + 1 if packets else START) - (frames[0][0] if frames else 0)
        packets += [(time + shift, frame) for time, frame in frames]
    return packets


def _repeat_packets(
    packets: list[TimedFrame], count: int, link: int = EN10MB, *, as_pcapng: bool = False
) -> Iterator[bytes]:
    """Yield the bytes of a capture of `count` packets that repeats `packets` with shifted timestamps."""
    packets = packets[:count]
    write = encode_pcapng if as_pcapng else encode_pcap
    header = write([], link)
    body = np.frombuffer(write(packets, link), np.uint8)[len(header) :].copy()
    sizes = np.array([32 + len(frame) + -len(frame) % 4 if as_pcapng else 16 + len(frame) for _, frame in packets])
    ends, ticks = np.cumsum(sizes), np.array([round(time * 1e6) for time, _ in packets])
    stamps = (ends - sizes + (12 if as_pcapng else 0))[:, None] + np.arange(8)
    period = (int(np.ptp(ticks)) // 10**6 + 2) * 10**6
    yield header
    for repetition, done in enumerate(range(0, count, len(packets))):
        halves = np.divmod(ticks + repetition * period, 2**32 if as_pcapng else 10**6)
        body[stamps] = np.stack(halves, axis=1).astype("<u4").view(np.uint8)
        yield body[: ends[min(count - done, len(packets)) - 1]].tobytes()


def _read_all_real_packets() -> list[TimedFrame]:
    return _concatenate_captures(
        sorted([*DATA_DIRECTORY.glob("captures/**/*.gz"), *DATA_DIRECTORY.glob("scenarios/*/watch.pcap.gz")])
    )


@_cache_on_disk(".pcap")
def build_mixed(packets: int) -> Iterable[bytes]:
    """Every real Ethernet capture in the data directory's captures and scenarios."""
    return _repeat_packets(_read_all_real_packets(), packets)


@_cache_on_disk(".pcapng")
def build_mixed_pcapng(packets: int) -> Iterable[bytes]:
    return _repeat_packets(_read_all_real_packets(), packets, as_pcapng=True)


@_cache_on_disk(".pcap.gz")
def build_mixed_gzip(packets: int) -> Iterable[bytes]:
    return map(igzip.compress, _repeat_packets(_read_all_real_packets(), packets))


@_cache_on_disk(".pcap.zst")
def build_mixed_zstd(packets: int) -> Iterable[bytes]:
    return map(zstd.compress, _repeat_packets(_read_all_real_packets(), packets))


@_cache_on_disk(".pcap")
def build_modbus(packets: int) -> Iterable[bytes]:
    """Real Modbus polling, with a new connection for each poll."""
    return _repeat_packets(_concatenate_captures(MODBUS), packets)


@_cache_on_disk(".pcap")
def build_wifi(packets: int) -> Iterable[bytes]:
    """Real 802.11 frames, with radiotap headers."""
    frames = _concatenate_captures([DATA_DIRECTORY / "formats" / "ws-wpa-Induction.pcap.gz"], (IEEE802_11, RADIOTAP))
    return _repeat_packets(frames, packets, RADIOTAP)


@_cache_on_disk(".pcap")
def build_ipv6(packets: int) -> Iterable[bytes]:
    """Synthetic MQTT sessions of 5,000 IPv6 sensors."""
    broker, frames = Host("2001:db8::1"), []
    for number in range(5000):
        connection = TcpConnection(Host(f"2001:db8:1::{number + 1:x}"), broker, 40000 + number, 1883)
        frames += [
            *connection.open(),
            connection.send_request(messages.build_mqtt_connect(f"s{number}")),
            connection.send_reply(messages.build_mqtt_connack()),
        ]
        for reading in range(number % 7):
            frames += [
                connection.send_request(messages.build_mqtt_publish(f"plant/{number}", b"%d" % reading)),
                connection.send_reply(),
            ]
        frames += connection.close()
    return _repeat_packets(add_timestamps(frames, START), packets)


@_cache_on_disk(".pcap")
def build_flood(packets: int) -> Iterable[bytes]:
    """Synthetic one-packet flows: 100,000 SYNs a second to one host, each from another address."""
    record = np.frombuffer(
        encode_pcap([(START, build_tcp(Host("11.0.0.1"), Host("192.168.1.102"), 1, 80, SYN))])[24:], np.uint8
    )
    source, source_port = 16 + 14 + 12, 16 + 14 + 20
    yield encode_pcap([])
    for first in range(0, packets, 100_000):
        numbers = np.arange(first, min(first + 100_000, packets), dtype=np.uint32)
        rows = np.tile(record, (len(numbers), 1))
        times = np.stack([START + numbers // 100_000, numbers % 100_000 * 10], axis=1)
        rows[:, :8] = times.astype("<u4").view(np.uint8)
        addresses = (11 << 24) + numbers * np.uint32(2654435761) % (1 << 30)  # An odd multiplier gives distinct values.
        rows[:, source : source + 4] = addresses[:, None].astype(">u4").view(np.uint8)
        rows[:, source_port : source_port + 2] = (1024 + numbers[:, None] * 7 % 64000).astype(">u2").view(np.uint8)
        yield rows.tobytes()


def build_rotated(files: int, packets_each: int = 200) -> Path:
    """Return a directory of `files` consecutive captures."""
    directory = WORK_DIRECTORY / "workloads" / f"rotated-{files}"
    if not directory.exists():
        content, offset = build_modbus(files * packets_each).read_bytes(), 24
        temporary_path = directory.with_suffix(".part")
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.mkdir()
        for number in range(files):
            start = offset
            for _ in range(packets_each):
                offset += 16 + struct.unpack_from("<I", content, offset + 8)[0]
            (temporary_path / f"capture.pcap{number}").write_bytes(content[:24] + content[start:offset])
        temporary_path.rename(directory)
    return directory
