"""Pagination of long lists."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import ceil

ROWS_PER_PAGE = 50


@dataclass(frozen=True)
class Page[T]:
    """One page of a list. Pages and rows are numbered from 1."""

    rows: list[T]
    number: int
    page_count: int
    first_row_number: int
    total_row_count: int


def load_page[T](number: int, total_row_count: int, load_rows: Callable[[int, int], Iterable[T]]) -> Page[T]:
    """Return page `number`, or the nearest one that exists, with the rows from `load_rows(limit, offset)`."""
    page_count = max(ceil(total_row_count / ROWS_PER_PAGE), 1)
    number = min(max(number, 1), page_count)
    offset = (number - 1) * ROWS_PER_PAGE
    return Page(list(load_rows(ROWS_PER_PAGE, offset)), number, page_count, offset + 1, total_row_count)
