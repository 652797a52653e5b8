"""The hub's consistency checks on the histograms while the trees grow."""

from typing import Protocol, runtime_checkable

import numpy as np

from vedette.learn.forest.level import NodeCounts, TreeLevel
from vedette.support.errors import UserError


def validate_counts(counts: NodeCounts, expected: np.ndarray | None) -> str | None:
    """Return why `counts` are impossible, or None. `expected` has each node's class counts according to its parent."""
    if not counts.is_consistent:
        return "the columns of one node count different rows"
    if expected is not None and (counts.class_counts != expected).any():
        return "a node's children do not add up to it"
    return None


class HistogramValidator:
    """Validates the summed histograms of one forest. `max_rows` is an upper bound on a tree's rows of each class."""

    def __init__(self, max_rows: np.ndarray | None = None) -> None:
        self._max_rows = max_rows
        self._child_counts: np.ndarray | None = None

    def validate_level(
        self, level: TreeLevel, total: NodeCounts, probes: np.ndarray, buckets: np.ndarray
    ) -> np.ndarray:
        """Validate a level whose nodes are cut at `buckets` of `probes`, and return each child's row count."""
        reason = validate_counts(total, self._child_counts)
        if self._max_rows is not None and (total.class_counts > self._max_rows).any():
            reason = "a tree holds more rows than there are, as it would after a negative count"
        if reason:
            raise UserError(
                f"The sites' counts cannot be true: {reason}. A site is broken or dishonest. "
                "Train with --screen to find it and leave it out."
            )
        self._child_counts = total.count_children(probes, buckets)
        return self._child_counts.sum(axis=1)

    def advance_level(self, opened_nodes: np.ndarray) -> None:
        """Continue with the children at the indices `opened_nodes`. If there are none, the forest is complete."""
        assert self._child_counts is not None
        self._child_counts = self._child_counts[opened_nodes]


@runtime_checkable
class ValidatorFactory(Protocol):
    """A federation inspector that replaces the default validator, as screening does."""

    def create_validator(self) -> HistogramValidator: ...
