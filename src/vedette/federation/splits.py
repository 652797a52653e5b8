"""Partition one table among simulated sites."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.support.plurals import format_count
from vedette.tables.cells import find_column, normalize_text
from vedette.tables.table import Table

SPLIT_NAMES = "iid, dirichlet:ALPHA, classes:K, entropy:basic, entropy:balanced or entropy:mixed"

# The mixed scenario of FEDDBN-IDS keeps the sites above the minimum entropy, and undersamples them into the range.
MIN_MIXED_ENTROPY = 0.2
MIXED_ENTROPY_RANGE = (0.66, 0.71)
BASIC_SCENARIO_ALPHA = 0.3

RowGroups = list[np.ndarray]


def _get_class_indices(table: Table, split: str) -> np.ndarray:
    if table.labels is None:
        raise UserError(f"--split {split} partitions rows by class, and these have none. Give --label, or use iid.")
    return table.labels.fill_null("").rank("dense").to_numpy().astype(np.int64) - 1


def _group_rows(group_indices: np.ndarray, group_count: int) -> RowGroups:
    """Return the row indices of each group, given each row's group in `group_indices`."""
    order = np.argsort(group_indices.astype(np.min_scalar_type(group_count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(group_indices, minlength=group_count))[:-1])


def _partition_by_fractions(y: np.ndarray, fractions: np.ndarray, rng: np.random.Generator) -> RowGroups:
    """Give each site its fraction of each class. `fractions` has shape (classes, sites). No site is left empty."""
    site_count = fractions.shape[1]
    site_indices = np.empty(len(y), np.int64)
    for rows, class_fractions in zip(_group_rows(y, len(fractions)), fractions, strict=True):
        ends = np.rint(np.cumsum(class_fractions) / class_fractions.sum() * len(rows)).astype(int)
        site_indices[rng.permutation(rows)] = np.repeat(np.arange(site_count), np.diff(ends, prepend=0))
    row_groups = _group_rows(site_indices, site_count)
    for site in [site for site, rows in enumerate(row_groups) if not len(rows)]:
        largest = max(range(site_count), key=lambda other: len(row_groups[other]))
        row_groups[site], row_groups[largest] = row_groups[largest][-1:], row_groups[largest][:-1]
    return row_groups


def _assign_k_classes(class_count: int, site_count: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return a 0/1 matrix of shape (classes, sites) with `k` classes per site, or more if that covers too few."""
    if site_count * k < class_count:
        log.warning(
            "%d sites with %s each cannot hold all %d classes, so some hold more.",
            site_count,
            format_count(k, "class", "classes"),
            class_count,
        )
    assignments = np.arange(max(site_count * min(k, class_count), class_count))
    fractions = np.zeros((class_count, site_count))
    fractions[rng.permutation(class_count)[assignments % class_count], assignments * site_count // len(assignments)] = 1
    return fractions


def compute_normalised_entropy(counts: np.ndarray) -> float:
    """Return the Shannon entropy of the class `counts`, divided by its maximum for that number of classes."""
    fractions = counts[counts > 0] / counts.sum()
    return float(-(fractions @ np.log(fractions)) / math.log(len(counts))) if len(counts) > 1 else 0.0


def _undersample_to_entropy(
    y: np.ndarray, rows: np.ndarray, min_entropy: float, rng: np.random.Generator
) -> np.ndarray:
    """Cap the classes among `rows` at the largest size that gives `min_entropy`, and return the kept row indices."""
    counts = np.bincount(y[rows], minlength=y.max() + 1)
    low, high = int(counts[counts > 0].min()), int(counts.max())
    while low < high:
        cap = (low + high + 1) // 2
        low, high = (
            (cap, high) if compute_normalised_entropy(np.minimum(counts, cap)) >= min_entropy else (low, cap - 1)
        )
    return np.sort(
        np.concatenate([rng.permutation(rows[class_rows])[:low] for class_rows in _group_rows(y[rows], len(counts))])
    )


def _apply_mixed_scenario(
    y: np.ndarray, row_groups: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    kept = {
        site: _undersample_to_entropy(y, rows, rng.uniform(*MIXED_ENTROPY_RANGE), rng)
        for site, rows in row_groups.items()
        if compute_normalised_entropy(np.bincount(y[rows], minlength=y.max() + 1)) > MIN_MIXED_ENTROPY
    }
    if not kept:
        raise UserError(f"--split entropy:mixed found no site whose entropy is above {MIN_MIXED_ENTROPY}. Use another.")
    rows = sum(map(len, kept.values()))
    log.info("The mixed scenario keeps %d of %d sites, and %s of %s rows.", len(kept), len(row_groups), rows, len(y))
    return kept


def _parse_split_parameter(split: str, convert: Callable[[str], float]) -> float:
    """Return the positive number after the colon in `split`, or raise `UserError`."""
    try:
        if 0 < (value := convert(split.partition(":")[2])) <= 1e9:
            return value
    except ValueError:
        pass
    raise UserError(f"--split {split} needs a positive number after the colon, as in dirichlet:0.5 or classes:2.")


def _partition_by_split(table: Table, site_count: int, split: str, rng: np.random.Generator) -> RowGroups:
    if not 1 <= site_count <= len(table):
        raise UserError(f"--sites is {site_count}. Give a number from 1 to the number of rows, {len(table):,}.")
    kind = split.partition(":")[0]
    if split == "iid":
        return _group_rows(rng.permutation(len(table)) % site_count, site_count)
    if kind not in ("dirichlet", "classes") and split not in ("entropy:basic", "entropy:balanced", "entropy:mixed"):
        raise UserError(f"There is no split {split!r}. Give {SPLIT_NAMES}.")
    y = _get_class_indices(table, split)
    class_count = int(y.max()) + 1
    if kind == "classes":
        k = int(_parse_split_parameter(split, int))
        return _partition_by_fractions(
            y, _assign_k_classes(class_count, site_count, k if site_count > 1 else class_count, rng), rng
        )
    if split == "entropy:balanced":
        order = np.concatenate([rng.permutation(rows) for rows in _group_rows(y, class_count)])
        return [np.sort(order[site::site_count]) for site in range(site_count)]
    # Without a device column, a skewed partition approximates each device's own traffic.
    alpha = _parse_split_parameter(split, float) if kind == "dirichlet" else BASIC_SCENARIO_ALPHA
    return _partition_by_fractions(y, rng.dirichlet(np.full(site_count, alpha), class_count), rng)


def _partition_by_column(table: Table, column: str) -> dict[str, np.ndarray]:
    """Return the row indices for each value of `column`, ignoring case."""
    columns = {series.name: series for series in (*table.metadata, *table.features)}
    if (name := find_column(columns, column)) is None:
        raise UserError(f"--site-column {column!r} is not a column. Choose from {format_list(columns, max_count=20)}.")
    sites = normalize_text(columns[name]).fill_null("(none)").alias("site").to_frame().with_row_index("row")
    groups = sites.group_by(pl.col("site").str.to_lowercase().alias("key")).agg(pl.col("site").min(), "row")
    return dict(sorted(zip(groups["site"], (rows.to_numpy() for rows in groups["row"]), strict=True)))


def partition_table(
    table: Table, *, sites: int | None = None, split: str = "iid", column: str | None = None, seed: int = 0
) -> dict[str, Table]:
    """Return each site's table: one site per value of `column`, or else `sites` sites by one of `SPLIT_NAMES`."""
    rng, split = np.random.default_rng(seed), split.strip().lower()
    if column is None:
        unnamed_groups = _partition_by_split(table, 1 if sites is None else sites, split, rng)
        row_groups = {
            f"site-{number:0{len(str(len(unnamed_groups)))}}": rows for number, rows in enumerate(unnamed_groups, 1)
        }
    elif sites is None and split in ("iid", "entropy:basic", "entropy:mixed"):
        row_groups = _partition_by_column(table, column)
    else:
        raise UserError("--site-column already says which site has which rows. Leave out --sites and --split.")
    if split == "entropy:mixed":
        row_groups = _apply_mixed_scenario(_get_class_indices(table, split), row_groups, rng)
    if [len(rows) for rows in row_groups.values()] == [len(table)]:
        return dict.fromkeys(row_groups, table)
    ordered_table = table.take(np.concatenate([*row_groups.values()]))
    ends = np.cumsum([*map(len, row_groups.values())]).tolist()
    return {
        site: ordered_table.take(slice(end - len(row_groups[site]), end))
        for site, end in zip(row_groups, ends, strict=True)
    }
