"""Trained boosted trees: their predictions, their explanations, and their form in the model file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vedette.learn.forest.predict import TreeEnsemble, sum_votes
from vedette.learn.schema import Schema
from vedette.support.bundle import Arrays
from vedette.support.stored_format import RecordSchema

SCORE_SCALE = 1024
"""Scores are logits in units of 1/1024. They are integers, so their sum is the same on every machine."""


def pack_scores(scores: np.ndarray) -> np.ndarray:
    """Return the nodes' `scores` as votes for `add_scores`. Unsigned addition is exact in two's complement."""
    return scores.astype(np.int64).view(np.uint64).reshape(-1, 1)


def add_scores(x: np.ndarray, tree_count: int, nodes: np.ndarray, votes: np.ndarray, totals: np.ndarray) -> None:
    """Add the scores of the leaves that the rows of `x` reach to `totals`, int64 of shape (classes, rows)."""
    trees_per_class = tree_count // len(totals)
    for label, class_totals in enumerate(totals.view(np.uint64)):
        sum_votes(x, label * trees_per_class, trees_per_class, nodes, votes, class_totals.reshape(-1, 1))


@dataclass(eq=False)
class BoostedTrees(TreeEnsemble):
    """Trees that each add to the score of one class. The roots are ordered by class, with equally many for each."""

    class_count: int
    tree_count: int
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    scores: np.ndarray
    """int16, per node: what it adds to the score of its tree's class if it is a leaf. See `SCORE_SCALE`."""
    fill_values: np.ndarray
    categorical: np.ndarray
    ranks: np.ndarray

    kind = "boosted"

    @cached_property
    def _votes(self) -> np.ndarray:
        return pack_scores(self.scores)

    def predict_probabilities(self, x: np.ndarray) -> np.ndarray:
        """Return the softmax of the class scores of each row of `x`, as (rows, classes)."""
        nodes, votes = self._nodes, self._votes

        def compute_odds(values: np.ndarray) -> np.ndarray:
            totals = np.zeros((self.class_count, len(values)), np.int64)
            add_scores(values, self.tree_count, nodes, votes, totals)
            return np.exp((totals - totals.max(axis=0)) / SCORE_SCALE).T

        return self._predict_in_chunks(x, self.class_count, compute_odds)

    def compute_contributions(self, x: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return each value's contribution to the logit of its row's entry in `classes` (Saabas's method)."""
        roots = np.arange(self.tree_count).reshape(self.class_count, -1)[np.asarray(classes, np.intp)]
        return (self._sum_path_changes(x, roots, lambda nodes, _: self.scores[nodes]) / SCORE_SCALE).astype(np.float32)

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        arrays = BOOSTED_TREES_SCHEMA.encode(self)
        return {name: arrays.pop(name) for name in ("classes", "trees")}, arrays

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> BoostedTrees:
        """Restore stored trees, or raise ValueError."""
        tree_count, node_count, class_count = settings["trees"], len(arrays["left"]), len(schema.classes)
        cls._validate_parameters(tree_count, arrays, schema, {"scores": (np.int16, (node_count,))}, node_count)
        if settings["classes"] != class_count or class_count < 2 or tree_count % class_count:
            raise ValueError("its boosted trees do not fit its classes")
        return BOOSTED_TREES_SCHEMA.decode({**arrays, "classes": class_count, "trees": tree_count})


BOOSTED_TREES_SCHEMA = RecordSchema(
    BoostedTrees,
    {
        "classes": "class_count",
        "trees": "tree_count",
        "column": "column",
        "threshold": "threshold",
        "left": "left",
        "scores": "scores",
        "fill": "fill_values",
        "categorical": "categorical",
        "ranks": "ranks",
    },
)
