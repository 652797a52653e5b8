"""Printing results to standard output, as JSON or as aligned tables."""

import json
from collections.abc import Iterable, Sequence

from vedette.support.messages import escape_unprintable


def print_json(result: object) -> None:
    """Print `result` as one line of strict JSON."""
    print(json.dumps(result, allow_nan=False))


def _format_cell(value: object) -> str:
    return escape_unprintable(f"{value:,}" if type(value) is int else str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1) -> None:
    """Print aligned columns. The first `text_column_count` are left-aligned, and the others right-aligned."""
    lines = [[_format_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())
