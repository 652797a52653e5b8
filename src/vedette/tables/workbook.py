"""Conversion of an xlsx workbook to CSV, so that the rules for delimited files apply to both."""

import io
import re
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path

import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log

MAX_WORKBOOK_BYTES = 256 << 20
"""The limit on the total decompressed size of a workbook's members."""
MAX_WORKBOOK_CELLS = 10_000_000
"""The limit on rows times columns, summed over the sheets. The parser allocates memory for empty cells too."""

_MAX_TEXT_BYTES = 2 << 30
_CELL_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*+(?<!/)>""")
_LONG_TEXT = re.compile(rb">[^<>]{100,}")
_ADVICE = "Save the sheet as CSV, and give that file."


def is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, OSError, ValueError, OverflowError:
        return False


def _count_cells(xml: bytes) -> int:
    """Return the area of the range from A1 to the last non-empty row and column of the sheet `xml`."""
    row_count, column_names = 0, set()
    for match in _CELL_REFERENCE.finditer(xml):
        row_count = max(row_count, int(match[2]))
        column_names.add(match[1])
    column_numbers = (
        sum((code_point - ord("A") + 1) * 26**power for power, code_point in enumerate(reversed(name.upper())))
        for name in column_names
    )
    return row_count * max(column_numbers, default=0)


def _decompress_workbook(path: Path) -> bytes:
    """Return `path` as an uncompressed archive. Raise UserError if it exceeds a limit, as the parser has none."""
    buffer, byte_count, cell_count, shared_cell_count, max_text_bytes = io.BytesIO(), 0, 0, 0, 0
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(buffer, "w") as output:
        for name in dict.fromkeys(archive.namelist()):
            member = archive.getinfo(name)
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UserError(f"{path} is encrypted, or uses a zip method other than Deflate. {_ADVICE}")
            if (byte_count := byte_count + member.file_size) > MAX_WORKBOOK_BYTES:
                raise UserError(f"{path} decompresses to over {MAX_WORKBOOK_BYTES >> 20} MiB, the limit. {_ADVICE}")
            with archive.open(member) as stream:
                xml = stream.read(member.file_size)
            if (cell_count := cell_count + _count_cells(xml)) > MAX_WORKBOOK_CELLS:
                raise UserError(f"{path} spans over {MAX_WORKBOOK_CELLS:,} cells, the limit. {_ADVICE}")
            shared_cell_count += xml.count(b't="s"')
            if name.lower().endswith("sharedstrings.xml"):
                max_text_bytes = max(map(len, _LONG_TEXT.findall(xml)), default=0)
            output.writestr(name, xml)
    if shared_cell_count * max_text_bytes > _MAX_TEXT_BYTES:
        raise UserError(f"{path} may expand to over {_MAX_TEXT_BYTES >> 30} GiB of text, the limit. {_ADVICE}")
    return buffer.getvalue()


def _read_sheets(content: bytes, dtype: str) -> dict[str, pl.DataFrame]:
    return pl.read_excel(
        content,
        sheet_id=0,
        has_header=False,
        read_options={"dtypes": dtype},
        drop_empty_rows=False,
        drop_empty_cols=False,
        raise_if_empty=False,
    )


@lru_cache(1)
def _convert_workbook(path: Path, _mtime_ns: int, _size: int) -> bytes:
    from fastexcel import FastExcelError

    try:
        content = _decompress_workbook(path)
        sheets = {name: sheet for name, sheet in _read_sheets(content, "string").items() if sheet.height}
        if not sheets:
            return b""
        name = max(sheets, key=lambda name: sheets[name].height)
        numbers = _read_sheets(content, "float")[name]
    except (
        FastExcelError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is not a valid xlsx workbook ({cause}). {_ADVICE}") from None
    if other_names := [other for other in sheets if other != name]:
        log.warning(
            "%s: reading the sheet with the most rows, '%s', and not %s.",
            *map(escape_unprintable, (str(path), name, format_list(other_names))),
        )
    # Conversion to text rounds a number to nine decimals, so such cells are taken from `numbers`.
    columns = [
        number.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != number).fill_null(False), text)
        for text, number in zip(sheets[name], numbers, strict=True)
    ]
    return pl.DataFrame(columns).write_csv(include_header=False).encode()


def convert_workbook_to_csv(path: Path) -> bytes:
    """Return the sheet of `path` that has the most rows, as CSV. The last result is cached, as files are reopened."""
    status = path.stat()
    return _convert_workbook(path, status.st_mtime_ns, status.st_size)
