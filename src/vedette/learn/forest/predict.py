"""A trained forest: its predictions, their explanations, and its form in the model file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vedette.kernels.jit import kernel
from vedette.learn.options.forest import MAX_DEPTH, MAX_TREES
from vedette.learn.schema import CATEGORY_BUCKET_COUNT, Schema
from vedette.support.bundle import Arrays
from vedette.support.stored_format import RecordSchema
from vedette.support.threads import run_in_chunks

PROBABILITY_SCALE = 255
"""A node stores probabilities in units of 1/255, so that the votes of `MAX_TREES` trees fit in 16 bits."""
_VOTES_PER_WORD = 4  # Four 16-bit votes are added as one 64-bit word.
_UNROLLED_LEVELS = 4
_BLOCK_ROWS = 256  # This many rows descend a tree together, and stay in the L1 cache.
_CHUNK_VALUES = 2**19
_NODE = np.dtype([("threshold", np.float32), ("column", np.uint32), ("left", np.uint32)])


def pack_nodes(column: np.ndarray, threshold: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Return the nodes as `_NODE` records. A leaf points to itself, with a threshold of NaN that no value reaches."""
    is_internal = left > 0
    fields = [np.where(is_internal, threshold, np.nan), column, np.where(is_internal, left, np.arange(len(left)))]
    return np.rec.fromarrays(fields, _NODE).view(_NODE, np.ndarray)


def has_valid_indices(column: np.ndarray, left: np.ndarray, column_count: int) -> bool:
    """Return whether each node tests a column below `column_count`, and is a leaf or has two later children."""
    has_valid_children = (left > np.arange(len(left))) & (left < len(left) - 1)
    return bool((has_valid_children | (left == 0)).all() and (column < column_count).all())


class TreeEnsemble:
    """The traversal and validation that the forest and the boosted trees share. `Forest` documents the fields."""

    tree_count: int
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    fill_values: np.ndarray
    categorical: np.ndarray
    ranks: np.ndarray

    @cached_property
    def _nodes(self) -> np.ndarray:
        return pack_nodes(self.column, self.threshold, self.left)

    def _prepare_values(self, x: np.ndarray) -> np.ndarray:
        """Return a copy of `x` with missing values filled and categories replaced by their ranks."""
        if x.shape[1:] != self.fill_values.shape:
            raise ValueError(f"The forest reads {len(self.fill_values)} columns, and was given an array of {x.shape}.")
        values = _fill_missing(np.ascontiguousarray(x, np.float32), self.fill_values)
        for column, ranks in zip(np.flatnonzero(self.categorical), self.ranks, strict=True):
            values[:, column] = get_category_ranks(x[:, column], ranks)
        return values

    def _predict_in_chunks(
        self, x: np.ndarray, class_count: int, predict_values: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return the output of `predict_values` for the prepared rows of `x`, with each row normalised to sum to 1."""
        result = np.empty((len(x), class_count), np.float32)

        def predict_chunk(chunk: slice) -> None:
            result[chunk] = predict_values(self._prepare_values(x[chunk]))
            result[chunk] /= np.einsum("rc->r", result[chunk])[:, None]

        run_in_chunks(predict_chunk, len(x), max(_BLOCK_ROWS, _CHUNK_VALUES // x.shape[1]), os.process_cpu_count() or 1)
        return result

    def _sum_path_changes(
        self, x: np.ndarray, roots: np.ndarray, get_outputs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return, per value of `x`, the total change in `get_outputs(nodes, rows)` at the splits that test it.

        `roots` has shape (rows, trees), and holds the trees that each row descends.
        """
        values, changes = self._prepare_values(x), np.zeros(x.size)
        rows, nodes = np.arange(len(x)).repeat(roots.shape[1]), roots.ravel()
        for _ in range(MAX_DEPTH):
            is_internal = self.left[nodes] > 0
            if not is_internal.any():
                break
            rows, nodes = rows[is_internal], nodes[is_internal]
            columns = self.column[nodes]
            children = self.left[nodes] + (values[rows, columns] >= self.threshold[nodes])
            change = get_outputs(children, rows).astype(float) - get_outputs(nodes, rows)
            np.add.at(changes, rows * x.shape[1] + columns, change)
            nodes = children
        return changes.reshape(x.shape)

    @staticmethod
    def _validate_parameters(
        tree_count: object, arrays: Arrays, schema: Schema, outputs: dict[str, tuple[Any, ...]], max_trees: int
    ) -> None:
        """Raise ValueError unless the stored trees fit `schema`. `outputs` has the dtype and shape of further arrays.

        Every index is validated, since the kernel does not check bounds.
        """
        node_count, column_count = len(arrays["left"]), len(schema.columns)
        expected = outputs | {
            "column": (np.uint32, (node_count,)),
            "threshold": (np.float32, (node_count,)),
            "left": (np.uint32, (node_count,)),
            "fill": (np.float32, (column_count,)),
            "categorical": (np.bool_, (column_count,)),
            "ranks": (np.uint8, (sum(schema.categorical), CATEGORY_BUCKET_COUNT + 1)),
        }
        actual = {name: (array.dtype, array.shape) for name, array in arrays.items()}
        if actual != expected or tuple(arrays["categorical"]) != schema.categorical:
            raise ValueError("its forest does not fit its columns and classes")
        if type(tree_count) is not int or not 1 <= tree_count <= min(node_count, max_trees):
            raise ValueError("its forest has an impossible number of trees")
        if not has_valid_indices(arrays["column"], arrays["left"], column_count):
            raise ValueError("a node of its forest points outside it")


@dataclass(eq=False)
class Forest(TreeEnsemble):
    """All trees' nodes in one list, roots first. Values at or above a threshold go right; missing ones go left."""

    tree_count: int
    column: np.ndarray
    """uint32, per node: the column that it tests."""
    threshold: np.ndarray
    """float32, per node. For a categorical column it is a rank."""
    left: np.ndarray
    """uint32, per node: the index of its left child, or 0 in a leaf. The right child is the next node."""
    class_probabilities: np.ndarray
    """uint8, shape (nodes, classes): weighted and rounded class fractions. They are never row counts."""
    fill_values: np.ndarray
    """float32, per column: the replacement for a missing value. NaN if the training rows had missing values."""
    categorical: np.ndarray
    """bool, per column."""
    ranks: np.ndarray
    """uint8, shape (categorical columns, hash buckets + 1): each category's rank, with the missing value last."""

    kind = "forest"

    @cached_property
    def _votes(self) -> np.ndarray:
        return np.pad(
            self.class_probabilities.astype(np.uint16),
            ((0, 0), (0, -self.class_probabilities.shape[1] % _VOTES_PER_WORD)),
        ).view(np.uint64)

    def predict_probabilities(self, x: np.ndarray) -> np.ndarray:
        """Return the mean class probabilities of the leaves that each row of `x` reaches, as (rows, classes)."""
        nodes, votes, class_count = self._nodes, self._votes, self.class_probabilities.shape[1]

        def count_votes(values: np.ndarray) -> np.ndarray:
            totals = np.zeros((len(values), votes.shape[1]), np.uint64)
            sum_votes(values, 0, self.tree_count, nodes, votes, totals)
            return totals.view(np.uint16)[:, :class_count]

        return self._predict_in_chunks(x, class_count, count_votes)

    def compute_contributions(self, x: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return each value's contribution to the probability of its row's entry in `classes` (Saabas's method).

        Each split on the row's path adds its change in that probability to the column that it tests.
        """
        classes, roots = np.asarray(classes), np.tile(np.arange(self.tree_count), (len(x), 1))
        changes = self._sum_path_changes(x, roots, lambda nodes, rows: self.class_probabilities[nodes, classes[rows]])
        return (changes / (PROBABILITY_SCALE * self.tree_count)).astype(np.float32)

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        arrays = FOREST_SCHEMA.encode(self)
        return {"trees": arrays.pop("trees")}, arrays

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> Forest:
        """Restore a stored forest, or raise ValueError."""
        outputs = {"shares": (np.uint8, (len(arrays["left"]), len(schema.classes)))}
        cls._validate_parameters(settings["trees"], arrays, schema, outputs, MAX_TREES)
        forest = FOREST_SCHEMA.decode({**arrays, "trees": settings["trees"]})
        if not forest.class_probabilities.any(axis=1).all():
            raise ValueError("a node of its forest names no class")
        return forest


FOREST_SCHEMA = RecordSchema(
    Forest,
    {
        "trees": "tree_count",
        "column": "column",
        "threshold": "threshold",
        "left": "left",
        "shares": "class_probabilities",
        "fill": "fill_values",
        "categorical": "categorical",
        "ranks": "ranks",
    },
)


def get_category_ranks(buckets: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the rank of each hash bucket in `buckets`. `fmin` maps a missing value to the last entry of `ranks`."""
    return ranks.take(np.fmin(buckets, CATEGORY_BUCKET_COUNT).clip(0).astype(np.intp))


@kernel
def _fill_missing(x: np.ndarray, fill_values: np.ndarray) -> np.ndarray:
    values = np.empty_like(x)
    for row in range(len(x)):
        for column in range(len(fill_values)):
            value, fill_value = x[row, column], fill_values[column]
            values[row, column] = fill_value if np.isnan(value) else value
    return values


@kernel
def sum_votes(
    x: np.ndarray, first_tree: int, tree_count: int, nodes: np.ndarray, votes: np.ndarray, totals: np.ndarray
) -> None:
    """Add the votes of the leaves that each row of `x` reaches to `totals`, for `tree_count` trees from `first_tree`.

    The rows of a block descend together without branching. Every few levels, those at a leaf are removed.
    """
    current_nodes = np.empty(_BLOCK_ROWS, np.uint32)
    rows = np.empty(_BLOCK_ROWS, np.uint32)
    leaves = np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(x), _BLOCK_ROWS):
        block, total = x[start : start + _BLOCK_ROWS], totals[start : start + _BLOCK_ROWS]
        for tree in range(first_tree, first_tree + tree_count):
            active_count = len(block)
            for row in range(active_count):
                current_nodes[row], rows[row] = tree, row
            for _ in range(MAX_DEPTH // _UNROLLED_LEVELS):
                for _ in range(_UNROLLED_LEVELS):
                    for index in range(active_count):
                        node = nodes[current_nodes[index]]
                        current_nodes[index] = node.left + np.uint32(block[rows[index], node.column] >= node.threshold)
                kept_count = np.uint64(0)
                for index in range(active_count):
                    reached, active_row = current_nodes[index], rows[index]
                    leaves[active_row], current_nodes[kept_count], rows[kept_count] = reached, reached, active_row
                    kept_count += np.uint64(nodes[reached].left != reached)
                active_count = int(np.int64(kept_count))
                if not active_count:
                    break
            for word in range(votes.shape[1]):
                for row in range(len(block)):
                    total[row, word] += votes[leaves[row], word]
