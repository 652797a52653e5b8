"""Row sampling for the trees. It depends on a row's hash and the site's secret, never on which site has the row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.kernels.jit import kernel
from vedette.learn.rows import EncodedRows, get_training_rows, mix_bits
from vedette.learn.schema import UNLABELLED
from vedette.support.bundle import Arrays

SAMPLE_PROBABILITY = 0.8
"""The probability that a tree uses a row. Sampling is without replacement, so a count of ten means ten rows."""
DOMINANT_ROW_PROBABILITY = 0.95
"""The same probability for a row that, with its copies, is over a tenth of its class."""
MAX_CLASS_ROWS = 2**17
"""A tree uses at most about this many rows of one class, apart from heavily repeated rows."""
SAMPLING_SLOT_COUNT = 1024
MEAN_NOISE_FACTOR = 1.5
"""The mean factor by which `DistinctRows.compute_noisy_copies` multiplies a count."""


@dataclass(frozen=True)
class ClassCounts:
    """The noisy row counts of all sites, with shape (classes, hash slots). See `DistinctRows.compute_noisy_copies`."""

    counts: np.ndarray

    @property
    def max_rows(self) -> np.ndarray:
        """Per class: an upper bound on its row count."""
        return self.counts.sum(axis=1)

    @property
    def estimated_rows(self) -> np.ndarray:
        """Per class: an estimate of its row count."""
        return self.max_rows / MEAN_NOISE_FACTOR

    def compute_subsample_probabilities(self, max_class_rows: int) -> np.ndarray:
        """Return the probability, by class and slot, with which to draw a row for about `max_class_rows` per class.

        The copies of a row are drawn together. Many copies show as an overfull slot, whose probability is raised in
        proportion.
        """
        typical_counts = np.median(self.counts, axis=1, keepdims=True) + 1
        excess_factors = np.where(self.counts > 2 * typical_counts + 15, self.counts / typical_counts, 1)
        return np.minimum(
            excess_factors * max_class_rows * MEAN_NOISE_FACTOR / (typical_counts * SAMPLING_SLOT_COUNT), 1
        ).astype(np.float32)

    def compute_tree_probabilities(self) -> np.ndarray:
        """Return the probability, by class and slot, that a tree uses a row."""
        is_dominant = 10 * self.counts > self.max_rows[:, None]
        return np.minimum(
            self.compute_subsample_probabilities(MAX_CLASS_ROWS),
            np.where(is_dominant, DOMINANT_ROW_PROBABILITY, SAMPLE_PROBABILITY),
            dtype=np.float32,
        )

    def compute_sample_weights(self, probabilities: np.ndarray) -> np.ndarray:
        """Return, per class, how many rows each row that is drawn with `probabilities` represents."""
        return np.maximum(self.max_rows, 1) / np.maximum((self.counts * probabilities).sum(axis=1), SAMPLE_PROBABILITY)

    @property
    def class_weights(self) -> np.ndarray:
        """Per class: the inverse square root of its row count, which raises the weight of rare classes."""
        return np.maximum(self.estimated_rows, 1) ** -0.5


@dataclass(frozen=True)
class DistinctRows:
    """Site state: the distinct labelled training rows, with their `indices` in the training rows and their `copies`."""

    indices: np.ndarray
    y: np.ndarray
    hashes: np.ndarray
    copies: np.ndarray

    @classmethod
    def from_rows(cls, rows: EncodedRows) -> DistinctRows:
        identities = rows.hashes + rows.y.astype(np.uint64)
        order = identities.argsort()
        ordered = identities[order]
        first_indices = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(rows)])
        copies = np.zeros(len(rows), np.uint32)
        copies[order[first_indices]] = np.diff(first_indices, append=len(rows))
        indices = np.flatnonzero((copies > 0) & (rows.y != UNLABELLED))
        return cls(indices, rows.y[indices].astype(np.uint32), rows.hashes[indices], copies[indices])

    @cached_property
    def slots(self) -> np.ndarray:
        """Each row's index in a flattened (classes, slots) array. It uses other bits of the hash than the hold-out."""
        return self.y * SAMPLING_SLOT_COUNT + ((self.hashes >> np.uint64(32)) % np.uint64(SAMPLING_SLOT_COUNT)).astype(
            np.uint32
        )

    def draw_samples(
        self, site: SiteContext, probabilities: np.ndarray, sample_count: int, stream: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `sample_count` samples as a padded matrix of row indices, and the size of each.

        `probabilities` is a scalar or has shape (classes, slots). Each `stream` gives independent samples. They also
        change after a dropout, so that the totals with and without that site do not cover the same rows.
        """
        row_probabilities = (
            probabilities.take(self.slots).astype(np.float32)
            if probabilities.ndim
            else np.full(len(self.y), probabilities)
        )
        expected = row_probabilities.sum(dtype=float)
        samples = np.empty(
            (sample_count, min(len(row_probabilities), int(expected + 10 * expected**0.5) + 50) + 1), np.uint32
        )
        salts = np.random.default_rng([site.secret, site.dropout_count, stream]).integers(
            2**64, size=sample_count, dtype="u8"
        )
        return samples, _draw_rows(self.hashes, row_probabilities, salts, samples)

    def compute_noisy_copies(self, site: SiteContext) -> np.ndarray:
        """Return each row's copies, doubled with probability 0.5: no row is omitted, and no exact total is repeated."""
        samples, sizes = self.draw_samples(site, np.array(0.5, np.float32), sample_count=1, stream=0)
        weights = self.copies.copy()
        weights[samples[0, : sizes[0]]] *= 2
        return weights


@kernel
def _draw_rows(hashes: np.ndarray, probabilities: np.ndarray, salts: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Fill one row of `samples` per salt with the indices of the drawn rows, and return the sample sizes."""
    sizes = np.empty(len(salts), np.int64)
    for sample in range(len(salts)):
        size = 0
        for row in range(len(hashes)):
            samples[sample, size] = row
            random_bits = np.float32(np.int32(mix_bits(hashes[row] ^ salts[sample]) >> np.uint64(40)))
            size += (random_bits < probabilities[row] * np.float32(2**24)) & (size + 1 < samples.shape[1])
        sizes[sample] = size
    return sizes


def get_distinct_rows(site: SiteContext) -> DistinctRows:
    return site.state[DistinctRows]


@register_step(lambda class_count: {"counts": ArraySpec(np.uint32, (class_count, SAMPLING_SLOT_COUNT))})
def count_slots(site: SiteContext, *, class_count: int) -> Arrays:
    """Find the site's distinct rows, and return their noisy counts by class and slot."""
    rows = site.state[DistinctRows] = DistinctRows.from_rows(get_training_rows(site))
    counts = np.bincount(rows.slots, rows.compute_noisy_copies(site), class_count * SAMPLING_SLOT_COUNT)
    return {"counts": counts.reshape(class_count, SAMPLING_SLOT_COUNT).astype(np.uint32)}


def collect_class_counts(federation: Federation, class_count: int) -> ClassCounts:
    return ClassCounts(
        federation.retry_on_dropout(lambda: federation.sum(count_slots, class_count=class_count))["counts"].astype(
            np.int64
        )
    )
