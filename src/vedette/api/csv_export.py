"""CSV exports in which no cell can be evaluated as a spreadsheet formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from vedette.support.errors import UserError
from vedette.support.files import open_atomic
from vedette.support.messages import escape_formula, escape_unprintable


def _format_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # Every cell is quoted, so a spreadsheet that splits on semicolons finds no formula inside one.
    writer = csv.writer(line, quoting=csv.QUOTE_ALL)
    writer.writerow(escape_formula(escape_unprintable(cell)) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def generate_csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Yield the header and one line per row. The byte-order mark makes spreadsheets read the file as UTF-8."""
    yield "\ufeff" + _format_line(columns)
    for row in rows:
        yield _format_line(row[column] for column in columns)


def write_csv(path: Path, lines: Iterable[str]) -> int:
    """Atomically write `lines` from `generate_csv_lines` to `path`, and return the number of data rows."""
    if path.suffix.lower() != ".csv":  # This also protects the detector directory's own files.
        raise UserError(f"{path} does not end in .csv. Give a name such as incidents.csv.")
    with open_atomic(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        return sum(bool(file.write(line)) for line in lines) - 1
