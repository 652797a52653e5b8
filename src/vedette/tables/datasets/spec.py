"""The description of a public data set's layout, and the lookup of its files."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.tables.cells import normalize_column_name, normalize_text, parse_numbers
from vedette.tables.column_roles import detect_identifier_by_name

PACKET_CONTENT = "packet content, which identifies the capture"

type Subset = Literal["train", "test", "all"]
"""The files to read from the directory of a data set that has a published train/test split."""


@dataclass(frozen=True)
class DatasetSpec:
    name: str
    title: str
    source: str
    """The authors and the download address."""
    row_count: int
    """The approximate size of the variant that papers use. A table with fewer rows is a sample."""
    class_count: int | None
    """The number of classes of that variant's default label, if it is fixed."""
    file_patterns: tuple[str, ...]
    """One regular expression per variant, for the end of a lowercase path. The first that matches a file is used."""
    required_columns: tuple[str, ...]
    """Columns that every variant has."""
    label_columns: tuple[str, ...]
    """The first of these that a file has is the default label."""
    benign: tuple[str, ...] = ()
    """The benign classes, if `is_benign` does not recognize them."""
    test_file_pattern: str | None = None
    """A pattern like those in `file_patterns`, for the test files of the published split."""
    headerless_columns: tuple[Sequence[str], ...] = ()
    """The possible lists of column names for a file without a header, selected by their length."""
    categorical_columns: tuple[str, ...] = ()
    """Categorical columns that could otherwise be parsed as numeric."""
    leaking_columns: Mapping[str, str] = field(default_factory=dict)
    """The reason for excluding each column that leaks the label but is not recognized by its name."""
    presence_columns: tuple[str, ...] = ()
    """Columns whose value identifies the capture, but whose presence is a real feature. They become 0 or 1."""
    metadata_columns: Mapping[str, str] = field(default_factory=dict)
    """The reason for excluding each column that is never a feature, even with `published=True`."""
    prepare: Callable[[pl.DataFrame, Path, Counter[str]], pl.DataFrame] | None = None
    """Takes a block, its file's path and the read counts. Returns the block with corrected and derived columns."""

    def clean_block(self, block: pl.DataFrame, keep: Sequence[str]) -> pl.DataFrame:
        """Return `block` with packet content nulled, presence columns as 0 or 1, and features as Float32.

        Columns in `keep` are unchanged. Converting each block as it is read halves the memory that a large file needs.
        """
        kept_keys = {normalize_column_name(name) for name in keep}
        columns = []
        for column in block:
            if normalize_column_name(column.name) in kept_keys:
                continue
            if self.leaking_columns.get(column.name) == PACKET_CONTENT:
                columns.append(pl.Series(column.name, dtype=pl.Float32).extend_constant(None, len(column)))
            elif column.name in self.presence_columns:
                columns.append((parse_numbers(column).fill_null(0) != 0).cast(pl.Float32))
            elif column.name in self.categorical_columns:
                columns.append(normalize_text(column, fold_case=True))
            elif column.dtype == pl.Float64 and not (
                column.name in self.leaking_columns or detect_identifier_by_name(column.name)
            ):
                columns.append(column.cast(pl.Float32))  # The precision that models use.
        return block.with_columns(columns)

    def is_test_file(self, path: Path) -> bool:
        return self.test_file_pattern is not None and _matches_path(self.test_file_pattern, _normalize_path(path))

    def _find_variants(self, directory: Path) -> list[list[Path]]:
        """Return the files under `directory` for each of `file_patterns` that matches any."""
        paths = sorted(path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
        paths_by_key = {_normalize_path(path): path for path in reversed(paths)}
        variants = (
            sorted(path for text, path in paths_by_key.items() if _matches_path(pattern, text))
            for pattern in self.file_patterns
        )
        return [variant for variant in variants if variant]

    def find_files(self, directory: Path) -> list[Path]:
        """Return the files of the first variant that is under `directory`, compressed or not."""
        return next(iter(self._find_variants(directory)), [])

    def select_files(self, directory: Path, subset: Subset = "all") -> list[Path]:
        """Return the files of `subset` under `directory`, or all of them if there is no published split.

        If there are no files, raise a UserError that names the download address.
        """
        if not (variants := self._find_variants(directory)):
            raise UserError(
                f"{directory} holds no files of {self.title}. Get them from {self.source}, and extract them there."
            )
        # A published split takes precedence over an unsplit file, which also contains the test rows.
        for variant in variants if subset != "all" else ():
            test = [path for path in variant if self.is_test_file(path)]
            train = [path for path in variant if path not in test]
            if test and train:
                selected, omitted = (train, test) if subset == "train" else (test, train)
                names = (
                    format_list(str(path.relative_to(directory)) for path in paths) for paths in (selected, omitted)
                )
                log.info("%s has a published split: reading %s, and not %s.", self.title, *names)
                return selected
        return variants[0]


def _normalize_path(path: Path) -> str:
    return re.sub(r"\.(gz|zst)$", "", path.absolute().as_posix().lower())


def _matches_path(pattern: str, normalized_path: str) -> bool:
    return re.search(f"/({pattern})$", normalized_path) is not None
