"""Class balancing. Each site resamples its own training rows, and the hub receives only the new class totals."""

import bisect
from collections.abc import Callable

import numpy as np

from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, register_step
from vedette.learn.methods import LazyImport
from vedette.learn.neighbours import NeighbourIndex, scale_to_unit_range
from vedette.learn.rows import EncodedRows, SiteRows, hash_rows
from vedette.learn.run import TrainingRun
from vedette.learn.schema import UNLABELLED
from vedette.support.bundle import Arrays
from vedette.support.messages import format_list, log

MAX_GROWTH_FACTOR = 2
"""Synthetic rows increase a site's labelled rows by at most this factor."""
SMOTE_NEIGHBOURS = 5
MAX_SMOTE_PARENTS = 10_000
"""The maximum number of rows of one class between which a site interpolates."""

_TRAIN_GENERATOR = LazyImport("vedette.learn.networks.generator:train_generator", required_module="optax")
_GENERATE_ROWS = LazyImport("vedette.learn.networks.generator:generate_rows", required_module="optax")


def _find_largest_size(is_allowed: Callable[[int], bool], max_size: int) -> int:
    """Return the largest size from 1 to `max_size` for which the monotonic `is_allowed` is true, or 0."""
    return bisect.bisect(range(1, max_size + 1), False, key=lambda size: not is_allowed(size))


def cap_class_sizes(counts: np.ndarray, max_total: int) -> np.ndarray:
    """Return `counts` capped at the largest size, at least 1, that keeps their sum within `max_total`."""
    cap = _find_largest_size(lambda size: np.minimum(counts, size).sum() <= max_total, int(counts.max()))
    return np.minimum(counts, max(1, cap))


def compute_class_deficits(counts: np.ndarray) -> np.ndarray:
    """Return how many rows each non-empty class needs to match the largest, within `MAX_GROWTH_FACTOR`."""
    is_present, max_total = counts > 0, MAX_GROWTH_FACTOR * counts.sum()
    target = _find_largest_size(lambda size: np.maximum(counts[is_present], size).sum() <= max_total, int(counts.max()))
    return np.maximum(target - counts, 0) * is_present


def _restore_unbalanced_rows(site: SiteContext) -> EncodedRows:
    """Undo any earlier balancing and return the training rows, so that a retry does not balance twice."""
    state = site.state[SiteRows]
    if state.before_balancing is None:
        state.before_balancing = state.training
    state.training = state.before_balancing
    return state.training


def _count_classes(rows: EncodedRows, class_count: int) -> np.ndarray:
    return np.bincount(rows.y[rows.y != UNLABELLED], minlength=class_count)


def _append_rows(site: SiteContext, x: np.ndarray, y: np.ndarray, class_count: int, seed: int) -> np.ndarray:
    """Append `x` and `y` to the site's training rows, and return the new class counts."""
    state, x = site.state[SiteRows], np.ascontiguousarray(x, np.float32)
    rows = state.training
    pairs = (rows.x, x), (rows.y, y.astype(np.int32)), (rows.hashes, hash_rows(x, seed))
    state.training = EncodedRows(*map(np.concatenate, pairs))
    return _count_classes(state.training, class_count)


def _create_class_count_spec(*names: str) -> Callable[..., ReplySpec]:
    return lambda class_count, **_: dict.fromkeys(names, ArraySpec(np.int64, (class_count,)))


@register_step(_create_class_count_spec("counts"))
def undersample_class(site: SiteContext, *, class_count: int, class_index: int, fraction: float) -> Arrays:
    """Keep a random `fraction` of the rows of `class_index`, at least one, and return the new class counts."""
    rows = _restore_unbalanced_rows(site)
    indices = site.create_rng(site.dropout_count).permutation(np.flatnonzero(rows.y == class_index))
    dropped_indices = indices[max(1, round(fraction * len(indices))) :]
    rows = site.state[SiteRows].training = rows.take(np.delete(np.arange(len(rows)), dropped_indices))
    return {"counts": _count_classes(rows, class_count)}


def generate_smote_rows(x: np.ndarray, row_count: int, categorical: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `row_count` rows, each between a row of `x` and one of its nearest neighbours (Chawla et al. 2002).

    A category, or a number that either parent lacks, is taken from the nearer parent. A single row is copied.
    """
    x = x[rng.permutation(len(x))[:MAX_SMOTE_PARENTS]]
    scaled = scale_to_unit_range(x, categorical)
    neighbours = NeighbourIndex.from_rows(scaled).find_nearest(scaled, np.arange(x.shape[1]), SMOTE_NEIGHBOURS + 1)
    parents = rng.integers(len(x), size=row_count)
    partners = neighbours[parents, rng.integers(min(1, len(x) - 1), neighbours.shape[1], size=row_count)]
    fractions = rng.random((row_count, 1))
    interpolated = (x[parents] + fractions * (x[partners].astype(np.float64) - x[parents])).astype(np.float32)
    nearer_parent = np.where(fractions < 0.5, x[parents], x[partners])
    return np.where(categorical | np.isnan(interpolated), nearer_parent, interpolated)


@register_step(_create_class_count_spec("counts", "copied"))
def add_smote_rows(site: SiteContext, *, class_count: int, categorical: np.ndarray, seed: int) -> Arrays:
    """Oversample by SMOTE. Return the new class counts, and how many of the new rows are copies of a single row."""
    rows, rng = _restore_unbalanced_rows(site), site.create_rng(site.dropout_count)
    counts = _count_classes(rows, class_count)
    deficits = compute_class_deficits(counts)
    new_rows = [
        generate_smote_rows(rows.x[rows.y == index], deficits[index], categorical, rng)
        for index in np.flatnonzero(deficits)
    ]
    x, y = np.concatenate([rows.x[:0], *new_rows]), np.repeat(np.arange(class_count), deficits)
    return {"counts": _append_rows(site, x, y, class_count, seed), "copied": deficits * (counts == 1)}


@register_step(_create_class_count_spec("counts"))
def add_generated_rows(site: SiteContext, *, class_count: int, is_known_class: np.ndarray, seed: int) -> Arrays:
    """Oversample with the federated generator, which also supplies the known classes that this site lacks."""
    rows = _restore_unbalanced_rows(site)
    deficits = compute_class_deficits(np.maximum(_count_classes(rows, class_count), is_known_class))
    x, y = rows.x[:0], np.repeat(np.arange(class_count), deficits)
    if len(y):
        x = _GENERATE_ROWS.import_target("--balance generator")(site, y, site.create_rng(site.dropout_count))
    return {"counts": _append_rows(site, x, y, class_count, seed)}


def _run_balancing_step(run: TrainingRun) -> Arrays:
    federation, counts, seed = run.federation, run.class_counts, run.options.hub_seed
    class_count = len(run.schema.classes)
    if run.options.balance == "undersample":
        largest_count = int(counts.max())
        fraction = min(1.0, (int(counts.sum()) - largest_count) / max(largest_count, 1))
        return federation.sum(
            undersample_class, class_count=class_count, class_index=int(counts.argmax()), fraction=fraction
        )
    if run.options.balance == "smote":
        categorical = np.array(run.schema.categorical)
        return federation.sum(add_smote_rows, class_count=class_count, categorical=categorical, seed=seed)
    return federation.sum(add_generated_rows, class_count=class_count, is_known_class=counts > 0, seed=seed)


def balance_classes(run: TrainingRun) -> None:
    """Balance every site's training rows by `run.options.balance`, and update `run.class_counts` and `run.notes`.

    `undersample` reduces the largest class to the size of all others together. `smote` and `generator` add synthetic
    rows.
    """
    method, classes, before = run.options.balance, run.schema.classes, run.class_counts
    assert method is not None
    if method == "generator":
        _TRAIN_GENERATOR.import_target("--balance generator")(run, run.options.rounds)
    total = run.federation.retry_on_dropout(lambda: _run_balancing_step(run))
    after = run.class_counts = total["counts"]
    copied_classes = [classes[index] for index in np.flatnonzero(total.get("copied", ()))]
    row_counts = dict(zip(classes, np.column_stack([before, after]).tolist(), strict=True))
    run.notes["balancing"] = {"method": method, "rows": row_counts, "copied": copied_classes}
    if np.array_equal(before, after):
        reason = "no class outnumbers all the others" if method == "undersample" else "each site's classes are even"
        log.info("Balancing by %s changes nothing: %s.", method, reason)
    else:
        log.info("Balancing by %s turns %s training rows into %s.", method, f"{before.sum():,}", f"{after.sum():,}")
    if copied_classes:
        log.warning(
            "SMOTE needs two rows of a class, so a site with only one copied it: %s.", format_list(copied_classes)
        )
