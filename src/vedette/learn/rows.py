"""A site's rows as a numeric matrix, split into training rows and a hold-out.

A hash of a row's features decides which of the two it joins. The decision is therefore the same at every site, and
duplicates never appear in both. Heavy hitters (see `heavy_hitters`) are always training rows, because holding out one
such row would dominate the results.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette.federation.hub import Federation, SiteDropoutError
from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.kernels.jit import kernel
from vedette.learn import heavy_hitters
from vedette.learn.schema import UNLABELLED, Schema
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import log

HOLDOUT_SLOT_COUNT = 100
"""A row's hash assigns it to one of this many slots. The lowest slots form the hold-out."""
MIN_OCCUPIED_SLOTS = 10
"""A class that occupies fewer slots has too few distinct rows to hold any out."""
MAX_HELD_OUT_CLASS_FRACTION = 0.6
"""A class is not split if the hash would hold out this fraction of it, as with a flood of copies of one row."""


@dataclass
class EncodedRows:
    x: np.ndarray
    """float32, shape (rows, columns), from `Schema.encode_features`."""
    y: np.ndarray
    """int32: an index into the schema's classes, or `UNLABELLED`."""
    hashes: np.ndarray
    """uint64: the hash of each row's features and the run's public seed."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, selection: np.ndarray) -> EncodedRows:
        """Return the rows in `selection`, a boolean mask or indices. A mask that selects every row makes no copy."""
        if selection.dtype == bool and selection.all():
            return self
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return EncodedRows(self.x.take(indices, axis=0), self.y[indices], self.hashes[indices])

    def select_labelled(self) -> EncodedRows:
        return self.take(self.y != UNLABELLED)


@dataclass(frozen=True)
class _UnsplitRows:
    """Site state from `encode_rows` until `split_holdout`."""

    rows: EncodedRows


@dataclass
class SiteRows:
    """Site state from `split_holdout` until the end of the run."""

    training: EncodedRows
    """May be empty, and may include unlabelled rows. Feature selection and balancing replace it."""
    holdout: EncodedRows
    """Always has all columns, like a model's input."""
    is_held_out: np.ndarray
    """One flag per row of the site's table."""
    fingerprints: np.ndarray
    """The fingerprints of the run's heavy hitters."""
    repeated: EncodedRows
    """The site's distinct labelled heavy hitters, with all columns."""
    repeated_copies: np.ndarray
    """The number of copies of each row of `repeated`."""
    selected_columns: np.ndarray | None = None
    """The indices of the columns that `training` has, or None if it has all."""
    before_selection: EncodedRows | None = None
    before_balancing: EncodedRows | None = None
    """`training` as each of these stages first received it, so that a repeated step starts from the same rows."""


def get_training_rows(site: SiteContext) -> EncodedRows:
    return site.state[SiteRows].training


def get_holdout_rows(site: SiteContext) -> EncodedRows:
    return site.state[SiteRows].holdout


@kernel
def mix_bits(value: np.uint64) -> np.uint64:
    """Apply SplitMix64's finaliser: every bit of the result depends on every bit of `value`."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def hash_rows(x: np.ndarray, seed: int) -> np.ndarray:
    """Return a uint64 hash of each row of `x`. Stored models identify their hold-out by it, so it must not change."""
    salts = np.empty(x.shape[1], np.uint64)
    for column in range(x.shape[1]):
        salts[column] = mix_bits(np.uint64(column + 1) + mix_bits(np.uint64(seed)))
    hashes = np.empty(len(x), np.uint64)
    for row in range(len(x)):
        total = np.uint64(0)
        for column in range(x.shape[1]):
            # Adding zero turns -0.0 into 0.0. Every NaN hashes as infinity, which no row contains.
            value = np.float32(np.inf) if np.isnan(x[row, column]) else x[row, column] + np.float32(0)
            total += mix_bits(np.uint64(np.float32(value).view(np.uint32)) ^ salts[column])
        hashes[row] = mix_bits(total)
    return hashes


def _get_holdout_slots(hashes: np.ndarray) -> np.ndarray:
    return (hashes % np.uint64(HOLDOUT_SLOT_COUNT)).astype(np.int32)


def _count_holdout_slots(fraction: float) -> int:
    return math.ceil(round(fraction * HOLDOUT_SLOT_COUNT, 6))


def round_holdout_fraction(fraction: float) -> float:
    """Return `fraction` rounded up to whole slots."""
    return _count_holdout_slots(fraction) / HOLDOUT_SLOT_COUNT


def _is_repeated(hashes: np.ndarray, fingerprints: Sequence[int] | np.ndarray) -> np.ndarray:
    if not len(fingerprints):
        return np.zeros(len(hashes), bool)
    return np.isin(heavy_hitters.get_fingerprints(hashes), fingerprints)


def is_held_out(x: np.ndarray, fraction: float, seed: int, fingerprints: Sequence[int] = ()) -> np.ndarray:
    """Return which rows of `x` a run with these settings holds out, provided that it splits their class."""
    hashes = hash_rows(x, seed)
    return (_get_holdout_slots(hashes) < _count_holdout_slots(fraction)) & ~_is_repeated(hashes, fingerprints)


def is_validation_row(rows: EncodedRows, fractions: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Select `fractions[class]` of the labelled rows by the high bits of their hash, and never a heavy hitter."""
    is_drawn = (rows.hashes >> np.uint64(40)) < fractions[rows.y] * 2**24
    return (rows.y >= 0) & is_drawn & ~_is_repeated(rows.hashes, fingerprints)


@dataclass(frozen=True)
class HoldoutPartition:
    """The rule that splits the rows of a run, and the resulting totals."""

    slot_counts: np.ndarray
    """The number of held-out slots per class, with the unlabelled rows last."""
    fingerprints: np.ndarray
    """The fingerprints of the heavy hitters."""
    training_counts: np.ndarray
    """The number of training rows per class, with the unlabelled rows last."""
    row_count: int

    def is_held_out(self, rows: EncodedRows) -> np.ndarray:
        return _select_holdout(rows, self.slot_counts, self.fingerprints)


def _select_holdout(rows: EncodedRows, slot_counts: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    return (_get_holdout_slots(rows.hashes) < slot_counts[rows.y]) & ~_is_repeated(rows.hashes, fingerprints)


def _count_by_class(y: np.ndarray, indices: np.ndarray, class_count: int, index_count: int) -> np.ndarray:
    """Return row counts with shape (class_count, index_count). Unlabelled rows count as the last class."""
    cells = y.astype(np.int64) % class_count * index_count + indices
    return np.bincount(cells, minlength=class_count * index_count).reshape(class_count, index_count)


@register_step(
    lambda schema, **_: {"counts": ArraySpec(np.int64, (len(schema["classes"]) + 1, heavy_hitters.BUCKET_COUNT))}
)
def encode_rows(site: SiteContext, *, schema: Mapping[str, Any], seed: int) -> Arrays:
    """Encode the site's table by the JSON `schema`, and count its rows by class (unlabelled last) and hash bucket."""
    run_schema, table = Schema.from_json(schema), site.table
    x = run_schema.encode_features(table.features)
    if table.labels is not None:
        y = run_schema.encode_labels(table.labels)
    else:  # Flow records without any labels count as benign, so such a site still contributes its normal traffic.
        is_benign = table.feature_version is not None and run_schema.benign
        y = np.full(len(x), run_schema.is_benign.argmax() if is_benign else UNLABELLED, np.int32)
    rows = EncodedRows(x, y, hash_rows(x, seed))
    site.state[_UnsplitRows] = _UnsplitRows(rows)
    buckets = heavy_hitters.get_buckets(rows.hashes)
    return {"counts": _count_by_class(y, buckets, len(run_schema.classes) + 1, heavy_hitters.BUCKET_COUNT)}


@register_step(
    lambda buckets, class_count: {
        "counts": ArraySpec(np.uint32, (class_count, heavy_hitters.SUB_BUCKET_COUNT * len(buckets)))
    }
)
def count_fingerprints(site: SiteContext, *, buckets: np.ndarray, class_count: int) -> Arrays:
    """Count the rows by class (unlabelled last) for each fingerprint in the sorted `buckets`."""
    rows, candidates = site.state[_UnsplitRows].rows, heavy_hitters.expand_buckets(buckets)
    is_candidate = np.isin(heavy_hitters.get_buckets(rows.hashes), buckets)
    indices = np.searchsorted(candidates, heavy_hitters.get_fingerprints(rows.hashes[is_candidate]))
    return {"counts": _count_by_class(rows.y[is_candidate], indices, class_count, len(candidates)).astype(np.uint32)}


@register_step()
def split_holdout(site: SiteContext, *, slot_counts: np.ndarray, fingerprints: np.ndarray) -> None:
    """Split the encoded rows as `HoldoutPartition` describes. A repeated request changes nothing."""
    if _UnsplitRows not in site.state:
        return
    rows = site.state.pop(_UnsplitRows).rows
    is_test_row = _select_holdout(rows, slot_counts, fingerprints)
    repeated_indices = np.flatnonzero(_is_repeated(rows.hashes, fingerprints) & (rows.y != UNLABELLED))
    identities = rows.hashes[repeated_indices] + rows.y[repeated_indices].astype(np.uint64)
    _, first_indices, copies = np.unique(identities, return_index=True, return_counts=True)
    site.state[SiteRows] = SiteRows(
        training=rows.take(~is_test_row),
        holdout=rows.take(is_test_row),
        is_held_out=is_test_row,
        fingerprints=fingerprints,
        repeated=rows.take(repeated_indices[first_indices]),
        repeated_copies=copies,
    )


@register_step()
def keep_columns(site: SiteContext, *, columns: np.ndarray) -> None:
    """Reduce the training rows to `columns`, which index the columns before any selection."""
    state = site.state[SiteRows]
    if state.before_selection is None:
        state.before_selection = state.training
    rows = state.before_selection
    state.training, state.selected_columns = EncodedRows(rows.x.take(columns, axis=1), rows.y, rows.hashes), columns


def _find_heavy_hitters(
    federation: Federation, bucket_counts: np.ndarray, is_diverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fingerprints of the labelled classes' heavy hitters, and their row counts by class and fingerprint."""
    # A class of a few distinct rows has no typical bucket, so each row with enough copies is a heavy hitter.
    thresholds = np.where(is_diverse, heavy_hitters.compute_thresholds(bucket_counts), heavy_hitters.MIN_COPIES)[:-1]
    buckets = heavy_hitters.select_overfull_buckets(bucket_counts[:-1], thresholds)
    counts = np.zeros((len(bucket_counts), heavy_hitters.SUB_BUCKET_COUNT * len(buckets)), np.uint32)
    if len(buckets):
        try:
            counts = federation.sum(count_fingerprints, buckets=buckets, class_count=len(bucket_counts))["counts"]
        except SiteDropoutError as dropout:  # A retry without the site would reveal its part of `bucket_counts`.
            log.warning("Repeated rows could not be counted, so the hold-out results may be less precise. %s", dropout)
    is_heavy = (counts[:-1] >= thresholds[:, None]).any(axis=0)
    return heavy_hitters.expand_buckets(buckets)[is_heavy], counts[:, is_heavy].astype(np.int64)


def partition_rows(federation: Federation, schema: Schema, holdout_fraction: float, seed: int) -> HoldoutPartition:
    """Have every site encode its rows by `schema`, and hold out about `holdout_fraction` of them."""
    total = federation.retry_on_dropout(lambda: federation.sum(encode_rows, schema=schema.to_json(), seed=seed))
    bucket_counts = total["counts"]
    # HOLDOUT_SLOT_COUNT divides BUCKET_COUNT, so a row's bucket determines its slot.
    rows_by_slot = bucket_counts.reshape(len(bucket_counts), -1, HOLDOUT_SLOT_COUNT).sum(axis=1)
    slot_count, class_counts = _count_holdout_slots(holdout_fraction), rows_by_slot.sum(axis=1)
    holdout_counts, fingerprints = rows_by_slot[:, :slot_count].sum(axis=1), np.empty(0, np.int64)
    is_diverse = (rows_by_slot > 0).sum(axis=1) >= MIN_OCCUPIED_SLOTS
    if slot_count and len(schema.classes) > 1 and is_diverse[:-1].any() and (bucket_counts >= 0).all():
        fingerprints, repeated_counts = _find_heavy_hitters(federation, bucket_counts, is_diverse)
        holdout_counts -= repeated_counts[:, fingerprints % HOLDOUT_SLOT_COUNT < slot_count].sum(axis=1)
    if (bucket_counts < 0).any() or (holdout_counts < 0).any():
        raise UserError("The sites' row counts have a negative total, so at least one site's reply is false.")
    is_split = is_diverse & (holdout_counts < MAX_HELD_OUT_CLASS_FRACTION * class_counts)
    slot_counts, training_counts = is_split * slot_count, class_counts - is_split * holdout_counts
    federation.retry_on_dropout(
        lambda: federation.sum(split_holdout, slot_counts=slot_counts, fingerprints=fingerprints)
    )
    return HoldoutPartition(slot_counts, fingerprints, training_counts, int(class_counts.sum()))
