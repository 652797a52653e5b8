"""`--screen` for networks: the hub caps each site's weight, clips its update, and rejects anomalous updates.

Honest sites with different classes send very different updates, so no test compares directions between sites.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vedette.federation.steps import Step
from vedette.learn.rounds.aggregation import Updates, cap_row_counts
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays
from vedette.support.messages import escape_unprintable, log
from vedette.tables.class_names import normalize_class_name

MIN_SITES = 3
"""The minimum number of updates that have a majority to compare with."""
CLIP_NORM_RATIO, MAX_NORM_RATIO = 2.0, 10.0
"""Multiples of the typical norm. An update is clipped to the first, and rejected above the second."""
MIN_PROFILE_SIMILARITY = 0.1
"""An update is noise if `_compute_profile_similarity` is below this, and its alignment is also too low."""
MIN_ALIGNMENT_SIGMAS = 5.0
"""The minimum alignment with the site's earlier updates, as `_SiteHistory.add_direction` measures it."""
DIRECTION_DECAY = 0.85
"""The decay per round of the weights in a site's mean update direction."""
DRIFT_RATIO = 0.75
"""A site drifts if its updates' dispersion and its mean's profile similarity are below this fraction of the median."""
LAGGING_LOSS_RATIO = 10.0
"""A site whose loss exceeds this multiple of the median has not converged, so it is exempt from the drift test."""
MIN_HISTORY_UPDATES = 4
"""The minimum number of updates from a site before its history is tested."""
MIN_DISPUTED_FRACTION, MIN_DISPUTED_ROWS, MIN_DISPUTED_RATIO = 0.02, 10, 5.0
"""Benign rows that are predicted as attacks must reach this fraction, count and multiple of the median fraction."""
MAX_REJECTIONS = 3
"""After this many rejected updates, all further updates from the site are rejected."""


def _cap_replies(step: Step, arguments: dict[str, Any], replies: dict[str, Arrays]) -> dict[str, Arrays]:
    """Scale each reply that has a `rows` count down to the capped count. Drop those whose count is not positive."""
    if "rows" not in step.get_reply_spec(**arguments):
        return replies
    replies = {site: reply for site, reply in replies.items() if reply["rows"] > 0}
    rows = np.array([reply["rows"] for reply in replies.values()], float)
    return {
        site: {name: np.asarray(array * fraction).astype(array.dtype) for name, array in reply.items()}
        for (site, reply), fraction in zip(replies.items(), cap_row_counts(rows) / rows, strict=True)
    }


@contextmanager
def cap_site_weights(run: TrainingRun) -> Iterator[None]:
    """Under `--screen`, cap each site's weight in every enclosed sum whose reply has a `rows` count."""
    previous_inspector = run.federation.inspector
    if run.options.screen:
        run.federation.inspector = _cap_replies
    try:
        yield
    finally:
        run.federation.inspector = previous_inspector


def _compute_profile_similarity(vectors: np.ndarray) -> np.ndarray:
    """Return the correlation of each vector's absolute values with their coordinate-wise median, over its median.

    Training changes some weights much more than others, and this profile is similar at all honest sites. If the median
    correlation is 0.2 or less, there is no common profile, and every result is 1.
    """
    magnitudes = np.abs(vectors)
    median_profile = np.median(magnitudes, axis=0)
    magnitudes -= magnitudes.mean(axis=1, keepdims=True)
    median_profile -= median_profile.mean()
    norm_products = np.linalg.norm(magnitudes, axis=1) * np.linalg.norm(median_profile)
    correlations = magnitudes @ median_profile / np.maximum(norm_products, 1e-30)
    median_correlation = np.median(correlations)
    return correlations / median_correlation if median_correlation > 0.2 else np.ones(len(vectors))


@dataclass
class _SiteHistory:
    """The hub's statistics on one site's past updates."""

    direction: np.ndarray
    """The exponentially weighted mean of its updates, each normalised to unit length."""
    disputed_fractions: list[float] = field(default_factory=list)
    """Per round: the fraction of its benign rows predicted as attacks, or 0 if that was below the thresholds."""
    losses: list[float] = field(default_factory=list)
    weight: float = 0.0
    update_count: int = 0

    def add_direction(self, direction: np.ndarray) -> float:
        """Add the unit vector `direction` to the mean, and return its alignment with the previous mean.

        The alignment is their absolute cosine, in standard deviations of the cosine with a random direction.
        """
        norm = float(np.linalg.norm(self.direction))
        alignment = abs(float(direction @ self.direction)) / norm * len(direction) ** 0.5 if norm else np.inf
        self.weight, self.update_count = DIRECTION_DECAY * self.weight + 1, self.update_count + 1
        self.direction += (direction - self.direction) / self.weight
        return alignment


def _detect_drift(histories: list[_SiteHistory]) -> np.ndarray:
    """Return whether each site's updates have a constant bias.

    A small bias is undetectable in one update. In the mean of several, the training noise cancels and the bias remains.
    """
    has_history = np.array([history.update_count >= MIN_HISTORY_UPDATES for history in histories])
    is_drifting = np.zeros(len(histories), bool)
    if has_history.sum() >= MIN_SITES:
        means = np.stack([history.direction for history in histories])[has_history]
        dispersion = 1 - np.einsum("ij,ij->i", means, means)
        is_concentrated = dispersion < DRIFT_RATIO * np.median(dispersion)
        is_drifting[has_history] = is_concentrated & (_compute_profile_similarity(means) < DRIFT_RATIO)
    return is_drifting


class UpdateScreener:
    """Screens the updates of successive rounds, and records each rejected site's reason in the run's notes."""

    def __init__(self, run: TrainingRun) -> None:
        self._run = run
        self._histories: dict[str, _SiteHistory] = {}
        self._rejection_counts: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        self._peak_norm = 0.0
        """The highest typical norm so far, scaled to the full learning rate."""
        classes_by_site = {
            site: set(map(normalize_class_name, metadata.classes))
            for site, metadata in run.federation.site_metadata.items()
        }
        holder_counts = Counter(name for names in classes_by_site.values() for name in names)
        self._sole_class_holders = {
            site for site, names in classes_by_site.items() if any(holder_counts[name] == 1 for name in names)
        }

    def filter_updates(
        self, updates: Updates, replies: dict[str, Arrays], learning_rate_scale: float
    ) -> tuple[Updates, dict[str, str]]:
        """Return the accepted updates, clipped and with capped row counts, and the reason for each rejected site."""
        norms = np.maximum(updates.norms, 1e-30)
        # Small sites take few steps, so the quantile is above the median. It tolerates a third of malicious sites.
        typical_norm = float(np.quantile(norms, 0.65, method="lower"))
        # After most sites have converged, one that has not may still send updates as large as their earlier ones.
        self._peak_norm = max(self._peak_norm, typical_norm / learning_rate_scale)
        typical_norm = max(typical_norm, self._peak_norm * learning_rate_scale / CLIP_NORM_RATIO)
        rejections = self._find_anomalies(updates, norms / typical_norm, replies) if len(norms) >= MIN_SITES else {}
        self._rejection_counts.update(rejections.keys())
        rejections |= {
            site: self._reasons.get(site, "")
            for site in updates.sites
            if site not in rejections and self._rejection_counts[site] >= MAX_REJECTIONS
        }
        for site, reason in rejections.items():
            if site not in self._reasons:
                log.warning("Screening leaves out %s in round %d: %s.", escape_unprintable(site), updates.round, reason)
                self._run.notes.setdefault("screened", {})[site] = self._reasons[site] = reason
        clip_factors = np.minimum(1, CLIP_NORM_RATIO * typical_norm / norms).astype(np.float32)[:, None]
        clipped = replace(updates, changes=updates.changes * clip_factors, rows=cap_row_counts(updates.rows))
        return clipped.take(np.array([site not in rejections for site in updates.sites])), rejections

    def _find_anomalies(self, updates: Updates, norms: np.ndarray, replies: dict[str, Arrays]) -> dict[str, str]:
        """Update the site histories, and return the reason for each site that fails a test. `norms` are relative."""
        directions = updates.changes / np.maximum(updates.norms, 1e-30).astype(np.float32)[:, None]
        histories = [
            self._histories.setdefault(site, _SiteHistory(np.zeros_like(updates.weights))) for site in updates.sites
        ]
        alignments = np.array(list(map(_SiteHistory.add_direction, histories, directions, strict=True)))
        has_atypical_profile = _compute_profile_similarity(directions) < MIN_PROFILE_SIMILARITY
        for history, loss in zip(histories, updates.losses, strict=True):
            history.losses.append(float(loss))
        # The only site with a class legitimately sends larger updates for longer. It is exempt from two tests.
        is_checked = np.array([site not in self._sole_class_holders for site in updates.sites])
        # A site with more rows takes more steps, so its update may be larger.
        max_norms = MAX_NORM_RATIO * np.sqrt(np.maximum(updates.rows / np.median(updates.rows), 1))
        is_biased = (
            is_checked & (updates.losses <= LAGGING_LOSS_RATIO * np.median(updates.losses)) & _detect_drift(histories)
        )
        tests = {
            "its updates have a constant bias that training does not produce": is_biased,
            "its update resembles random noise": (alignments < MIN_ALIGNMENT_SIGMAS) & has_atypical_profile,
            f"its update has over {MAX_NORM_RATIO:g} times the typical norm": is_checked & (norms > max_norms),
        }
        rejections = {
            updates.sites[index]: reason for reason, has_failed in tests.items() for index in np.flatnonzero(has_failed)
        }
        confusions = {site: reply["confusion"] for site, reply in replies.items() if "confusion" in reply}
        return self._find_label_disputes(confusions) | rejections

    def _find_label_disputes(self, confusions: dict[str, np.ndarray]) -> dict[str, str]:
        """Return the reason for each site whose benign rows the global model persistently predicts as attacks.

        The model learns atypical benign traffic, so the false positives or the loss of such a site fall. It never
        learns rows that other sites label as attacks.
        """
        is_benign = self._run.schema.is_benign
        counts = {
            site: (matrix[is_benign][:, ~is_benign].sum(), matrix[is_benign].sum())
            for site, matrix in confusions.items()
        }
        fractions = {
            site: false_positives / rows
            for site, (false_positives, rows) in counts.items()
            if rows >= MIN_DISPUTED_ROWS
        }
        if len(fractions) < MIN_SITES:
            return {}
        median_fraction = float(np.quantile(list(fractions.values()), 0.5, method="lower"))
        threshold = max(MIN_DISPUTED_FRACTION, MIN_DISPUTED_RATIO * median_fraction)
        rejections = {}
        for site, fraction in fractions.items():
            disputed, losses = self._histories[site].disputed_fractions, self._histories[site].losses
            disputed.append(fraction if fraction > threshold and counts[site][0] >= MIN_DISPUTED_ROWS else 0.0)
            if (
                len(disputed) >= MIN_HISTORY_UPDATES
                and min(disputed[-3:]) > 0
                and all(series[-1] > 0.7 * series[-3] for series in (disputed, losses))
            ):
                rejections[site] = f"{fraction:.0%} of the rows that it labels benign resemble other sites' attacks"
        return rejections
