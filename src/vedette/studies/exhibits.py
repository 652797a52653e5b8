"""The report's tables and plots, and the formatting of table cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from vedette.studies.results import ClaimScores, TrialMetrics, TrialResult, TrialResults

MISSING_CELL = "-"


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_column_count: int = 1
    """The number of leading columns that hold text. The others hold right-aligned numbers."""


@dataclass(frozen=True)
class ReportPlot:
    title: str
    svg: bytes
    note: str = ""


Exhibit = ReportTable | ReportPlot
TrialColumns = dict[str, Callable[[TrialResult], str]]
"""The `columns` of `build_table` for trial results."""


def format_percent(fraction: float | None) -> str:
    return MISSING_CELL if fraction is None else f"{100 * fraction:.2f}"


def format_number(value: float | None, decimals: int = 3) -> str:
    return MISSING_CELL if value is None else f"{value:z,.{decimals}f}"


def format_scores(result: TrialMetrics | ClaimScores | None) -> str:
    return f"{format_percent(result['accuracy'])} / {format_percent(result['macro_f1'])}" if result else MISSING_CELL


SCORES_NOTE = "Each pair is accuracy / macro-F1, in percent."


def build_table[T](
    title: str,
    items: Sequence[T],
    columns: Mapping[str, Callable[[T], str]],
    note: str = "",
    text_column_count: int = 1,
) -> ReportTable | None:
    """Return a table with a row per item, or None if there is none. `columns` maps each header to a cell formatter."""
    rows = [[format_cell(item) for format_cell in columns.values()] for item in items]
    return ReportTable(title, list(columns), rows, note, text_column_count) if rows else None


def build_pivot_table(
    title: str,
    results: TrialResults,
    get_row_name: Callable[[TrialResult], str],
    get_column_name: Callable[[TrialResult], str],
    note: str = "",
) -> ReportTable | None:
    """Return a table of accuracy and macro-F1 with each result at its row and column name, or None if it is empty."""
    header = list(results.group_by(get_column_name))
    cells = {
        name: {get_column_name(result): format_scores(result) for result in group}
        for name, group in results.group_by(get_row_name).items()
    }
    body = [[name, *(group.get(column, MISSING_CELL) for column in header)] for name, group in cells.items()]
    return ReportTable(title, ["", *header], body, f"{SCORES_NOTE} {note}".strip()) if body else None
