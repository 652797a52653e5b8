"""Encode rows as a network's inputs: scaled numbers, one-hot categories, and an indicator for each missing number.

All statistics are sums over the training rows. Each column's minimum and maximum are found first, one byte per sum.
Moments are then summed relative to that range, so that both huge and tiny values fit the masked sums' fixed point.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.learn.rows import get_training_rows
from vedette.learn.schema import CATEGORY_BUCKET_COUNT, Schema
from vedette.support.bundle import Arrays
from vedette.support.stored_format import RecordSchema

MAX_CATEGORY_INPUTS = 100
"""A categorical column gets an input for this many of its most frequent values. Any other value is all zeros."""
MAX_ONE_HOT_INPUTS = 1024
"""The maximum number of inputs of all categorical columns together."""
MAX_INPUT_MAGNITUDE = 1000.0
"""Inputs are clipped to this, so that a value far outside the training range cannot overflow a network."""

_BLOCK_ROWS = 1 << 14
_SIGN_BIT = np.uint32(1 << 31)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Encoding:
    """The inputs are, in order: the scaled numbers, the missing-value indicators, and the one-hot categories."""

    numeric_columns: np.ndarray
    """The indices of the numeric columns."""
    is_log_scaled: np.ndarray
    """A single flag: whether a signed logarithm is applied before scaling."""
    centre: np.ndarray
    spread: np.ndarray
    """Zero for a constant column, whose input is always zero."""
    nullable_columns: np.ndarray
    """The indices of the numeric columns that were missing in some training rows, but not in all."""
    one_hot_columns: np.ndarray
    """The column index of each one-hot input, in ascending order."""
    one_hot_buckets: np.ndarray
    """The hash bucket of each one-hot input."""
    input_means: np.ndarray
    """The mean of each input."""

    @property
    def source_columns(self) -> np.ndarray:
        """The column from which each input comes."""
        return np.concatenate([self.numeric_columns, self.nullable_columns, self.one_hot_columns])

    @property
    def width(self) -> int:
        return len(self.input_means)

    @cached_property
    def one_hot_slices(self) -> dict[int, slice]:
        """The inputs of each categorical column, by column index."""
        columns, starts, sizes = np.unique(self.one_hot_columns, return_index=True, return_counts=True)
        starts = starts + self.width - len(self.one_hot_columns)
        return {
            int(column): slice(int(start), int(start + size))
            for column, start, size in zip(columns, starts, sizes, strict=True)
        }

    def transform(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return float32 inputs of shape (rows, width) for the encoded rows `x`. A missing number becomes its mean."""
        out = np.empty((len(x), self.width), np.float32) if out is None else out
        numeric_count, flag_count = len(self.numeric_columns), len(self.nullable_columns)
        numbers = _apply_signed_log(x.take(self.numeric_columns, axis=1), self.is_log_scaled)
        scaled = numbers - self.centre
        scaled /= np.where(self.spread > 0, self.spread, np.inf)
        np.clip(scaled, -MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE, out=out[:, :numeric_count])
        np.copyto(out[:, :numeric_count], self.input_means[:numeric_count], where=np.isnan(numbers))
        out[:, numeric_count : numeric_count + flag_count] = np.isnan(x.take(self.nullable_columns, axis=1))
        for column, inputs in self.one_hot_slices.items():
            buckets = self.one_hot_buckets[self.one_hot_columns == column]
            out[:, inputs] = x[:, column, None] == buckets.astype(np.float32)
        return out

    def inverse_transform(self, inputs: np.ndarray, column_count: int) -> np.ndarray:
        """Return the encoded rows, of shape (rows, column_count), whose inputs are nearest to `inputs`."""
        x = np.full((len(inputs), column_count), np.nan, np.float32)
        numeric_count = len(self.numeric_columns)
        numbers = inputs[:, :numeric_count] * self.spread + self.centre
        numbers = np.sign(numbers) * np.expm1(np.abs(numbers)) if self.is_log_scaled else numbers
        x[:, self.numeric_columns] = numbers.clip(-_MAX_FLOAT32, _MAX_FLOAT32)
        is_missing = inputs[:, numeric_count : numeric_count + len(self.nullable_columns)] > 0.5
        x[:, self.nullable_columns] = np.where(is_missing, np.nan, x[:, self.nullable_columns])
        for column, one_hot in self.one_hot_slices.items():
            x[:, column] = self.one_hot_buckets[self.one_hot_columns == column][inputs[:, one_hot].argmax(axis=1)]
        return x

    def to_arrays(self) -> dict[str, Any]:
        """Return the fields by stored name, for a step's arguments or a model file."""
        return ENCODING_SCHEMA.encode(self)

    @classmethod
    def from_arrays(cls, arrays: Arrays, column_count: int) -> Encoding:
        """Invert `to_arrays`. Raise ValueError unless `arrays` are a valid encoding of `column_count` columns."""
        encoding = ENCODING_SCHEMA.decode({name: np.asarray(arrays[name]) for name in ENCODING_SCHEMA.fields})
        index_arrays = (encoding.numeric_columns, encoding.nullable_columns, encoding.one_hot_columns)
        float_arrays = (encoding.centre, encoding.spread, encoding.input_means)
        if not (
            all(array.ndim == 1 for array in (*index_arrays, *float_arrays, encoding.one_hot_buckets))
            and all(array.dtype.kind == "i" and ((array >= 0) & (array < column_count)).all() for array in index_arrays)
            and all(array.dtype.kind == "f" and np.isfinite(array).all() for array in float_arrays)
            and len(encoding.numeric_columns) == len(encoding.centre) == len(encoding.spread)
            and len(encoding.one_hot_columns) == len(encoding.one_hot_buckets) <= MAX_ONE_HOT_INPUTS
            and len(encoding.source_columns) == encoding.width <= 2 * column_count + MAX_ONE_HOT_INPUTS
            and (np.diff(encoding.one_hot_columns) >= 0).all()
            and encoding.is_log_scaled.size == 1
        ):
            raise ValueError("its scaling does not fit its columns")
        return encoding


ENCODING_SCHEMA = RecordSchema(
    Encoding,
    {
        "numbers": "numeric_columns",
        "log": "is_log_scaled",
        "centre": "centre",
        "spread": "spread",
        "flagged": "nullable_columns",
        "owners": "one_hot_columns",
        "values": "one_hot_buckets",
        "typical": "input_means",
    },
)


def _apply_signed_log(x: np.ndarray, log: np.ndarray | bool) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(x)), x) if log else x


def _to_sortable_words(values: np.ndarray) -> np.ndarray:
    """Map float32 `values` to uint32 words with the same order."""
    bits = values.view(np.uint32)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


@dataclass(frozen=True)
class _ColumnExtremes:
    """Site state: each column's minimum and maximum training value, with shape (2, columns)."""

    values: np.ndarray


@register_step(lambda prefixes, **_: {"votes": ArraySpec(np.uint32, (*prefixes.shape, 256))})
def vote_next_byte(site: SiteContext, *, columns: np.ndarray, prefixes: np.ndarray, shift: int) -> Arrays:
    """Vote for the byte at bit `shift` of each column's minimum and maximum, if its higher bytes equal `prefixes`."""
    if shift == 24:
        x = get_training_rows(site).x
        extremes = np.stack([extreme.reduce(x, axis=0, initial=np.nan) for extreme in (np.fmin, np.fmax)])
        site.state[_ColumnExtremes] = _ColumnExtremes(extremes)
    extremes = site.state[_ColumnExtremes].values.take(columns, axis=1)
    leading = _to_sortable_words(extremes).astype(np.int64) >> shift
    has_prefix = ~np.isnan(extremes) & (leading >> 8 == prefixes)
    return {"votes": (has_prefix[..., None] & (leading[..., None] % 256 == np.arange(256))).astype(np.uint32)}


def find_column_extremes(federation: Federation, columns: np.ndarray) -> np.ndarray:
    """Return the exact minimum and maximum training value of `columns`, as (2, columns). An empty column has zeros."""
    prefixes = np.zeros((2, len(columns)), np.int64)
    for shift in (24, 16, 8, 0):
        sum_votes = partial(federation.sum, vote_next_byte, columns=columns, prefixes=prefixes, shift=shift)
        has_votes = federation.retry_on_dropout(sum_votes)["votes"] > 0
        prefixes = prefixes * 256 + [has_votes[0].argmax(axis=1), 255 - has_votes[1, :, ::-1].argmax(axis=1)]
    words = prefixes.astype(np.uint32)
    values = np.where(words & _SIGN_BIT, words ^ _SIGN_BIT, ~words).view(np.float32)
    return np.where(np.isfinite(values).all(axis=0), values, np.float32(0))


@register_step(
    lambda columns, categorical_columns, **_: {
        "rows": ArraySpec(np.int64),
        "moments": ArraySpec(np.float64, (3, len(columns))),
        "buckets": ArraySpec(np.uint32, (len(categorical_columns), CATEGORY_BUCKET_COUNT)),
    }
)
def sum_column_moments(
    site: SiteContext,
    *,
    columns: np.ndarray,
    categorical_columns: np.ndarray,
    low: np.ndarray,
    span: np.ndarray,
    log: bool,
) -> Arrays:
    """Return the count, sum and sum of squares of `(value - low) / span` per column, and each category's count."""
    x = get_training_rows(site).x
    totals = np.zeros((3, len(columns)))
    buckets = np.zeros((len(categorical_columns), CATEGORY_BUCKET_COUNT), np.uint32)
    for start in range(0, len(x), _BLOCK_ROWS):
        fractions = (_apply_signed_log(x[start : start + _BLOCK_ROWS].take(columns, axis=1), log) - low) / span
        is_missing = np.isnan(fractions)
        fractions[is_missing] = 0
        totals += [
            len(fractions) - is_missing.sum(axis=0),
            fractions.sum(axis=0),
            np.einsum("ij,ij->j", fractions, fractions),
        ]
    for counts, column in zip(buckets, categorical_columns, strict=True):
        counts[:] = np.bincount(x[~np.isnan(x[:, column]), column].astype(np.intp), minlength=CATEGORY_BUCKET_COUNT)
    return {"rows": np.array(len(x)), "moments": totals, "buckets": buckets}


def _select_one_hot_values(buckets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and buckets that get an input, giving each column its first before any its second."""
    ranked = np.argsort(-buckets.astype(np.int64), axis=1, kind="stable")[:, :MAX_CATEGORY_INPUTS]
    ranks, columns = (
        indices[:MAX_ONE_HOT_INPUTS] for indices in np.nonzero(np.take_along_axis(buckets, ranked, axis=1).T)
    )
    order = np.argsort(columns, kind="stable")
    return columns[order], ranked[columns, ranks][order]


def fit_encoding(federation: Federation, schema: Schema, scaling: str = "z-score", *, log: bool = False) -> Encoding:
    """Fit an encoding to all sites' training rows. `scaling` is "z-score" or "min-max". A dropped site is excluded."""
    categorical = np.array(schema.categorical, bool)
    columns, categorical_columns = np.flatnonzero(~categorical), np.flatnonzero(categorical)
    low, high = _apply_signed_log(find_column_extremes(federation, columns), log).astype(np.float64)
    span = np.maximum(high - low, 0)
    bounds = {"low": low, "span": np.where(span > 0, span, 1), "log": log}
    total = federation.retry_on_dropout(
        lambda: federation.sum(sum_column_moments, columns=columns, categorical_columns=categorical_columns, **bounds)
    )
    row_count, present_counts = max(int(total["rows"]), 1), total["moments"][0]
    mean, mean_square = (total["moments"][1:] / np.maximum(present_counts, 1)).clip(0, 1)
    if scaling == "min-max":
        centre, spread, means = low, span, mean
    else:
        centre, spread, means = low + mean * span, np.sqrt(np.maximum(mean_square - mean**2, 0)) * span, 0 * mean
    is_nullable = (present_counts > 0) & (present_counts < row_count - 0.5)
    one_hot_columns, one_hot_buckets = _select_one_hot_values(total["buckets"])
    missing_fractions = (row_count - present_counts[is_nullable]) / row_count
    category_fractions = total["buckets"][one_hot_columns, one_hot_buckets] / row_count
    return Encoding(
        numeric_columns=columns,
        is_log_scaled=np.array(log),
        centre=centre,
        spread=spread,
        nullable_columns=columns[is_nullable],
        one_hot_columns=categorical_columns[one_hot_columns],
        one_hot_buckets=one_hot_buckets,
        input_means=np.concatenate([means, missing_fractions, category_fractions]).astype(np.float32),
    )
