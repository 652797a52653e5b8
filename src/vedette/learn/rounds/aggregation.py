"""Aggregation rules. A rule is a function that maps one round's `Updates` to the change in the global weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vedette.learn.options.networks import NetworkOptions
from vedette.support.errors import UserError

MAX_WEIGHT_OVER_MEDIAN = 3.0
"""Robust aggregation caps each site's row count at this multiple of the median."""


@dataclass(frozen=True)
class Updates:
    """The sites' updates in one round, sorted by site name. Custom rules receive this, so the fields are public."""

    sites: tuple[str, ...]
    changes: np.ndarray
    """Shape (sites, weights): each site's trained weights minus the weights that it received."""
    rows: np.ndarray
    """The number of training rows that each site reports."""
    losses: np.ndarray
    """Each site's mean training loss."""
    weights: np.ndarray
    """The global weight vector."""
    previous: np.ndarray
    """The last change in the global weights. It is all zeros in round 1."""
    round: int
    """The round number, from 1."""

    def take(self, selection: np.ndarray) -> Updates:
        """Return the updates that `selection`, a boolean mask or an index array, selects."""
        sites = tuple(np.array(self.sites)[selection].tolist())
        return replace(
            self, sites=sites, changes=self.changes[selection], rows=self.rows[selection], losses=self.losses[selection]
        )

    @property
    def norms(self) -> np.ndarray:
        """The L2 norm of each site's change."""
        return np.sqrt(np.einsum("ij,ij->i", self.changes, self.changes, dtype=np.float64))


AggregationRule = Callable[[Updates], np.ndarray]


def average_changes(updates: Updates, site_weights: np.ndarray) -> np.ndarray:
    return (site_weights / site_weights.sum()).astype(np.float32) @ updates.changes


def cap_row_counts(rows: np.ndarray) -> np.ndarray:
    """Return `rows`, capped at a multiple of their lower median. The lower median also bounds one of two sites."""
    return np.minimum(rows, MAX_WEIGHT_OVER_MEDIAN * np.quantile(rows, 0.5, method="lower"))


def aggregate_fedavg(updates: Updates) -> np.ndarray:
    """Return the mean change, weighted by row count (McMahan et al. 2017). FedProx aggregates in the same way."""
    return average_changes(updates, updates.rows)


def compute_attention_weights(updates: Updates) -> np.ndarray:
    """Return softmax(log(rows) + cosine(change, mean change)), which favours sites that align with the mean."""
    mean = aggregate_fedavg(updates)
    cosines = updates.changes @ mean / np.maximum(updates.norms * np.linalg.norm(mean), 1e-30)
    scores = updates.rows * np.exp(cosines)
    return scores / scores.sum()


def aggregate_attention(updates: Updates) -> np.ndarray:
    return average_changes(updates, compute_attention_weights(updates))


def aggregate_clipped(updates: Updates) -> np.ndarray:
    """Clip each change to the median norm (Sun et al. 2019), and return the mean weighted by capped row counts."""
    norms, rows = np.maximum(updates.norms, 1e-30), cap_row_counts(updates.rows)
    return (rows / rows.sum() * np.minimum(1, np.median(norms) / norms)).astype(np.float32) @ updates.changes


def aggregate_median(updates: Updates) -> np.ndarray:
    """Return the coordinate-wise median (Yin et al. 2018)."""
    return np.median(updates.changes, axis=0)


def aggregate_trimmed_mean(updates: Updates, malicious_fraction: float) -> np.ndarray:
    """Return the coordinate-wise mean, with `malicious_fraction` trimmed from each end (Yin et al. 2018)."""
    site_count = len(updates.sites)
    trim_count = _count_assumed_malicious(site_count, malicious_fraction)
    return np.sort(updates.changes, axis=0)[trim_count : site_count - trim_count].mean(axis=0)


def select_krum_sites(updates: Updates, malicious_fraction: float) -> np.ndarray:
    """Return the indices that Multi-Krum selects (Blanchard et al. 2017).

    With n sites, of which f are assumed malicious, these are the n - f changes with the lowest summed squared distance
    to their n - f - 2 nearest neighbours.
    """
    site_count = len(updates.sites)
    malicious_count = _count_assumed_malicious(site_count, malicious_fraction)
    changes = updates.changes.astype(np.float64)
    products = changes @ changes.T
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    scores = np.sort(distances, axis=1)[:, 1 : max(site_count - malicious_count - 1, 2)].sum(axis=1)
    return np.sort(np.argsort(scores, kind="stable")[: site_count - malicious_count])


def aggregate_krum(updates: Updates, malicious_fraction: float) -> np.ndarray:
    selected = updates.take(select_krum_sites(updates, malicious_fraction))
    return average_changes(selected, cap_row_counts(selected.rows))


def _count_assumed_malicious(site_count: int, fraction: float) -> int:
    """Return `fraction` of `site_count`, rounded up, but fewer than half of the sites."""
    return min(int(np.ceil(site_count * fraction - 1e-9)), (site_count - 1) // 2)


def get_aggregation_rule(options: NetworkOptions) -> AggregationRule:
    if callable(options.aggregate):
        return partial(_call_custom_rule, options.aggregate)
    rules: dict[str, AggregationRule] = {
        "fedavg": aggregate_fedavg,
        "fedprox": aggregate_fedavg,
        "attention": aggregate_attention,
        "clip": aggregate_clipped,
        "median": aggregate_median,
        "trimmed-mean": partial(aggregate_trimmed_mean, malicious_fraction=options.bad_share),
        "krum": partial(aggregate_krum, malicious_fraction=options.bad_share),
    }
    return rules[options.aggregate]


def _call_custom_rule(rule: AggregationRule, updates: Updates) -> np.ndarray:
    """Call a user's `rule`, and validate its result. It receives copies of the hub's arrays, and may modify them."""
    change = np.asarray(rule(replace(updates, weights=updates.weights.copy(), previous=updates.previous.copy())))
    if change.shape != updates.weights.shape or change.dtype.kind not in "fiu":
        description = f"an array of shape {change.shape}" if change.ndim else repr(change.item())[:60]
        raise UserError(
            f"The aggregation rule returned {description}. It must return the change in the weights: "
            f"{len(updates.weights):,} numbers, like one row of updates.changes."
        )
    if not np.isfinite(change).all():
        raise UserError(f"The aggregation rule returned NaN or infinity in round {updates.round}. Check its divisions.")
    return change.astype(np.float32)
