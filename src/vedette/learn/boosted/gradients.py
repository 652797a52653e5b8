"""A site's part in boosting: it keeps its rows' scores, and turns their gradients into integer histogram weights.

A tree's histogram has *channels* where the forest's has classes. The first two sum the magnitudes of the gradients of
the rows outside and inside the tree's class. The others count rows, for the rule on small nodes.
"""

from dataclasses import dataclass

import numpy as np

from vedette.federation.steps import SiteContext, register_step
from vedette.kernels.jit import kernel
from vedette.learn.boosted.predict import SCORE_SCALE, add_scores, pack_scores
from vedette.learn.forest.bins import bin_distinct_rows
from vedette.learn.forest.histogram import GrowthState, RowSamples, get_histogram_spec
from vedette.learn.forest.level import HistogramLayout
from vedette.learn.forest.predict import has_valid_indices, pack_nodes
from vedette.learn.forest.sampling import SAMPLE_PROBABILITY, get_distinct_rows
from vedette.learn.options.forest import MAX_TREES
from vedette.learn.rows import mix_bits
from vedette.support.bundle import Arrays
from vedette.support.threads import run_in_chunks

GRADIENT_CHANNEL_COUNT = 2
_CHUNK_ROWS = 2**15
_SALT_STREAM = 2**16  # Above the streams of `DistinctRows.draw_samples`.
_EXPONENTIALS = np.rint(2**24 * np.exp(-np.arange(18 * SCORE_SCALE) / SCORE_SCALE))
"""The softmax numerator, by a score's distance below the highest. Rounding hides differences between CPUs' `exp`."""


@dataclass(frozen=True)
class BoostingState:
    """Site state from one round to the next, for the distinct rows."""

    bins: np.ndarray
    scores: np.ndarray
    """int64, with shape (classes, rows)."""

    def add_trees(
        self,
        tree_count: int,
        thread_count: int,
        *,
        column: np.ndarray,
        cut: np.ndarray,
        left: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        """Add a round's trees to the scores. Raise ValueError for a bad index, as the kernel does not check bounds."""
        expected = [(np.dtype(dtype), (len(left),)) for dtype in ("u4", "u4", "u4", "i2")]
        if (
            [(array.dtype, array.shape) for array in (column, cut, left, scores)] != expected
            or len(left) < tree_count
            or not has_valid_indices(column, left, self.bins.shape[1])
        ):
            raise ValueError("The previous round's trees are malformed.")
        nodes, votes = pack_nodes(column, cut, left), pack_scores(scores)
        run_in_chunks(
            lambda chunk: add_scores(self.bins[chunk], tree_count, nodes, votes, self.scores[:, chunk]),
            len(self.bins),
            _CHUNK_ROWS,
            thread_count,
        )


@register_step(get_histogram_spec)
def sum_root_gradients(
    site: SiteContext,
    *,
    word_count: int,
    round_index: int,
    class_weights: np.ndarray,
    count_channels: np.ndarray,
    units: np.ndarray,
    **arrays: np.ndarray,
) -> Arrays:
    """Start a round, and return the histogram of its roots.

    `count_channels` has the channel that counts each class's rows, and `units` each tree's fixed-point resolution.
    `arrays` are a `HistogramLayout`, with `FeatureBins.to_arguments` in round 0 and the previous trees in later rounds.
    """
    layout = HistogramLayout(*(arrays.pop(name) for name in HistogramLayout._fields))
    rows, tree_count, class_count = get_distinct_rows(site), len(units), len(class_weights)
    if round_index == 0:
        scores = np.zeros((class_count, len(rows.y)), np.int64)
        site.state[BoostingState] = BoostingState(bin_distinct_rows(site, **arrays), scores)
    state = site.state[BoostingState]
    if (
        not rows.y.max(initial=0) < class_count == len(state.scores) <= tree_count <= MAX_TREES
        or tree_count % class_count
        or count_channels.shape != (class_count,)
        or count_channels.dtype != np.uint32
    ):
        raise ValueError(f"{tree_count} trees for {class_count} classes do not fit the site's rows.")
    if round_index:
        state.add_trees(tree_count, site.thread_count, **arrays)

    rng = np.random.default_rng([site.secret, site.dropout_count, _SALT_STREAM, round_index])
    salts = rng.integers(2**64, size=tree_count, dtype="u8")
    labels, weights, samples = np.zeros((3, tree_count, len(rows.y) + 1), np.uint32)
    factors = class_weights.reshape(1, class_count) / units.reshape(tree_count, 1)
    sizes = _quantise_gradients(
        state.scores, rows.y, rows.hashes, rows.copies, factors, salts, _EXPONENTIALS, labels, weights, samples
    )
    samples = samples[:, : sizes.max() + 1]
    growth = site.state[GrowthState] = GrowthState(
        state.bins,
        max(GRADIENT_CHANNEL_COUNT, int(count_channels.max()) + 1),
        RowSamples.create_at_roots(labels, weights, samples.copy(), sizes.copy()),
        RowSamples.create_at_roots(count_channels[rows.y], rows.copies, samples.copy(), sizes),
    )
    return growth.count_root_rows(layout, word_count, site.thread_count)


@kernel
def _quantise_gradients(
    scores: np.ndarray,
    y: np.ndarray,
    hashes: np.ndarray,
    copies: np.ndarray,
    factors: np.ndarray,
    salts: np.ndarray,
    exponentials: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    samples: np.ndarray,
) -> np.ndarray:
    """Fill each tree's `labels`, `weights` and `samples`, and return the sample sizes.

    A weight is the magnitude of the softmax loss's gradient times `factors[tree, class]`, rounded stochastically by the
    row's hash. The rounding is unbiased, and drops most rows that are already predicted well. It precedes the
    multiplication by `copies`, so the total is the same if the copies are at different sites.
    """
    class_count, sizes = len(scores), np.zeros(len(salts), np.int64)
    trees_per_class, odds = len(salts) // class_count, np.empty(class_count)
    for row in range(len(y)):
        highest, total = scores[0, row], 0.0
        for label in range(class_count):
            highest = max(highest, scores[label, row])
        for label in range(class_count):
            odds[label] = exponentials[min(highest - scores[label, row], len(exponentials) - 1)]
            total += odds[label]
        for label in range(class_count):
            is_member = y[row] == label
            gradient = abs(is_member - odds[label] / total)
            for tree in range(label * trees_per_class, (label + 1) * trees_per_class):
                bits = mix_bits(hashes[row] ^ salts[tree])
                is_drawn = np.int64(bits >> np.uint64(40)) < SAMPLE_PROBABILITY * 2**24
                weight = np.int64(gradient * factors[tree, y[row]] + np.int64(bits & np.uint64(2**24 - 1)) / 2**24)
                if weight and is_drawn:
                    labels[tree, row], weights[tree, row] = is_member, weight * copies[row]
                    samples[tree, sizes[tree]] = row
                    sizes[tree] += 1
    return sizes
