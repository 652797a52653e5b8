"""Block-wise reading of CSV and other delimited files.

A well-formed block takes one typed Polars parse. If that fails, the block is parsed as text. If its rows are ragged or
irregularly quoted, Python's `csv` module parses it, which is slower but more tolerant and reports line numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from vedette.support.errors import UserError
from vedette.support.plurals import format_count
from vedette.tables.files import BLOCK_BYTES, MAX_LINE_BYTES, open_as_utf8, read_bounded_line
from vedette.tables.layout import DelimitedLayout

_GROUPED_NUMBER_TEMPLATE = r"^\s*[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({mark}\d+)?\s*$"
_POINT_GROUPS = re.compile(rb"\.(?<![\d.]{4}\.)\d{3}(?![\d.])")  # Polars always parses 1.234 as a fraction.
_SUMMARY_START = (
    r"(?i)^\s*((grand |sub-?)?totals?|sum|summary|average|mean|median|min(imum)?|max(imum)?|count)(\s*$|[ :])"
    r"|^\s*\(?\d+ (rows?|records?|flows?)\b"
)
_MAX_SUMMARY_ROWS = 10
_SHORT_ROWS = "short rows, whose last cells were read as missing"
_SPACE_SEPARATORS = r"[ '\u2019\u00a0\u202f]"


def _read_row_blocks(stream: IO[bytes], path: Path, first_line: bytes) -> Iterator[bytes]:
    """Yield blocks of whole rows, each prefixed with `first_line`. A quoted cell may span lines."""
    # The buffer is reused, because allocating one per block takes longer than the read.
    buffer = bytearray(min(BLOCK_BYTES, 16 * path.stat().st_size + 1))
    while size := stream.readinto(buffer):  # type: ignore[attr-defined]
        line = read_bounded_line(stream, path)
        parts: list[bytes | memoryview] = [first_line, memoryview(buffer)[:size], line]
        quote_count = line.count(b'"') + (buffer.count(b'"', 0, size) if buffer.find(b'"', 0, size) >= 0 else 0)
        added_bytes = 0
        while quote_count % 2 and added_bytes < MAX_LINE_BYTES and (line := read_bounded_line(stream, path)):
            parts.append(line)
            quote_count += line.count(b'"')
            added_bytes += len(line)
        yield b"".join(parts)


def _parse_with_polars(block: bytes, layout: DelimitedLayout, numeric_columns: Collection[str]) -> pl.DataFrame | None:
    """Return the rows of `block`, with `numeric_columns` as floats, or None unless it has one valid row per line."""
    has_quotes = b'"' in block
    if has_quotes and block.count(b'"') % 2:
        return None
    decimal_comma = layout.has_decimal_comma and bool(numeric_columns)
    if decimal_comma and (layout.separator == "," or _POINT_GROUPS.search(block)):
        return None
    schema = {name: pl.Float64 if name in numeric_columns else pl.String for name in layout.column_names}
    try:
        frame = pl.read_csv(
            block,
            has_header=False,
            schema=schema,
            separator=layout.separator,
            decimal_comma=decimal_comma,
            encoding="utf8-lossy",
        )
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return None
    if has_quotes and frame.height != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    return frame[1:]


def _is_parsed_correctly(block: bytes, frame: pl.DataFrame, layout: DelimitedLayout) -> bool:
    """Return False if Polars has silently padded a short row of `block`, or kept quotes that follow a space."""
    separator = layout.separator.encode()
    if b'"' in block and separator + b' "' in block:
        return False
    ends_with_null = frame.to_series(-1).is_null()
    if not ends_with_null.any() or block.count(separator) == (frame.height + 1) * (frame.width - 1):
        return True
    lines = block.split(b"\n")
    suspect_lines = (lines[row + 1] for row in ends_with_null.arg_true())
    return all(line.count(separator) >= frame.width - 1 or not line.strip(b" \r" + separator) for line in suspect_lines)


def _parse_with_csv_module(
    block: bytes, layout: DelimitedLayout, path: Path, line_offset: int, counts: Counter[str]
) -> pl.DataFrame:
    """Return the rows of `block` as text. `line_offset` is the number of preceding lines, for error messages."""
    lines = io.StringIO(block.decode(errors="replace"), newline="\n")
    next(lines)
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
    width, rows, parsed_line_count = len(layout.column_names), [], 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise UserError(
                    f"{path}, line {line_offset + parsed_line_count + 1}: {format_count(len(cells), 'cell')}, "
                    f"but the header names {format_count(width, 'column')}. "
                    f"Put quotes around any cell that holds '{layout.separator}', or correct the line."
                )
            parsed_line_count = reader.line_num
            if cells and cells[0].startswith(("#", "```")) and 2 * len(cells) <= width:
                counts["comment lines skipped"] += 1
            elif not "".join(cells).strip():
                counts["empty rows skipped"] += 1
            else:
                counts[_SHORT_ROWS] += len(cells) < width
                rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
            if len(rows) * width > 8 * len(block) + 1_000_000:
                raise UserError(f"{path}: most rows have far fewer cells than the header's {width}. Check the file.")
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line_offset + parsed_line_count + 1}: a quote is not closed, "
            f"or a line ends within a cell ({error}). Write a quote inside a quoted cell as two quotes."
        ) from None
    return pl.DataFrame(rows, schema=dict.fromkeys(layout.column_names, pl.String), orient="row")


def _drop_filler_rows(frame: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """Drop empty rows, and the repeated headers of concatenated files."""
    columns = frame.get_columns()
    if not any(column.dtype != pl.String and not column.has_nulls() for column in columns):
        trimmed = {
            column.name: pl.col(column.name).str.strip_chars(" \t\r\ufeff")
            for column in columns
            if column.dtype == pl.String
        }
        blank_conditions = [
            trimmed[column.name].fill_null("") == "" if column.name in trimmed else pl.col(column.name).is_null()
            for column in columns
        ]
        header_conditions = [
            cell == name for name, cell in list(trimmed.items())[:3] if not name.startswith("unnamed_")
        ]
        for description, conditions in (
            ("empty rows skipped", blank_conditions),
            ("repeated headers skipped", header_conditions if len(trimmed) == frame.width else []),
        ):
            # Most blocks have no such row, and testing one column rules it out.
            if conditions and frame.select(conditions[-1].any()).item():
                kept = frame.filter(~pl.all_horizontal(conditions).fill_null(False))
                counts[description] += frame.height - kept.height
                frame = kept
    return frame


def _get_non_empty_cells(row: tuple[object, ...]) -> list[str]:
    return [text for cell in row if cell is not None and (text := str(cell).strip())]


def _drop_summary_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop rows that summarize others, such as `Total,,12,99`, `(200 rows)` or nfdump's `Summary` section.

    Such a row starts with `_SUMMARY_START`. It has fewer cells than the data rows, or else is at the end, has no
    other word, and does not start as a data row does. The rows below `Summary` belong to it while they have fewer cells
    than the data rows.
    """
    texts = [column for column in frame.get_columns() if column.dtype == pl.String]
    if frame.width < 2 or not texts:
        return frame
    # Only the first text column is searched in full. Others may hold the caption of a final row.
    starts = set(texts[0].str.contains(_SUMMARY_START).arg_true())
    if len(starts) > max(_MAX_SUMMARY_ROWS, frame.height / 4):
        return frame
    tail_start = max(0, frame.height - _MAX_SUMMARY_ROWS)
    for column in texts[1:]:
        cells = enumerate(column[tail_start:].to_list(), tail_start)
        starts.update(index for index, cell in cells if cell and re.match(_SUMMARY_START, cell))
    starts = {
        index for index in starts if re.match(_SUMMARY_START, "".join(_get_non_empty_cells(frame.row(index))[:1]))
    }
    if not starts or len(starts) == frame.height:
        return frame
    cell_counts = frame.select(pl.sum_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")).to_series()
    data_cell_count = cell_counts.quantile(0.5, "higher")
    summary_rows: set[int] = set()
    for start in sorted(starts, reverse=True):
        first_cell, *other_cells = _get_non_empty_cells(frame.row(start))
        is_category = (cell_counts.filter(texts[0] == first_cell)[:-1] >= data_cell_count).any()
        is_at_end = not is_category and all(index in summary_rows for index in range(start + 1, frame.height))
        has_words = re.search(r"[^\W\d]{2}", " ".join(other_cells))
        is_heading = first_cell.lower().startswith("summary")
        if (cell_counts[start] < data_cell_count and (is_heading or not has_words)) or (is_at_end and not has_words):
            section = range(start + 1, min(start + _MAX_SUMMARY_ROWS, frame.height) if is_heading else 0)
            summary_rows.add(start)
            for index in section:
                if cell_counts[index] >= data_cell_count:
                    break
                summary_rows.add(index)
    return frame.filter(~pl.int_range(pl.len()).is_in(summary_rows))


def _normalize_decimal_marks(column: pl.Series, decimal_comma: bool) -> pl.Series:
    """Rewrite `1.234,5` and `1,234.5` as `1234.5`. `decimal_comma` decides ambiguous cells, such as `1,234`."""
    marks = "[,.]" if decimal_comma else ","
    if not column.unique().str.contains(rf"^\s*[-+\u2212]?\d[\d.]*({_SPACE_SEPARATORS}|{marks})\d[^:]*$").any():
        return column
    cell = pl.col(column.name)
    is_point_grouped = cell.str.contains(_GROUPED_NUMBER_TEMPLATE.format(group=r"\.", mark=",")) & ~cell.str.contains(
        r"^\d+(\.\d+){3}$"
    )
    is_comma_grouped = cell.str.contains(_GROUPED_NUMBER_TEMPLATE.format(group=",", mark=r"\."))
    is_ambiguous = cell.str.contains(r"^\s*[-+]?\d+[.,]\d+\s*$")
    ungrouped = (
        pl.when(is_point_grouped & (~is_ambiguous | decimal_comma))
        .then(cell.str.replace_all(".", "", literal=True))
        .when(is_comma_grouped & (~is_ambiguous | (not decimal_comma)))
        .then(cell.str.replace_all(",", "", literal=True))
        .when(cell.str.contains(_GROUPED_NUMBER_TEMPLATE.format(group=_SPACE_SEPARATORS, mark="[.,]")))
        .then(cell.str.replace_all(_SPACE_SEPARATORS, ""))
        .otherwise(cell)
    )
    return (
        column.to_frame()
        .select(ungrouped.str.replace(r"^(\s*[-+\u2212]?\d*),(\d+([eE][-+]?\d+)?\s*%?\s*)$", "$1.$2"))
        .to_series()
    )


def read_delimited_blocks(
    path: Path, layout: DelimitedLayout, counts: Counter[str], is_verbatim: Callable[[str], bool]
) -> Iterator[pl.DataFrame]:
    """Yield the rows of `path` in blocks. A column is Float64 if its cells are plain numbers, and otherwise String.

    Columns whose name satisfies `is_verbatim` keep their original text. Skipped rows are added to `counts`.
    """
    verbatim_columns = [name for name in layout.column_names if is_verbatim(name)]
    numeric_columns = layout.numeric_columns.difference(verbatim_columns)
    # A line of separators sets the width for Polars, and prevents it from mistaking a block's start for a zlib header.
    first_line = layout.separator.encode() * (len(layout.column_names) - 1) + b"\n"
    with open_as_utf8(path) as stream:
        for _ in range(layout.skip_lines):
            read_bounded_line(stream, path)
        line_offset = layout.skip_lines
        counts.update(layout.notes)
        for block in _read_row_blocks(stream, path, first_line):
            frame, short_row_count = None, counts[_SHORT_ROWS]
            line_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            # Polars would give every empty line a full row, which for a wide table could exhaust the memory.
            if layout.separator != " " and line_count * len(layout.column_names) <= 2 * len(block):
                frame = _parse_with_polars(block, layout, numeric_columns)
                if frame is None and numeric_columns:
                    frame = _parse_with_polars(block, layout, ())
            if frame is None or not _is_parsed_correctly(block, frame, layout):
                frame = _parse_with_csv_module(block, layout, path, line_offset, counts)
            line_offset += line_count - 1
            rows = _drop_filler_rows(frame, counts)
            frame = _drop_summary_rows(rows)
            counts["summary rows skipped"] += rows.height - frame.height
            counts[_SHORT_ROWS] = max(short_row_count, counts[_SHORT_ROWS] - (rows.height - frame.height))
            texts = frame.select(pl.col(pl.String).exclude(verbatim_columns))
            frame = frame.with_columns(
                _cast_if_numeric(_normalize_decimal_marks(text, layout.has_decimal_comma)) for text in texts
            )
            numeric_columns = numeric_columns.intersection(
                name for name, dtype in frame.schema.items() if dtype != pl.String
            )
            yield frame


def _cast_if_numeric(column: pl.Series) -> pl.Series:
    """Return `column` as floats, which use less memory than text, if every cell parses. Otherwise return it as is."""
    for cells in (column.head(10), column):
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            return column
    return numbers
