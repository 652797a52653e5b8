"""Incident prototypes: the mean feature vector of the example incidents of each class and headline kind.

Sites contribute only sums. `detect.incident_features` defines the vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, Step, register_step
from vedette.learn.report import NamingReport
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.tables.class_names import normalize_class_name
from vedette.tables.table import IncidentExample

KIND_COUNT, FEATURE_COUNT = 100, 345
"""The number of headline kinds, and the length of a feature vector. Both are part of the model file's format."""
MIN_ATTACK_SIMILARITY, MIN_NORMAL_SIMILARITY = 0.6, 0.8
MIN_SIMILARITY_MARGIN = 0.02
"""The amount by which the most similar class must lead the next one."""
MAX_FEATURE_VALUE = 2.0


class Resemblance(NamedTuple):
    """The class whose examples an incident resembles."""

    attack_name: str | None
    """None for incidents that were learned as normal."""
    similarity: float
    """exp(-d²), where d is the Euclidean distance to the prototype. It is not a probability."""


@dataclass(frozen=True)
class Prototypes:
    names: tuple[str | None, ...]
    """The attack name of each prototype, or None for normal."""
    centroids: np.ndarray
    """float32, shape (prototypes, FEATURE_COUNT)."""

    @property
    def has_attacks(self) -> bool:
        return any(name is not None for name in self.names)

    def find_resemblance(self, features: np.ndarray) -> Resemblance | None:
        """Return the class nearest to `features`, or None if it is too far or two attack classes tie.

        An attack class wins a tie with normal.
        """
        similarities = np.exp(-np.square(self.centroids - features).sum(axis=1))
        best_by_name = {self.names[index]: float(similarities[index]) for index in similarities.argsort()}
        normal_similarity = best_by_name.pop(None, 0.0)
        first, second, *_ = *sorted(best_by_name.values(), reverse=True), 0.0, 0.0
        if normal_similarity >= max(MIN_NORMAL_SIMILARITY, first + MIN_SIMILARITY_MARGIN):
            return Resemblance(None, round(normal_similarity, 2))
        if first < max(MIN_ATTACK_SIMILARITY, second + MIN_SIMILARITY_MARGIN):
            return None
        return Resemblance(max(best_by_name, key=best_by_name.__getitem__), round(first, 2))

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        return {"names": self.names}, {"centroids": self.centroids}

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, classes: Sequence[str]) -> Prototypes:
        """Invert `export_parameters`. Raise ValueError unless the arrays are valid and the names are in `classes`."""
        names, centroids = tuple(settings["names"]), arrays["centroids"]
        is_valid = centroids.dtype == np.float32 and centroids.shape == (len(names), FEATURE_COUNT)
        if not (is_valid and (np.abs(centroids) <= MAX_FEATURE_VALUE).all() and set(names) <= {None, *classes}):
            raise ValueError("its incident prototypes are malformed")
        return cls(names, centroids)


def _index_examples(site: SiteContext, attack_names: Sequence[str]) -> list[tuple[int, IncidentExample]]:
    """Return the site's examples, each with its cell: class index * KIND_COUNT + kind. Normal is the last class."""
    class_indices: dict[str | None, int] = {normalize_class_name(name): i for i, name in enumerate(attack_names)}
    class_indices[None] = len(attack_names)
    return [
        (class_indices[key] * KIND_COUNT + example.kind, example)
        for example in site.table.incident_examples
        if (key := example.attack_name and normalize_class_name(example.attack_name)) in class_indices
    ]


def _sum_site_examples(site: SiteContext, attack_names: Sequence[str], cells: np.ndarray) -> Arrays:
    counts, sums = np.zeros(len(cells), np.int64), np.zeros((len(cells), FEATURE_COUNT), np.float32)
    for cell, example in _index_examples(site, attack_names):
        counts[cells == cell] += 1
        sums[cells == cell] += example.features
    return {"counts": counts, "sums": sums}


def _build_prototypes(
    attack_names: Sequence[str], cells: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> Prototypes:
    is_used, names = counts > 0, (*attack_names, None)
    centroids = np.clip(sums[is_used] / counts[is_used, None], 0, MAX_FEATURE_VALUE).astype(np.float32)
    return Prototypes(tuple(names[cell // KIND_COUNT] for cell in cells[is_used]), centroids)


@register_step(lambda attack_names: {"counts": ArraySpec(np.int64, ((len(attack_names) + 1) * KIND_COUNT,))})
def count_examples(site: SiteContext, *, attack_names: Sequence[str]) -> Arrays:
    """Count the site's example incidents by cell."""
    cells = np.array([cell for cell, _ in _index_examples(site, attack_names)], np.int64)
    return {"counts": np.bincount(cells, minlength=(len(attack_names) + 1) * KIND_COUNT)}


@register_step(
    lambda cells, **_: {
        "counts": ArraySpec(np.int64, (len(cells),)),
        "sums": ArraySpec(np.float32, (len(cells), FEATURE_COUNT)),
    }
)
def sum_examples(site: SiteContext, *, attack_names: Sequence[str], cells: np.ndarray) -> Arrays:
    """Return the number of examples, and the sum of their feature vectors, for each of `cells`."""
    return _sum_site_examples(site, attack_names, cells)


@register_step(lambda **_: {"counts": ArraySpec(np.int64, (3,))})
def evaluate_left_out_site(
    site: SiteContext, *, attack_names: Sequence[str], cells: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> Arrays:
    """Name the site's examples with the prototypes of the other sites, which are the totals minus its own part.

    Return the numbers of examples whose class another site has, that get their own name, and that get another.
    """
    own = _sum_site_examples(site, attack_names, cells)
    prototypes = _build_prototypes(attack_names, cells, counts - own["counts"], sums - own["sums"])
    results = np.zeros(3, np.int64)
    for cell, example in _index_examples(site, attack_names):
        expected = (*attack_names, None)[cell // KIND_COUNT]
        resemblance = prototypes.find_resemblance(example.features)
        name = resemblance.attack_name if resemblance else None
        is_nameable = expected is not None and expected in prototypes.names
        results += (is_nameable, is_nameable and name == expected, name not in (None, expected))
    return {"counts": results}


def train_prototypes(run: TrainingRun) -> Prototypes | None:
    """Return the prototypes of the sites' example incidents, or None if there are none. Add the `naming` report."""
    federation = run.federation
    attack_names = [name for name in run.schema.classes if name not in run.schema.benign]

    def sum_sites(step: Step, **arguments: Any) -> Arrays:
        return federation.retry_on_dropout(lambda: federation.sum(step, attack_names=attack_names, **arguments))

    cells = np.flatnonzero(sum_sites(count_examples)["counts"] > 0)
    if not len(cells):
        return None
    totals = sum_sites(sum_examples, cells=cells)
    prototypes = _build_prototypes(attack_names, cells, totals["counts"], totals["sums"])
    if prototypes.has_attacks:
        nameable, named, wrong_names = sum_sites(evaluate_left_out_site, cells=cells, **totals)["counts"].tolist()
        example_count = int(totals["counts"][cells // KIND_COUNT < len(attack_names)].sum())
        run.notes["naming"] = NamingReport(
            examples=example_count, nameable=nameable, named=named, wrong_names=wrong_names
        )
        if missing_names := [name for name in attack_names if name not in prototypes.names]:
            log.warning(
                "A watch cannot name these attacks, because their traffic raises no incident: %s.",
                escape_unprintable(format_list(missing_names)),
            )
    return prototypes
