"""Opening input files: decompression, decoding to UTF-8, and detection of the format."""

import codecs
import io
import re
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Literal

from charset_normalizer import from_bytes

from vedette.capture.decompression import UnsupportedArchiveError, detect_compression, read_blocks
from vedette.capture.packet import CorruptCaptureError
from vedette.support.errors import UserError
from vedette.tables.workbook import convert_workbook_to_csv, is_workbook

MAX_LINE_BYTES = 4 << 20
BLOCK_BYTES = 8 << 20
HEAD_BYTES = 256 << 10
ZEEK_HEADER_PREFIXES = (b"#separator", b"#fields")

FileFormat = Literal["capture", "zeek", "json", "parquet", "delimited"]

_CAPTURE_MAGIC_NUMBERS = {
    bytes.fromhex(magic)[::order] for magic in ("a1b2c3d4", "a1b23c4d", "a1b2cd34", "0a0d0d0a") for order in (1, -1)
}
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


class _BlockReader(io.RawIOBase):
    """A readable stream over an iterator of byte blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        self._block = self._block or memoryview(next(self._blocks, b""))
        target = memoryview(buffer)
        size = min(len(target), len(self._block))
        target[:size], self._block = self._block[:size], self._block[size:]
        return size


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream of the content of `path`, decompressed if necessary. An xlsx workbook is converted to CSV."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Save the data to a file, and give that.")
    with path.open("rb") as stream:
        head = stream.read(4)
        stream.seek(0)
        if detect_compression(head) == "zip" and is_workbook(path):
            yield io.BytesIO(convert_workbook_to_csv(path))
            return
        try:
            yield io.BufferedReader(_BlockReader(read_blocks(stream))) if detect_compression(head) else stream
        except UnsupportedArchiveError as error:
            raise UserError(f"{path} {error}") from None
        except CorruptCaptureError as error:
            raise UserError(f"{path} cannot be decompressed: {error}. Copy or compress it again.") from error


def _transcode_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield `stream` as UTF-8. ASCII fits every encoding, so the sample for detection starts where ASCII ends."""
    blocks = iter(partial(stream.read, HEAD_BYTES), b"")
    for block in chain([next(blocks, b"").removeprefix(codecs.BOM_UTF8)], blocks):
        if not block.isascii():
            break
        yield block
    else:
        return
    block += stream.readline(MAX_LINE_BYTES)
    sample = block[: len(block) & ~1] if block.endswith(b"\n") else block  # End on a character boundary in UTF-16.
    # One empty chunk disables the scoring for prose, which would rank Windows-1252 above a table's valid UTF-8.
    encoding = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False)[
        0
    ].encoding
    blocks = chain([block], blocks)
    yield from blocks if encoding == "utf_8" else map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))


@contextmanager
def open_as_utf8(path: Path) -> Iterator[IO[bytes]]:
    """Yield the text file `path` as UTF-8 without a byte-order mark, with a line feed at the end of each line."""
    with open_decompressed(path) as stream:
        blocks = filter(None, _transcode_blocks(stream))
        head = next(blocks, b"")
        utf8_stream = io.BufferedReader(_BlockReader(chain([head], blocks)))
        if b"\r" not in head or head.count(b"\n") >= max(1, head.count(b"\r", 0, -1)):
            yield utf8_stream
        else:
            text = io.TextIOWrapper(utf8_stream, "utf-8", errors="replace")
            yield io.BufferedReader(_BlockReader(iter(lambda: text.read(HEAD_BYTES).encode(), b"")))


def read_bounded_line(stream: IO[bytes], path: Path) -> bytes:
    """Return the rest of the current line of `stream`. Raise UserError if it reaches `MAX_LINE_BYTES`."""
    line = stream.readline(MAX_LINE_BYTES)
    if len(line) == MAX_LINE_BYTES:
        raise UserError(
            f"{path} has a line of over {MAX_LINE_BYTES >> 20} MiB. Expected one row or record on each line."
        )
    return line


def read_line_blocks(path: Path) -> Iterator[bytes]:
    """Yield the text file `path` as UTF-8, in blocks of whole lines."""
    with open_as_utf8(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            yield block + read_bounded_line(stream, path)


def _read_magic_number(path: Path) -> bytes:
    with open_decompressed(path) as stream:
        return stream.read(4)


def _read_text_head(path: Path) -> bytes:
    with open_as_utf8(path) as stream:
        return stream.read(HEAD_BYTES).lstrip()


def detect_format(path: Path) -> FileFormat:
    """Return the format of `path` from its content. Raise UserError for an unsupported one."""
    magic = _read_magic_number(path)
    if magic in _CAPTURE_MAGIC_NUMBERS:
        return "capture"
    if magic == b"PAR1":
        return "parquet"
    head = _read_text_head(path)
    if head.startswith(ZEEK_HEADER_PREFIXES):
        return "zeek"
    if re.match(rb"((#|//|```).*+\s++)*+(\[\s*)?\{", head):
        return "json"
    if len(re.findall(rb"[\0-\x08\x0e-\x1a]", head[:4096])) > 0.03 * len(head[:4096]):
        raise UserError(
            f"{path} is not a capture (pcap, pcapng), a Zeek or Suricata log, or a table (CSV, Parquet, xlsx). "
            "If it is another spreadsheet, save it as CSV in UTF-8."
        )
    return "delimited"
