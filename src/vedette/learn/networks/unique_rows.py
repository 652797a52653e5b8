"""A site's rows for full-batch training. Duplicate rows are merged into one weighted row, and read in blocks."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from vedette.federation.steps import SiteContext
from vedette.learn.networks.steps import TrainingState
from vedette.learn.rows import hash_rows

MAX_BLOCK_VALUES = 1 << 21

RowSubset = Literal["rows", "labelled", "validation"]
"""The name of a row set in `TrainingState`."""


def iter_unique_row_blocks(
    site: SiteContext, subset: RowSubset, values_per_row: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (encoded inputs as float64, labels, multiplicities) for blocks of the distinct rows in `subset`.

    `values_per_row` is the caller's working memory per row, which limits the block size.
    """
    state = site.state[TrainingState]
    rows = getattr(state, subset)
    if subset not in state.unique_rows:
        # The rows' stored hashes also cover the features that selection dropped, so they are recomputed.
        keys = hash_rows(rows.x, 0) + (rows.y + 1).astype(np.uint64)
        state.unique_rows[subset] = np.unique(keys, return_index=True, return_counts=True)[1:]
    indices, multiplicities = state.unique_rows[subset]
    block_size = int(np.clip(MAX_BLOCK_VALUES // max(values_per_row, state.architecture.inputs), 1, 1024))
    for start in range(0, len(indices), block_size):
        block = rows.take(indices[start : start + block_size])
        yield (
            state.encoding.transform(block.x).astype(np.float64),
            block.y,
            multiplicities[start : start + block_size].astype(np.float64),
        )
