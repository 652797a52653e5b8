"""The columns and classes of a run, and the encoding of a table as a numeric matrix with those columns."""

import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from vedette.federation.messages import SiteMetadata
from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.support.plurals import format_count
from vedette.support.stored_format import RecordSchema, StoredField
from vedette.support.threads import run_in_chunks
from vedette.tables.cells import normalize_column_name, normalize_text, parse_numbers
from vedette.tables.class_names import MAX_CLASSES, normalize_class_name
from vedette.tables.table import Table

CATEGORY_BUCKET_COUNT = 2**14
"""A category value is hashed into one of this many buckets, so the value itself is never sent or stored."""

UNLABELLED = -1
_CHUNK_VALUES, _MIN_CHUNK_ROWS = 2**19, 2**12  # Small chunks reuse memory, which is cheaper than allocating it.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Schema:
    columns: tuple[str, ...]
    """Sorted, so that the column order of an input file has no effect."""
    categorical: tuple[bool, ...]
    """One flag per column: whether it holds categories instead of numbers."""
    classes: tuple[str, ...]
    benign: tuple[str, ...]
    """The members of `classes` that are not attacks."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Schema:
        """Return the schema that `to_json` encoded. Raise ValueError if `fields` are malformed."""
        schema = STORED_SCHEMA.decode(fields)
        names = (*schema.columns, *schema.classes, *schema.benign)
        if len(schema.columns) != len(schema.categorical) or not all(isinstance(name, str) for name in names):
            raise ValueError("its columns and classes are malformed")
        return schema

    def to_json(self) -> dict[str, Any]:
        """Return the fields by stored name, for a model file or a step's arguments."""
        return STORED_SCHEMA.encode(self)

    @property
    def is_benign(self) -> np.ndarray:
        """One flag per class."""
        return np.array([name in self.benign for name in self.classes], bool)

    def select_columns(self, indices: Sequence[int]) -> Schema:
        """Return this schema with only the columns at `indices`."""
        columns = tuple(self.columns[index] for index in indices)
        categorical = tuple(self.categorical[index] for index in indices)
        return replace(self, columns=columns, categorical=categorical)

    def align_features(self, features: pl.DataFrame) -> pl.DataFrame:
        """Return the schema's columns of `features`, with the schema's order, spelling and types.

        A column can be numeric at one site and text at another. Raise `UserError` if a column is missing.
        """
        names_by_key = {normalize_column_name(name): name for name in features.columns}
        if missing_columns := [name for name in self.columns if normalize_column_name(name) not in names_by_key]:
            schema_keys = set(map(normalize_column_name, self.columns))
            extra_columns = [name for key, name in names_by_key.items() if key not in schema_keys]
            raise UserError(
                f"The input lacks {len(missing_columns)} of the model's {format_count(len(self.columns), 'column')}: "
                f"{format_list(missing_columns)}."
                + (f" It has others: {format_list(extra_columns)}." if extra_columns else "")
                + " Give input like that on which the model was trained."
            )
        columns = []
        for name, is_text in zip(self.columns, self.categorical, strict=True):
            column = features[names_by_key[normalize_column_name(name)]].alias(name)
            columns.append(
                column
                if (column.dtype == pl.String) == is_text
                else (normalize_text if is_text else parse_numbers)(column)
            )
        return pl.DataFrame(columns)

    def encode_features(self, features: pl.DataFrame) -> np.ndarray:
        """Return a C-ordered float32 matrix of shape (rows, columns). Categories become buckets, and nulls NaN."""
        aligned = self.align_features(features)
        aligned = aligned.with_columns(_hash_categories(column) for column in aligned.select(pl.col(pl.String)))
        x = np.empty(aligned.shape, np.float32)

        def encode_chunk(chunk: slice) -> None:
            np.clip(aligned[chunk].to_numpy(), -_MAX_FLOAT32, _MAX_FLOAT32, out=x[chunk])

        run_in_chunks(
            encode_chunk, len(x), max(_CHUNK_VALUES // aligned.width, _MIN_CHUNK_ROWS), os.process_cpu_count() or 1
        )
        return x

    def encode_labels(self, labels: pl.Series) -> np.ndarray:
        """Return each label's index in `classes` as int32, or `UNLABELLED` if it is null or unknown."""
        indices = {normalize_class_name(name): index for index, name in enumerate(self.classes)}
        mapping = {name: indices.get(normalize_class_name(name), UNLABELLED) for name in labels.unique().drop_nulls()}
        return labels.replace_strict(mapping, default=UNLABELLED, return_dtype=pl.Int32).to_numpy(writable=True)


STORED_SCHEMA = RecordSchema(
    Schema,
    {
        "columns": StoredField("columns", tuple),
        "categorical": StoredField("categorical", tuple),
        "classes": StoredField("classes", tuple),
        "benign": StoredField("benign", tuple),
    },
    is_strict=True,
)


def _hash_categories(column: pl.Series) -> pl.Series:
    values = column.unique().drop_nulls()
    buckets = pl.Series([zlib.crc32(text.encode()) % CATEGORY_BUCKET_COUNT for text in values], dtype=pl.Float32)
    return column.replace_strict(values, buckets, default=None, return_dtype=pl.Float32)


def _choose_spellings(normalize: Callable[[str], str], names: Iterable[str]) -> dict[str, str]:
    """Map each normalized name to its alphabetically first spelling in `names`, sorted by normalized name."""
    return dict(sorted({normalize(name): name for name in sorted(set(names), reverse=True)}.items()))


def merge_schemas(site_metadata: Mapping[str, SiteMetadata], server_table: Table | None = None) -> Schema:
    """Return a schema of the columns that every site has, and of the classes that any site or `server_table` has."""
    all_metadata = site_metadata.values()
    if len({metadata.feature_version for metadata in all_metadata}) > 1:
        versions = (f"{site}: {metadata.feature_version or 'a table'}" for site, metadata in site_metadata.items())
        raise UserError(
            f"The sites' rows are not all flow records of one feature version ({format_list(versions)}). "
            "Give every site the same kind of input, and run the same Vedette on each."
        )
    types_by_site = {
        site: {normalize_column_name(name): column_type for name, column_type in metadata.columns.items()}
        for site, metadata in site_metadata.items()
    }
    names = _choose_spellings(normalize_column_name, (name for metadata in all_metadata for name in metadata.columns))
    shared_keys = [key for key in names if all(key in types for types in types_by_site.values())]
    if 2 * len(shared_keys) <= len(names):
        site, types = min(types_by_site.items(), key=lambda item: len(item[1]))
        raise UserError(
            f"The sites share only {len(shared_keys)} of their {len(names)} columns: {site} lacks "
            f"{format_list(name for key, name in names.items() if key not in types)}. Give each the same kind of table."
        )
    hub_classes = (
        []
        if server_table is None or server_table.labels is None
        else server_table.labels.unique().drop_nulls().to_list()
    )
    classes = _choose_spellings(
        normalize_class_name, [*hub_classes, *(name for metadata in all_metadata for name in metadata.classes)]
    )
    if len(classes) > MAX_CLASSES:
        raise UserError(f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check --label.")
    benign = {
        normalize_class_name(name)
        for source in (*all_metadata, server_table)
        if source is not None
        for name in source.benign
    }
    return Schema(
        columns=tuple(names[key] for key in shared_keys),
        categorical=tuple(any(types[key] == "category" for types in types_by_site.values()) for key in shared_keys),
        classes=tuple(classes.values()),
        benign=tuple(name for key, name in classes.items() if key in benign),
    )
