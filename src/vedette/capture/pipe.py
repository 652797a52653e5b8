"""Reading a capture from a pipe while it is being written, as by `tcpdump -U -w -`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vedette.capture.decompression import BLOCK_BYTES, read_blocks
from vedette.capture.packet import NS_PER_SECOND, FrameBatch, create_idle_batch
from vedette.capture.reader import read_frames
from vedette.support.errors import UserError
from vedette.support.prefetch import prefetch_items

_POLL_TIMEOUT_S = 0.25
_MAX_DELIVERY_DELAY_S = 1.0  # A shorter pause may be the pipe's latency, and must not change a record.


def _read_batches(path: str) -> Iterator[FrameBatch]:
    is_stdin = path == "-"
    # Unbuffered, so that a read returns what has arrived, and holds no lock that would block interpreter exit.
    with open(sys.stdin.fileno() if is_stdin else Path(path), "rb", buffering=0, closefd=not is_stdin) as stream:
        with suppress(ImportError, OSError):  # A larger pipe buffer saves many small reads. Only Linux can resize it.
            from fcntl import F_SETPIPE_SZ, fcntl

            fcntl(stream, F_SETPIPE_SZ, BLOCK_BYTES)
        yield from read_frames("Standard input" if is_stdin else path, read_blocks(stream))


def read_pipe(path: str | Path) -> Iterator[FrameBatch]:
    """Yield frames from `path` as they arrive. While idle, yield empty batches that advance the capture's clock."""
    if str(path) == "-" and sys.stdin.isatty():
        raise UserError("Standard input is a terminal. Pipe a capture into it, as in: tcpdump -U -w - | vedette ...")
    last_time, idle_s = 0, 0.0
    for frames in prefetch_items(_read_batches(str(path)), timeout_s=_POLL_TIMEOUT_S):
        if frames:
            last_time, idle_s = int(frames.rows["time_ns"][-1]), 0.0
            yield frames
        else:
            idle_s += _POLL_TIMEOUT_S
            is_idle = last_time and idle_s > _MAX_DELIVERY_DELAY_S
            yield create_idle_batch(last_time + int((idle_s - _MAX_DELIVERY_DELAY_S) * NS_PER_SECOND) if is_idle else 0)
