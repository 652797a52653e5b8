"""Find sites whose labels contradict those of other sites, from each site's counts in the small nodes of a forest.

The rows in such a *neighbourhood* are similar. Each site with rows there has one vote, whatever its row count.
"""

import numpy as np

from vedette.learn.schema import Schema

NEIGHBOURHOOD_ROWS = 60
FULL_VOTE_ROWS = 2
"""A site with fewer rows in a neighbourhood has a proportional fraction of its vote."""
MIN_OPPOSING_VOTES = 1.5
"""The votes needed to dispute a label, which is more than one site has."""
MAX_DISPUTED_BENIGN_FRACTION, MAX_DISPUTED_ATTACK_FRACTION = 0.02, 0.3
"""A site is outvoted if this fraction of its rows of one class is disputed. Attack labels are often imprecise."""
MIN_EXCESS_FACTOR = 4
"""The disputed fraction must also be this multiple of the other sites' median, as some classes are hard to separate."""
MIN_DISPUTED_ROWS = 10
"""The disputed rows must also exceed that multiple by this many per tree."""


class LabelVotes:
    """The row counts by site and class in the neighbourhoods of all trees."""

    def __init__(self, sites: list[str], schema: Schema) -> None:
        self._sites, self._schema = sites, schema
        self.tree_count = 0
        self._entries: list[np.ndarray] = []
        self._neighbourhood_count = 0

    def add_neighbourhoods(self, counts: np.ndarray) -> None:
        """Add `counts`, of shape (sites, neighbourhoods, classes). Only the non-zero entries are stored."""
        sites, neighbourhoods, labels = np.nonzero(counts)
        self._entries.append(
            np.stack([sites, neighbourhoods + self._neighbourhood_count, labels, counts[sites, neighbourhoods, labels]])
        )
        self._neighbourhood_count += counts.shape[1]

    def find_outvoted_sites(self) -> dict[str, str]:
        """Return the outvoted sites, always a minority, with reasons. Their votes are removed one site at a time."""
        entries = np.concatenate(self._entries, axis=1)
        reasons: dict[str, str] = {}
        while 2 * (len(reasons) + 1) < len(self._sites) and (worst := self._find_most_disputed_site(entries)):
            site, reason = worst
            reasons[self._sites[site]] = reason
            entries = entries[:, entries[0] != site]
        return reasons

    def _find_disputed_entries(
        self, sites: np.ndarray, neighbourhoods: np.ndarray, labels: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the majority class of each entry's neighbourhood, and whether other sites outvote its label."""
        class_count = len(self._schema.classes)
        _, voters = np.unique(neighbourhoods * len(self._sites) + sites, return_inverse=True)
        weights = counts / np.maximum(np.bincount(voters, counts), FULL_VOTE_ROWS)[voters]
        cells = neighbourhoods * class_count + labels
        votes = np.bincount(cells, weights, self._neighbourhood_count * class_count).reshape(-1, class_count)
        majority = votes.argmax(axis=1)[neighbourhoods]
        opposing_votes = votes[neighbourhoods, majority] - np.bincount(voters, weights * (labels == majority))[voters]
        supporting_votes = votes[neighbourhoods, labels] - weights
        is_outvoted = (opposing_votes >= MIN_OPPOSING_VOTES) & (opposing_votes > supporting_votes)
        return majority, (labels != majority) & is_outvoted

    def _find_most_disputed_site(self, entries: np.ndarray) -> tuple[int, str] | None:
        """Return the index of the site that exceeds the limits most and the reason, or None if no site does."""
        (sites, _, labels, counts), class_names = entries, self._schema.classes
        majority, is_disputed = self._find_disputed_entries(*entries)
        row_counts, disputed_counts = np.zeros((2, len(self._sites), len(class_names)))
        np.add.at(row_counts, (sites, labels), counts / self.tree_count)
        np.add.at(disputed_counts, (sites, labels), is_disputed * counts / self.tree_count)
        disputed_fractions = disputed_counts / np.maximum(row_counts, 1)
        excess = disputed_fractions / np.where(
            self._schema.is_benign, MAX_DISPUTED_BENIGN_FRACTION, MAX_DISPUTED_ATTACK_FRACTION
        )
        for site, class_index in np.argwhere(excess >= 1):
            is_peer = (row_counts[:, class_index] >= MIN_DISPUTED_ROWS) & (np.arange(len(row_counts)) != site)
            # A class that no other site has may be a new attack, so it is never disputed.
            median_fraction = np.median(disputed_fractions[is_peer, class_index]) if is_peer.any() else 1
            max_disputed = MIN_EXCESS_FACTOR * median_fraction * row_counts[site, class_index] + MIN_DISPUTED_ROWS
            excess[site, class_index] = min(
                excess[site, class_index], disputed_counts[site, class_index] / max_disputed
            )
        site, class_index = divmod(int(excess.argmax()), len(class_names))
        if excess[site, class_index] < 1:
            return None
        is_relevant = is_disputed & (sites == site) & (labels == class_index)
        opposing_class = np.bincount(majority, counts * is_relevant).argmax()
        return site, (
            f"other sites contradict {disputed_fractions[site, class_index]:.0%} of its rows labelled "
            f"'{class_names[class_index]}', most often with '{class_names[opposing_class]}'"
        )
