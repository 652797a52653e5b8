"""Reading of a log file as it grows, across rotation."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from vedette.tables.files import BLOCK_BYTES, MAX_LINE_BYTES

MAX_TRACKED_FILES = 4096
_FINGERPRINT_BYTES = 256
_DATA_LINE = re.compile(rb"^[^#\s].*", re.MULTILINE)
_DIRECTIVE_LINE = re.compile(rb"^#.*\n", re.MULTILINE)


class LogPositions:
    """The number of lines read from each log, keyed by a hash of its first data line, which survives rotation."""

    def __init__(self, line_counts: dict[str, int] | None = None) -> None:
        self.line_counts = line_counts or {}

    def create_filter(self) -> Callable[[bytes], bytes]:
        """Return a function that takes one file's blocks in order, and removes the data lines that were read before."""
        key, line_count = "", 0

        def skip_read_lines(block: bytes) -> bytes:
            nonlocal key, line_count
            if not key and (first := _DATA_LINE.search(block)):
                key = hashlib.sha256(first[0].strip()).hexdigest()[:32]
            first_index, line_count = line_count, line_count + block.count(b"\n") + (not block.endswith(b"\n"))
            if not key:
                return block
            read_count = self.line_counts.pop(key, 0)
            self.line_counts[key] = max(read_count, line_count)
            if len(self.line_counts) > MAX_TRACKED_FILES:
                del self.line_counts[next(iter(self.line_counts))]
            if read_count <= first_index:
                return block
            unread = b"" if read_count >= line_count else block.split(b"\n", read_count - first_index)[-1]
            # The parser still needs Zeek's header. An empty result would mean the end of the file.
            return b"".join(_DIRECTIVE_LINE.findall(block, 0, len(block) - len(unread))) + unread or b"\n"

        return skip_read_lines


def create_line_filter(positions: LogPositions | None) -> Callable[[bytes], bytes]:
    """Return the filter of `positions` for one file. Without `positions`, it passes every line."""
    return positions.create_filter() if positions else lambda block: block


class _FileTail:
    """An open file and its read position."""

    def __init__(self, path: Path, positions: LogPositions | None) -> None:
        self._positions, self._filter = positions, create_line_filter(positions)
        self._file: BinaryIO = path.open("rb", buffering=0)
        self._partial_line = b""
        self._fingerprint = b""

    def close(self) -> None:
        self._file.close()

    def read_lines(self) -> bytes:
        """Return the next block of complete lines, or `b""` if there is none."""
        # A truncated file may already have grown past its old size, so compare content and not sizes.
        self._file.seek(-len(self._fingerprint), os.SEEK_CUR)
        if self._file.read(len(self._fingerprint)) != self._fingerprint:
            self._file.seek(0)
            self._partial_line = self._fingerprint = b""
            self._filter = create_line_filter(self._positions)
        while chunk := self._file.read(BLOCK_BYTES):
            self._fingerprint = (self._fingerprint + chunk[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
            lines, newline, partial_line = (self._partial_line + chunk).rpartition(b"\n")
            self._partial_line = partial_line[:MAX_LINE_BYTES]  # The parser counts a truncated line as malformed.
            if newline:
                return self._filter(lines + newline)
        return b""

    def read_last_line(self) -> bytes:
        return self._partial_line and self._filter(self._partial_line + b"\n")

    def is_replaced(self, path: Path) -> bool:
        """Return whether `path` now names another file, to which the writer has started to write."""
        try:
            path_stat = path.stat()
        except FileNotFoundError:
            return False
        return path_stat.st_size > 0 and not os.path.samestat(path_stat, os.fstat(self._file.fileno()))


def tail_file(path: Path, positions: LogPositions | None = None) -> Iterator[bytes]:
    """Yield blocks of complete lines of `path` indefinitely, or `b""` if there are none. Never blocks.

    Rotation by renaming loses no line. After rotation by copying and truncating, reading restarts at offset 0. Lines
    that `positions` records as read are skipped, and it is advanced past each yielded block.
    """
    while True:
        try:
            tail = _FileTail(path, positions)
        except FileNotFoundError:
            yield b""
            continue
        with closing(tail):
            while not tail.is_replaced(path):
                yield tail.read_lines()
            yield from iter(tail.read_lines, b"")
            yield tail.read_last_line()
