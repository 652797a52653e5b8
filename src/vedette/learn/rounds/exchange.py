"""The transfer of updates from the sites to the hub, optionally filtered by CMFL (Wang et al. 2019).

Under CMFL, an update's relevance is the fraction of its signs that match the last global change. The site first replies
with the relevance alone, and uploads the update only if the hub then requests it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, Step, register_step
from vedette.support.bundle import Arrays
from vedette.support.messages import format_list, log

MAX_IRRELEVANT_UPDATES = 3
"""A site is retired after this many consecutive irrelevant updates, provided that most sites remain active."""


@dataclass
class _PendingUpdate:
    """An update that a site keeps between reporting its relevance and uploading it."""

    arrays: Arrays


def _get_upload_spec(weight_count: int, class_count: int) -> ReplySpec:
    """Return the arrays of an update. `change` and `loss` are multiplied by `rows`, so sums give FedAvg's means."""
    spec = {
        "change": ArraySpec(np.float32, (weight_count,)),
        "rows": ArraySpec(np.int64),
        "loss": ArraySpec(np.float64),
    }
    return spec | ({"confusion": ArraySpec(np.int64, (class_count, class_count))} if class_count else {})


def get_update_spec(
    weights: np.ndarray, reference_signs: np.ndarray | None = None, confusion_classes: int = 0, **_: Any
) -> ReplySpec:
    """Return the reply spec of a training step: the update, or with `reference_signs` only its relevance.

    If `confusion_classes` is a class count instead of 0, the update includes the confusion matrix of `weights`.
    """
    return (
        _get_upload_spec(len(weights), confusion_classes)
        if reference_signs is None
        else {"relevance": ArraySpec(np.float64)}
    )


def offer_update(site: SiteContext, update: Arrays, reference_signs: np.ndarray | None) -> Arrays:
    """Return a training step's reply: `update`, or with `reference_signs` its relevance, keeping it for upload."""
    if reference_signs is None:
        return update
    site.state[_PendingUpdate] = _PendingUpdate(update)
    agreement = np.sign(update["change"]) * reference_signs
    return {"relevance": np.array(np.count_nonzero(agreement > 0) / (np.count_nonzero(agreement) or 1))}


@register_step(_get_upload_spec)
def upload_update(site: SiteContext, *, weight_count: int, class_count: int) -> Arrays:
    return site.state.pop(_PendingUpdate).arrays


@dataclass
class RelevanceFilter:
    """The hub's side of CMFL. With a `threshold` of 0, every update is uploaded."""

    threshold: float
    latest: dict[str, float] = field(default_factory=dict)
    """Each site's most recent relevance."""
    _failure_counts: Counter[str] = field(default_factory=Counter)
    _retired: set[str] = field(default_factory=set)

    def get_reference_signs(self, change: np.ndarray) -> np.ndarray | None:
        """Return the signs of the global `change`, or None if CMFL is off or `change` is all zeros."""
        return np.sign(change).astype(np.int8) if self.threshold and change.any() else None

    def record_relevance(self, site: str, relevance: float) -> bool:
        """Record the `relevance` of an update from `site`, and return whether it meets the threshold."""
        self.latest[site] = relevance
        self._failure_counts[site] = 0 if relevance >= self.threshold else self._failure_counts[site] + 1
        return not self._failure_counts[site]

    def filter_active_sites(self, sites: list[str]) -> list[str]:
        """Return the `sites` that are not retired, which is always more than half of them.

        If half or more disagree with the hub's change, that change does not represent the fleet: all are reinstated.
        """
        retired = {site for site in sites if self._failure_counts[site] >= MAX_IRRELEVANT_UPDATES}
        if retired and 2 * len(retired) >= len(sites):
            log.info("%d of %d sites disagree with the hub's changes, so none is retired.", len(retired), len(sites))
            self._failure_counts.clear()
            retired = set()
        if newly_retired := sorted(retired - self._retired):
            log.warning(
                "Retired after %d consecutive irrelevant updates: %s.",
                MAX_IRRELEVANT_UPDATES,
                format_list(newly_retired),
            )
        self._retired = retired
        return [site for site in sites if site not in retired]


class UpdateExchange:
    """Requests training, and yields `(site, update)` in order of arrival. `update` is None if CMFL withheld it."""

    def __init__(
        self, federation: Federation, train_step: Step, relevance: RelevanceFilter, deadline: float | None
    ) -> None:
        self._replies = federation.each(train_step, sites=[], deadline=deadline)
        self._train_step, self._relevance = train_step, relevance
        self._upload_arguments: dict[str, int] = {}
        self.missing = self._replies.missing

    def request_update(self, site: str, arguments: dict[str, Any]) -> None:
        self._upload_arguments = {
            "weight_count": len(arguments["weights"]),
            "class_count": arguments.get("confusion_classes", 0),
        }
        self._replies.request_step(site, self._train_step, **arguments)

    def __iter__(self) -> Iterator[tuple[str, Arrays | None]]:
        for site, reply in self._replies:
            if "relevance" in reply and self._relevance.record_relevance(site, float(reply["relevance"])):
                self._replies.request_step(site, upload_update, **self._upload_arguments)
            elif "relevance" in reply:
                yield site, None
            elif reply["rows"] < 0 or (reply.get("confusion", np.zeros(1)) < 0).any():
                self.missing[site] = "it sent a negative count"
            else:
                yield site, reply
