"""Parsing and normalization of cells: `0`, `0.0` and `0x00` are one number, and `?` and `NaN` are missing."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

import polars as pl

MISSING_MARKERS = (
    "",
    "?",
    "-",
    "--",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "(empty)",
    "#div/0!",
    "#value!",
    "#num!",
)
MAX_NON_NUMERIC_FRACTION = 0.01
"""A column is numeric if it has at most this many text cells per numeric cell."""

_MAX_VALUE_BYTES = 100  # Longer cells are text, and are not normalized.
_SAMPLE_CELLS = 5_000
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}


@lru_cache(1 << 14)
def normalize_column_name(name: str) -> str:
    """Return the key by which column names are compared: `Flow Duration` and ` flow_duration` have the same one."""
    return re.sub(r"[\s_]+", "_", normalize("NFKC", name).strip().casefold())


def find_column(names: Iterable[str], target_name: str) -> str | None:
    """Return the first of `names` that equals `target_name` after normalization, or None."""
    key = normalize_column_name(target_name)
    return next((name for name in names if normalize_column_name(name) == key), None)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return unique column names: a blank one becomes `unnamed_POSITION`, and a second `x` becomes `x_2`."""
    name_counts: dict[str, int] = {}
    result = []
    for position, raw_name in enumerate(names, 1):
        name = base = raw_name.strip().strip("\ufeff") or f"unnamed_{position}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name = base = f"({name})"  # Polars would interpret the name as a selector.
        while normalize_column_name(name) in name_counts:
            name_counts[normalize_column_name(base)] += 1
            name = f"{base}_{name_counts[normalize_column_name(base)]}"
        name_counts[normalize_column_name(name)] = 1
        result.append(name)
    return result


def to_float_or_string(column: pl.Series) -> pl.Series:
    """Convert `column` of any dtype to a float or String column. Durations become seconds."""
    dtype = column.dtype
    if dtype == pl.String or dtype in (pl.Float32, pl.Float64):
        return column
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_numeric() or dtype == pl.Null:
        return column.cast(pl.Float64)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    return column.cast(pl.String)


def _parse_distinct_cells(column: pl.Series) -> pl.DataFrame:
    """Return each distinct `cell` of a String `column`, with its `number` or trimmed `text`; neither if missing."""
    cells = column.filter(column.str.len_bytes() <= _MAX_VALUE_BYTES).unique().to_frame("cell").lazy()
    text, lower = pl.col("text"), pl.col("lower")
    number = pl.coalesce(
        text.str.replace("\N{MINUS SIGN}", "-", literal=True).cast(pl.Float64, strict=False),
        -text.str.extract(r"^(\([\d.]+\)|[\d.]+-)$").str.strip_chars("()-").cast(pl.Float64, strict=False),
        lower.str.extract(r"^0x([0-9a-f]{1,30})$").str.to_integer(base=16, dtype=pl.Int128).cast(pl.Float64),
        text.str.extract(r"^([-+.\d]+)\s*%$").cast(pl.Float64, strict=False) / 100,
        lower.replace_strict(_BOOLEAN_VALUES, default=None, return_dtype=pl.Float64),
    )
    return (
        cells.with_columns(text=pl.col("cell").str.normalize("NFKC").str.strip_chars_end("\0").str.strip_chars())
        .with_columns(lower=text.str.to_lowercase())
        .with_columns(number=number)
        .select("cell", "number", text=pl.when(pl.col("number").is_null() & ~lower.is_in(MISSING_MARKERS)).then(text))
        .collect()
    )


def _mask_non_finite(numbers: pl.Series) -> pl.Series:
    if math.isfinite(numbers.sum()):
        return numbers
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _split_plain_numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return a String `column` cast to floats, and the non-null cells for which that cast failed."""
    numbers = column.cast(pl.Float64, strict=False)
    return numbers, column.filter(numbers.is_null()).drop_nulls()


def parse_numbers(column: pl.Series) -> pl.Series:
    """Return `column` as finite floats. Text, missing markers, NaN and infinities become null."""
    if column.dtype != pl.String:
        return _mask_non_finite(column)
    numbers, unparsed = _split_plain_numbers(column)
    parsed = _parse_distinct_cells(unparsed).drop_nulls("number") if len(unparsed) else None
    if parsed is not None and parsed.height:
        numbers = numbers.fill_null(column.replace_strict(parsed["cell"], parsed["number"], default=None))
    return _mask_non_finite(numbers)


def _format_numbers(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.String).str.strip_suffix(".0").replace("-0", "0")


def normalize_text(column: pl.Series, *, fold_case: bool = False) -> pl.Series:
    """Return `column` as trimmed text, with missing markers as null and numbers canonical (`80`, never `80.0`).

    `fold_case` converts `TCP` and `Tcp` to `tcp`. Other mixed case, as in Zeek's `ShADadF`, is significant and is kept.
    """
    if column.dtype != pl.String:
        return _format_numbers(_mask_non_finite(column))
    parsed = _parse_distinct_cells(column)
    text = parsed["text"]
    if fold_case:
        text = text.str.to_lowercase().zip_with(
            text.str.contains(r"^\p{Lu}(\P{Ll}{2,}|\P{Lu}{2,})$").fill_null(False), text
        )
    normalized = text.fill_null(_format_numbers(_mask_non_finite(parsed["number"])))
    is_changed = normalized.ne_missing(parsed["cell"])
    return (
        column.replace(parsed["cell"].filter(is_changed), normalized.filter(is_changed)) if is_changed.any() else column
    )


def find_non_numeric(column: pl.Series) -> pl.Series:
    """Return the cells of `column` that are neither numbers nor missing markers."""
    if column.dtype != pl.String:
        return pl.Series(dtype=pl.String)
    unparsed = _split_plain_numbers(column)[1]
    return unparsed.filter(
        ~unparsed.is_in(_parse_distinct_cells(unparsed).filter(pl.col("text").is_null())["cell"].implode())
    )


def is_numeric_column(column: pl.Series) -> bool:
    """Return whether `column` is numeric, possibly with some text, as opposed to categorical with some numbers."""
    if column.dtype != pl.String:
        return True
    sample = column.gather_every(len(column) // _SAMPLE_CELLS + 1)
    # The sample is sufficient unless the column is sparse or ambiguous.
    for cells in (sample, column):
        numbers, text = parse_numbers(cells).drop_nulls(), find_non_numeric(cells)
        is_numeric = len(text) <= MAX_NON_NUMERIC_FRACTION * len(numbers) or text.n_unique() < numbers.n_unique()
        if len(cells) == len(column) or len(numbers if is_numeric else text) > len(cells) / 10:
            break
    return is_numeric


def concat_blocks(blocks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `blocks` by column name. A column that is String in any block becomes String in all."""
    # Polars copies everything at once if columns are chunked unevenly, so rechunk one block at a time.
    frames = [block if len(set(block.n_chunks("all"))) < 2 else block.rechunk() for block in blocks] or [pl.DataFrame()]
    text_columns = {name for frame in frames for name, dtype in frame.schema.items() if dtype == pl.String}
    aligned = [
        frame.with_columns(
            _format_numbers(frame[name])
            for name, dtype in frame.schema.items()
            if name in text_columns and dtype != pl.String
        )
        for frame in frames
    ]
    return pl.concat(aligned, how="diagonal_relaxed", rechunk=False)
