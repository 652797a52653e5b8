"""The cost that a swarm minimises: a k-NN's error rate on a subset of the columns, plus a penalty per column.

A k-NN model consists of its rows, so each site keeps its own, and the hub receives only the sum of their errors.
"""

from dataclasses import dataclass
from itertools import islice
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.learn.balancing import cap_class_sizes
from vedette.learn.neighbours import NeighbourIndex, scale_to_unit_range
from vedette.learn.report import SelectorDetails
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun
from vedette.learn.selection.swarm import SwarmOptimiser
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import create_progress_reporter
from vedette.support.threads import run_in_chunks

KNN_NEIGHBOURS = 4
FEATURE_PENALTY = 0.01
"""The weight of the fraction of columns kept. The error rate has the remaining weight."""
FOLD_COUNT = 5
"""One row in this many is a query, and the others are reference rows."""


@dataclass(frozen=True)
class SubsetEvaluator:
    """One site's k-NN, and the queries that test it."""

    index: NeighbourIndex
    labels: np.ndarray
    queries: np.ndarray
    query_labels: np.ndarray

    def count_errors(self, subset: np.ndarray) -> int:
        """Count the misclassified queries on the columns that `subset` flags. The nearest tied class wins a tie."""
        votes = self.labels[self.index.find_nearest(self.queries, np.flatnonzero(subset), KNN_NEIGHBOURS)].T.copy()
        winner = (votes[:, None] == votes).sum(axis=0).argmax(axis=0)
        return int(np.count_nonzero(votes[winner, np.arange(len(winner))] != self.query_labels))


@dataclass(frozen=True)
class _SwarmState:
    evaluator: SubsetEvaluator | None
    """None if the site's sample has no reference rows."""


def sample_knn_rows(
    site: SiteContext, probabilities: np.ndarray, categorical: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample rows by their class's `probabilities`, and return them scaled, their labels, and which are queries.

    A row's hash decides whether it is a query, so its copies are never among the reference rows.
    """
    rows = get_training_rows(site).select_labelled()
    rows = rows.take(site.create_rng(site.dropout_count).random(len(rows)) < probabilities[rows.y])
    return scale_to_unit_range(rows.x, categorical), rows.y, (rows.hashes >> np.uint64(32)) % np.uint64(FOLD_COUNT) == 0


@register_step(lambda **_: {"queries": ArraySpec(np.int64)})
def prepare_evaluator(site: SiteContext, *, probabilities: np.ndarray, categorical: np.ndarray) -> Arrays:
    """Build the site's k-NN, and return its number of queries."""
    x, y, is_query = sample_knn_rows(site, probabilities, categorical)
    evaluator = (
        None
        if is_query.all()
        else SubsetEvaluator(NeighbourIndex.from_rows(x[~is_query]), y[~is_query], x[is_query], y[is_query])
    )
    site.state[_SwarmState] = _SwarmState(evaluator)
    return {"queries": np.array(len(evaluator.query_labels) if evaluator else 0)}


@register_step(lambda subsets: {"errors": ArraySpec(np.int64, (len(subsets),))})
def count_subset_errors(site: SiteContext, *, subsets: np.ndarray) -> Arrays:
    """Count the k-NN's errors for each row of `subsets`, a mask of shape (subsets, columns)."""
    errors = np.zeros(len(subsets), np.int64)
    if (evaluator := site.state[_SwarmState].evaluator) is None:
        return {"errors": errors}
    if subsets.shape[1:] != evaluator.queries.shape[1:]:
        raise ValueError("The subsets do not fit the columns.")

    def count_chunk(chunk: slice) -> None:
        errors[chunk] = [evaluator.count_errors(subset) for subset in subsets[chunk]]

    run_in_chunks(count_chunk, len(subsets), 1, site.thread_count)
    return {"errors": errors}


class SamplingArguments(TypedDict):
    probabilities: np.ndarray
    categorical: np.ndarray


def get_sampling_arguments(run: TrainingRun) -> SamplingArguments:
    """Return the arguments of `sample_knn_rows`. Large classes are subsampled first, to keep the rare ones."""
    probabilities = cap_class_sizes(run.class_counts, run.options.swarm_rows) / np.maximum(run.class_counts, 1)
    return {"probabilities": probabilities, "categorical": np.array(run.schema.categorical)}


def compute_fitness(error_rates: ArrayLike, subsets: np.ndarray) -> np.ndarray:
    return (1 - FEATURE_PENALTY) * np.asarray(error_rates) + FEATURE_PENALTY * subsets.mean(axis=1)


def select_by_swarm(swarm: SwarmOptimiser, run: TrainingRun) -> tuple[list[int], SelectorDetails]:
    """Return the indices of the best subset that `swarm` finds. Each iteration is one sum, and results are cached."""
    federation, options = run.federation, run.options
    query_count = int(federation.sum(prepare_evaluator, **get_sampling_arguments(run))["queries"])
    if query_count <= 0:
        raise UserError(f"--select {options.select} has too few distinct rows to test a subset on. Try --select cfs.")
    errors: dict[bytes, int] = {}

    def compute_costs(subsets: np.ndarray) -> np.ndarray:
        if new_subsets := {key: subset for subset in subsets if (key := subset.tobytes()) not in errors}:
            error_counts = federation.sum(count_subset_errors, subsets=np.array([*new_subsets.values()]))["errors"]
            errors.update(zip(new_subsets, error_counts, strict=True))
        return compute_fitness([errors[subset.tobytes()] / query_count for subset in subsets], subsets)

    search = swarm(
        compute_costs, (options.swarm_size, len(run.schema.columns)), np.random.default_rng(options.hub_seed)
    )
    report_progress, history = create_progress_reporter("Iterations of the swarm", options.swarm_steps), []
    for iteration, best in enumerate(islice(search, options.swarm_steps + 1)):
        history.append(best)
        report_progress(iteration)
    return np.flatnonzero(history[-1][0]).tolist(), {
        "fitness": [best_cost for _, best_cost in history],
        "subsets_tried": len(errors),
    }
