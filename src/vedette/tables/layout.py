"""Detection of a delimited file's separator, header and decimal mark from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.tables.cells import MISSING_MARKERS, deduplicate_names
from vedette.tables.files import HEAD_BYTES, MAX_LINE_BYTES, open_as_utf8, read_bounded_line

MAX_COLUMNS = 10_000
SAMPLE_ROWS, SAMPLE_CELLS = 200, 10_000

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|0x[0-9a-f]+", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|-?inf(inity)?)?", re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?((\d+|\d{1,3}(\.\d{3})+),\d+(e[-+]?\d+)?%?|[1-9]\d{0,2}(\.\d{3}){2})", re.IGNORECASE)
_DECIMAL_POINT = re.compile(r"[-+]?((\d+|\d{1,3}(,\d{3})+)\.\d+(e[-+]?\d+)?%?|\d{1,3}(,\d{3}){2,})", re.IGNORECASE)

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class DelimitedLayout:
    separator: str
    column_names: list[str]
    skip_lines: int
    """The number of lines before the first data row."""
    has_decimal_comma: bool
    numeric_columns: frozenset[str]
    """The columns whose sampled cells are all plain numbers."""
    notes: list[str]
    """Descriptions of guesses and skipped rows, to be added to the read counts."""


class _SampleRow(NamedTuple):
    cells: list[str]
    line_offset: int
    last_line: int

    @property
    def non_empty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_data(self) -> bool:
        """Whether most cells are numbers or missing markers, except for pandas' default header 0, 1, 2 ..."""
        values = [cell for cell in self.non_empty_cells if _NUMBER.fullmatch(cell) or cell.lower() in MISSING_MARKERS]
        is_index_header = len(values) > 2 and values in (
            [str(i + first) for i in range(len(values))] for first in (0, 1)
        )
        return 2 * len(values) >= len(self.non_empty_cells) and not is_index_header


def _sample_rows(text: str, separator: str) -> list[_SampleRow]:
    """Return the first non-empty rows of `text`, split at `separator`."""
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, skipinitialspace=True)
    rows, line_offset = [], 0
    try:
        for cells in reader:
            row = _SampleRow([cell.strip() for cell in cells], line_offset, reader.line_num)
            line_offset = reader.line_num
            if row.non_empty_cells:
                rows.append(row)
            if len(rows) == SAMPLE_ROWS or (len(rows) > 20 and len(rows) * len(cells) > SAMPLE_CELLS):
                break
    except csv.Error:
        pass  # The sample so far is sufficient. The full read reports the error with its line number.
    return rows


def _get_modal_width(rows: list[_SampleRow]) -> int:
    """Return the most common cell count of the `rows` that have several cells, or 1 if none has."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _score_width_consistency(rows: list[_SampleRow]) -> float:
    """Return the fraction of `rows` that have the modal width, or 0 if that width is 1."""
    width = _get_modal_width(rows)
    return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0.0


def _detect_separator(text: str) -> tuple[str, list[_SampleRow]]:
    """Return the separator that gives the most consistent row widths, and the rows that it gives.

    A comma loses a tie, because it may be a decimal mark.
    """
    rows_by_separator = {separator: _sample_rows(text, separator) for separator in "\t;,|" if separator in text}
    ranks = {
        mark: (_score_width_consistency(rows), mark in "\t;", _get_modal_width(rows))
        for mark, rows in rows_by_separator.items()
    }
    best = max(ranks, key=ranks.__getitem__, default=",")
    if best in rows_by_separator and ranks[best][0] >= 0.5:
        return best, rows_by_separator[best]
    space_separated_rows = _sample_rows(text, " ")
    return (
        (" ", space_separated_rows)
        if len(space_separated_rows) > 1 and _score_width_consistency(space_separated_rows) == 1
        else (best, _sample_rows(text, best))
    )


def _find_first_row(rows: list[_SampleRow]) -> int:
    """Return the index of the table's first row in `rows`, after any titles and comments."""
    width_counts = Counter(len(row.non_empty_cells) for row in rows if len(row.non_empty_cells) > 1).most_common(1) or [
        (1, 0)
    ]
    modal_width = width_counts[0][0]
    for index, (row, next_row) in enumerate(pairwise(rows)):
        is_sparse = len(row.non_empty_cells) < max(min(2, modal_width), min(modal_width - 1, 0.7 * modal_width))
        header_follows = not any(_NUMBER.fullmatch(cell) for cell in next_row.cells)
        is_title = len(row.non_empty_cells) < len(next_row.non_empty_cells) and row.cells[0] != ""
        if not is_sparse and not (header_follows and (is_title or row.cells[0].startswith("#"))):
            return index
    return 0 if len(rows) < 2 or len(rows[-1].non_empty_cells) <= len(rows[0].non_empty_cells) else len(rows) - 1


def _get_column_names(header: _SampleRow, rows: list[_SampleRow]) -> list[str]:
    names = [re.sub(r"^#\s+", "", header.cells[0]), *header.cells[1:]]
    width = _get_modal_width(rows)
    if width == len(names) + 1 and all(len(row.cells) == width and row.cells[-1] for row in rows):
        first = [row.cells[0] for row in rows]
        if all(cell.isdecimal() for cell in first) and len(set(first)) == len(first) > 1:
            return ["", *names]  # R writes row numbers without a column name.
    if width > len(names) and not any(cell for row in rows for cell in row.cells[len(names) :]):
        return names + [""] * (width - len(names))
    return names


def _has_units_row(rows: list[_SampleRow]) -> bool:
    """Return whether the first of `rows` has only words, dashes and empty cells, above numeric columns."""
    if len(rows) < 3 or set(rows[0].cells) == {"-"}:
        return False
    if any(
        _NUMBER.fullmatch(cell) or (cell != "-" and cell.lower() in MISSING_MARKERS) for cell in rows[0].non_empty_cells
    ):
        return False
    columns = zip(*(row.cells for row in rows[:10]), strict=False)
    columns_with_units = [below for top, *below in columns if top]
    return bool(columns_with_units) and all(_NUMBER.fullmatch(cell) for below in columns_with_units for cell in below)


def _has_thousands_separators(column: Sequence[str]) -> bool:
    """Return whether `column` mixes numbers such as `610` and `1.610`, which indicates digit grouping."""
    integers = [cell for cell in column if cell.isdecimal() and cell != "0"]
    return (
        bool(integers)
        and max(map(len, integers)) <= 3
        and sum(1 for cell in column if _AMBIGUOUS_NUMBER.fullmatch(cell)) >= 5
    )


def _has_decimal_comma(path: Path, separator: str, rows: list[_SampleRow], notes: list[str]) -> bool:
    """Return whether commas are decimal marks and points group thousands. A guess is appended to `notes`."""
    cells = {cell for row in rows for cell in row.cells if "," in cell or "." in cell}
    ambiguous = {cell for cell in cells if _AMBIGUOUS_NUMBER.fullmatch(cell)}
    commas, points = (
        sum(1 for cell in cells - ambiguous if mark.fullmatch(cell)) for mark in (_DECIMAL_COMMA, _DECIMAL_POINT)
    )
    if commas or points:
        return commas > points
    example = min((cell for cell in ambiguous if "," in cell or separator == ";"), default=None)
    if example is None:
        return False
    if separator not in ",;":
        line = next(row.last_line for row in rows if example in row.cells)
        raise UserError(
            f"{path}, line {line}: the comma in '{example}' may be a decimal mark or may group thousands. "
            "Save the file with decimal points and without thousands separators."
        )
    columns = zip(*(row.cells for row in rows), strict=False)
    decimal_comma = separator == ";" and ("," in example or any(map(_has_thousands_separators, columns)))
    is_fraction = ("," in example) == decimal_comma
    notes.append(
        f"file with numbers that can be read in two ways: '{example}' was read as "
        f"{'a fraction' if is_fraction else 'thousands'}. If that is wrong, save it with decimal points and no grouping"
    )
    return decimal_comma


def detect_layout(path: Path, headerless_columns: Sequence[Sequence[str]] = ()) -> DelimitedLayout:
    """Return the layout of `path`. `headerless_columns` lists the possible column names of a file without a header."""
    with open_as_utf8(path) as stream:
        head = stream.read(HEAD_BYTES) + b"".join(read_bounded_line(stream, path) for _ in range(3))
    text = head.decode(errors="replace")
    separator, rows = _detect_separator(text)
    if not rows:
        raise UserError(f"{path} is empty. Expected a header and rows.")
    if max(len(row.cells) for row in rows) > MAX_COLUMNS:
        raise UserError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit. Remove some from the file.")
    first, *rows = islice(rows, _find_first_row(rows), None)
    known_names = next((names for names in headerless_columns if len(names) == len(first.cells)), None)
    if (
        known_names
        and not {cell.lower() for cell in first.cells} & {name.lower() for name in known_names[:3]}
        and (first.is_data or first.cells[0][:1].isdecimal())  # A label file's rows start with a date.
    ):
        names, line_offset, rows = deduplicate_names(known_names), first.line_offset, [first, *rows]
    elif first.is_data:
        raise UserError(
            f"{path}, line {first.last_line}: expected column names, but found values "
            f"({format_list(first.non_empty_cells, 4)}). Add a header line, or name a known layout with --dataset."
        )
    else:
        names, line_offset = deduplicate_names(_get_column_names(first, rows)), first.last_line
    notes = []
    if _has_units_row(rows):
        line_offset, rows = rows[0].last_line, rows[1:]
        notes.append("row of units skipped")
    decimal_comma = _has_decimal_comma(path, separator, rows, notes)
    columns = zip(*(row.cells for row in rows if len(row.cells) == len(names)), strict=True)
    numeric_columns = [
        name
        for name, cells in zip(names, columns, strict=False)
        if all(_PLAIN_NUMBER.fullmatch(cell.replace(",", ".") if decimal_comma else cell) for cell in set(cells))
    ]
    return DelimitedLayout(separator, names, line_offset, decimal_comma, frozenset(numeric_columns), notes)
