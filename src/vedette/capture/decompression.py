"""Reading a stream in blocks, with decompression in bounded memory. Only zip seeks, so the rest works on pipes too."""

import bz2
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from vedette.capture.packet import CorruptCaptureError, TruncatedCaptureError

BLOCK_BYTES = 1 << 20
FIRST_BLOCK_BYTES = 1 << 12
"""Enough to identify a file's format, and small enough to check thousands of files quickly."""

MAX_XZ_MEMORY_BYTES = 256 << 20
"""The memory limit of the xz decoder. The highest preset, `xz -9`, needs 65 MiB."""

_FORMATS_BY_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{bytes([first_byte]) + b"\x2a\x4d\x18": "zstd" for first_byte in range(0x50, 0x60)},  # A skippable frame.
    b"\xfd7zX": "xz",
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
    b"\x04\x22\x4d\x18": "lz4",
    b"PK\x03\x04": "zip",
    b"7z\xbc\xaf": "7-Zip",
    b"Rar!": "RAR",
    b"\x02\x21\x4c\x18": "legacy lz4",
}


class UnsupportedArchiveError(CorruptCaptureError):
    """An intact archive that cannot be read as one stream. The message continues a sentence after the file's name."""


def detect_compression(header: bytes) -> str | None:
    """Return the compression format of a file whose first four bytes are `header`, or None if it has none."""
    return _FORMATS_BY_MAGIC.get(header) or _FORMATS_BY_MAGIC.get(header[:2])


def peek_bytes(blocks: Iterator[bytes], count: int) -> tuple[bytes, Iterator[bytes]]:
    """Return up to `count` bytes from the start of `blocks`, and an iterator over the whole stream."""
    prefix = b""
    while len(prefix) < count and (block := next(blocks, b"")):
        prefix += block
    return prefix[:count], chain([prefix], blocks)


def _decompress_members(
    blocks: Iterator[bytes], format_name: str, create_decompressor: Callable[[], Any], error_class: type[Exception]
) -> Iterator[bytes]:
    """Yield the decompressed content of consecutive members, frames or streams of the format `format_name`."""
    decompressor = None
    for block in blocks:
        while block or (decompressor and not decompressor.needs_input):
            if decompressor is None and not (block := block.lstrip(b"\0")):  # Some tools pad with zeros.
                break
            decompressor = decompressor or create_decompressor()
            try:
                output, block = decompressor.decompress(block, BLOCK_BYTES), b""
            except error_class as error:
                raise CorruptCaptureError(f"{format_name} cannot decompress it ({error})") from None
            if decompressor.eof:
                block, decompressor = decompressor.unused_data, None
            if output:
                yield output
    if decompressor:
        raise TruncatedCaptureError("its compressed data is truncated")


def _get_single_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise UnsupportedArchiveError("is a spreadsheet workbook. Save the sheet as CSV, and give that file.")
    if len(names) != 1:
        raise UnsupportedArchiveError(
            f"is an archive of {len(names)} files, not of one. Extract it, and give the files."
        )
    member = archive.getinfo(names[0])
    if member.flag_bits & 1:
        raise UnsupportedArchiveError("is password-protected. Extract it, and give the file.")
    # `zipfile` does not limit the output size of the other methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnsupportedArchiveError("uses a zip method other than Deflate. Extract it, and give the file.")
    return member


def _read_zip_member(stream: BinaryIO) -> Iterator[bytes]:
    if not stream.seekable():
        raise UnsupportedArchiveError("is a zip archive, which cannot be read from a pipe. Give the file's path.")
    try:
        with zipfile.ZipFile(stream) as archive, archive.open(_get_single_member(archive)) as member:
            yield from iter(partial(member.read, BLOCK_BYTES), b"")
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError, OverflowError) as error:
        raise CorruptCaptureError(f"its zip archive is truncated or corrupt ({error})") from None


def read_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the decompressed content of the unbuffered `stream`, as it arrives, in blocks of 1 to `BLOCK_BYTES`."""
    raw_blocks = chain([stream.read(FIRST_BLOCK_BYTES)], iter(partial(stream.read, BLOCK_BYTES), b""))
    header, blocks = peek_bytes(raw_blocks, 4)
    match format_name := detect_compression(header):
        case None:
            yield from blocks
        case "gzip":
            from isal.igzip_lib import DECOMP_GZIP, IgzipDecompressor, IsalError

            yield from _decompress_members(blocks, "gzip", partial(IgzipDecompressor, DECOMP_GZIP), IsalError)  # type: ignore[arg-type]
        case "zstd":
            yield from _decompress_members(blocks, "zstd", zstd.ZstdDecompressor, zstd.ZstdError)
        case "xz":
            create_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, MAX_XZ_MEMORY_BYTES)
            yield from _decompress_members(blocks, "xz", create_decompressor, lzma.LZMAError)
        case "bzip2":
            yield from _decompress_members(blocks, "bzip2", bz2.BZ2Decompressor, OSError)
        case "lz4":
            from lz4.frame import LZ4FrameDecompressor  # type: ignore[import-untyped]

            yield from _decompress_members(blocks, "lz4", LZ4FrameDecompressor, RuntimeError)
        case "zip":
            yield from _read_zip_member(stream)
        case _:
            raise UnsupportedArchiveError(
                f"is compressed with {format_name}. Decompress it, or use gzip, zstd, xz, bzip2, lz4 or zip."
            )
