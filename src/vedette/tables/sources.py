"""Resolution of inputs to files and data frames, and reading them as blocks of float and String columns."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.tables.cells import (
    concat_blocks,
    deduplicate_names,
    find_column,
    is_numeric_column,
    normalize_column_name,
    parse_numbers,
    to_float_or_string,
)
from vedette.tables.column_roles import SAMPLE_ROWS, detect_identifier
from vedette.tables.datasets.spec import DatasetSpec, Subset
from vedette.tables.delimited import read_delimited_blocks
from vedette.tables.detection import detect_log_syntax
from vedette.tables.files import detect_format, open_decompressed
from vedette.tables.layout import MAX_COLUMNS, detect_layout
from vedette.tables.logs import read_log_blocks

MAX_COMPRESSED_PARQUET_BYTES = 1 << 30
"""Parquet needs random access, so a compressed file is decompressed into memory, up to this size."""

SOURCE_FILE_COLUMN = "source_file"
"""The column with each row's file path. It is added for several files, and for a known data set."""


@runtime_checkable
class PandasFrame(Protocol):
    """The part of a pandas DataFrame that is read. pandas is not a dependency."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


type TableSource = Path | pl.DataFrame
type Inputs = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | Sequence[Inputs] | Iterator[Inputs]


def _convert_pandas_frame(frame: PandasFrame) -> pl.DataFrame:
    """Convert a pandas `frame`. Polars' own conversion requires PyArrow, and rejects columns of mixed types."""
    columns = []
    for index, name in enumerate(deduplicate_names(map(str, frame.columns))):
        column = frame.iloc[:, index]
        if column.dtype.kind in "iuf":
            columns.append(pl.Series(name, column.to_numpy(float, na_value=np.nan)))
        elif column.dtype.kind == "m":
            columns.append(pl.Series(name, column.dt.total_seconds().to_numpy()))
        else:
            cells = zip(column.tolist(), column.isna().tolist(), strict=True)
            columns.append(pl.Series(name, [None if missing else str(cell) for cell, missing in cells], pl.String))
    return pl.DataFrame(columns)


def resolve_sources(inputs: Inputs, dataset: DatasetSpec | None = None, subset: Subset = "all") -> list[TableSource]:
    """Return `inputs` as files and Polars frames. With `dataset`, a directory expands to its `subset`."""
    if isinstance(inputs, list | tuple):
        if not inputs:
            raise UserError("No input was given. Give at least one capture, log or table.")
        return [source for item in inputs for source in resolve_sources(item, dataset, subset)]
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs)
        return [*dataset.select_files(path, subset)] if dataset and path.is_dir() else [path]
    if isinstance(inputs, pl.DataFrame | pl.LazyFrame):
        return [inputs.lazy().collect()]
    if isinstance(inputs, PandasFrame):
        return [_convert_pandas_frame(inputs)]
    if isinstance(inputs, Iterator):
        return resolve_sources(list(inputs), dataset, subset)
    raise UserError(
        f"Cannot read a {type(inputs).__name__}. Give a path, a Polars or pandas data frame, or a list of them."
    )


def describe_source(source: TableSource) -> str:
    return str(source) if isinstance(source, Path) else "The data frame"


def _read_parquet(path: Path) -> pl.DataFrame:
    with open_decompressed(path) as stream:
        content = None if stream.seekable() else stream.read(MAX_COMPRESSED_PARQUET_BYTES + 1)
        if content and len(content) > MAX_COMPRESSED_PARQUET_BYTES:
            raise UserError(f"{path} decompresses to over {MAX_COMPRESSED_PARQUET_BYTES:,} bytes. Decompress it first.")
        try:
            return pl.read_parquet(content or stream)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise UserError(f"{path} is not a complete Parquet file ({error}). Copy or write it again.") from None


def _normalize_frame(frame: pl.DataFrame, source_name: str) -> pl.DataFrame:
    if frame.width > MAX_COLUMNS:
        raise UserError(f"{source_name} has over {MAX_COLUMNS:,} columns, which is the limit. Remove some.")
    columns = zip(frame.get_columns(), deduplicate_names(frame.columns), strict=True)
    return pl.DataFrame([to_float_or_string(column.alias(name)) for column, name in columns])


def _is_optional_column(column: pl.Series) -> bool:
    """Return whether only some of the combined files may have `column`: it is unnamed, or is an identifier."""
    return column.name.startswith("unnamed_") or bool(
        detect_identifier(parse_numbers(column) if is_numeric_column(column) else column)
    )


@dataclass(frozen=True)
class BlockLoader:
    """Reads sources as blocks whose columns are floats or strings."""

    counts: Counter[str]
    """Updated with the number of rows and cells that are skipped or repaired, by description."""
    dataset: DatasetSpec | None
    is_verbatim: Callable[[str], bool]
    """Whether the column of this name in a delimited file keeps its original text."""

    def read_blocks(self, source: TableSource) -> Iterator[pl.DataFrame]:
        blocks: Iterable[pl.DataFrame]
        if isinstance(source, pl.DataFrame):
            blocks = [_normalize_frame(source, describe_source(source))]
        elif (file_format := detect_format(source)) == "parquet":
            blocks = [_normalize_frame(_read_parquet(source), describe_source(source))]
        elif file_format == "delimited" and detect_log_syntax(source) != "json lines":
            layout = detect_layout(source, self.dataset.headerless_columns if self.dataset else ())
            blocks = read_delimited_blocks(source, layout, self.counts, self.is_verbatim)
        elif file_format == "capture":
            raise UserError(
                f"{source} is a capture, but a table was expected. Give captures and tables in separate runs."
            )
        else:
            blocks = read_log_blocks(source, self.counts)
        for block in blocks:
            yield self._prepare_block(block, source) if self.dataset else block

    def _prepare_block(self, block: pl.DataFrame, source: TableSource) -> pl.DataFrame:
        assert self.dataset
        if missing_names := [name for name in self.dataset.required_columns if not find_column(block.columns, name)]:
            raise UserError(
                f"{describe_source(source)} is not laid out as {self.dataset.title}: "
                f"it has no column {format_list(missing_names)}. Check --dataset, or omit it and give --label."
            )
        if self.dataset.prepare is None:
            return block
        return self.dataset.prepare(block, source if isinstance(source, Path) else Path("frame"), self.counts)

    def read_aligned_blocks(self, sources: list[TableSource]) -> Iterator[pl.DataFrame]:
        """Yield the blocks of all `sources`, with each column named as in the first source that has it.

        Raise UserError if tables that are not a known data set differ in a column other than an identifier.
        """
        spellings: dict[str, str] = {}
        first_samples: dict[str, pl.Series] = {}
        for source in sources:
            samples: dict[str, pl.Series] = {}
            for block in self.read_blocks(source):
                samples = {normalize_column_name(column.name): column for column in block.head(SAMPLE_ROWS)} | samples
                block = block.rename(lambda name: spellings.setdefault(normalize_column_name(name), name))
                if (
                    isinstance(source, Path)
                    and (self.dataset or len(sources) > 1)
                    and SOURCE_FILE_COLUMN not in samples
                ):
                    block = block.with_columns(pl.lit(str(source)).alias(SOURCE_FILE_COLUMN))
                yield block
            first_samples = first_samples or samples
            differing = [
                column.name
                for key, column in (first_samples | samples).items()
                if samples and (key in first_samples) != (key in samples) and not _is_optional_column(column)
            ]
            if differing and not self.dataset and not (isinstance(source, Path) and detect_log_syntax(source)):
                raise UserError(
                    f"{describe_source(source)} and {describe_source(sources[0])} have different columns: "
                    f"only one of them has {format_list(differing)}. Give files with the same columns."
                )


def sample_per_class(
    blocks: Iterable[pl.DataFrame],
    get_classes: Callable[[pl.DataFrame], pl.Series],
    max_rows: int,
    counts: Counter[str],
) -> pl.DataFrame:
    """Return a uniform sample of up to `max_rows` rows per class, in input order and in bounded memory.

    `get_classes` returns the class of each row of a block. Dropped rows are added to `counts`.
    """
    rng = np.random.default_rng(0)
    kept: list[pl.DataFrame] = []
    priority_column, class_column = "\0draw", "\0class"
    for block in blocks:
        block = block.with_columns(
            get_classes(block).alias(class_column), pl.Series(priority_column, rng.random(block.height))
        )
        combined = concat_blocks([*kept, block])
        # String cells reference their block's buffer, which is released only after they are copied.
        selected = combined.filter(pl.col(priority_column).rank("ordinal").over(class_column) <= max_rows).rechunk()
        kept = [selected.with_columns(pl.col(pl.String) + "")]
        counts[f"rows beyond {max_rows:,} of their class, left out"] += combined.height - selected.height
    return kept[0].drop(priority_column, class_column) if kept else pl.DataFrame()
