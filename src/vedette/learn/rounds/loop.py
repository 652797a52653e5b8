"""Synchronous rounds: sample sites, request local training, and aggregate the updates."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vedette.federation.hub import SiteDropoutError
from vedette.federation.steps import Step
from vedette.learn.report import SiteRoundMetrics
from vedette.learn.rounds.aggregation import Updates, get_aggregation_rule
from vedette.learn.rounds.exchange import RelevanceFilter, UpdateExchange
from vedette.learn.rounds.sampling import get_sites_per_round, sample_sites
from vedette.learn.rounds.screening import UpdateScreener
from vedette.learn.run import TrainingRun
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log

MAX_ABANDONED_ROUNDS = 2
"""A site is excluded from the run once its dropouts have caused this many masked rounds to be abandoned."""
MAX_MISSED_ROUNDS = 5
"""A site is excluded from the run once it has missed this many consecutive unmasked rounds."""


@dataclass
class RoundResult:
    """The outcome of one round. An abandoned round leaves the weights unchanged, and its number is reused."""

    number: int
    weights: np.ndarray
    requested_sites: list[str]
    missing: dict[str, str] = field(default_factory=dict)
    """The reason for each site that sent no valid reply in time."""
    excluded: dict[str, str] = field(default_factory=dict)
    """The reason for each site that replied but did not contribute to the change."""
    is_abandoned: bool = False
    loss: float | None = None
    seconds: float = 0.0
    """The round's duration on the transport's clock, which may be simulated."""
    local_weights: dict[str, np.ndarray] = field(default_factory=dict)
    """Each site's trained weights, if `evaluate_sites` is set."""
    site_metrics: dict[str, SiteRoundMetrics] = field(default_factory=dict)
    """The metrics that each site reported. It is empty in a masked round."""
    validation_accuracy: float | None = None
    """The accuracy on the validation rows, if `target` is set."""
    confusion: np.ndarray | None = None
    """In asynchronous rounds: the sum of each site's latest confusion matrix."""


class RoundLoop:
    """Iterating runs `round_count` rounds from `weights`, and yields a `RoundResult` for each.

    `train_step` must reply through `exchange.offer_update`. It receives `arguments` and those of `_build_request`.
    `schedule` maps the number of completed rounds to the factor on the learning rate.
    """

    def __init__(
        self,
        run: TrainingRun,
        train_step: Step,
        weights: np.ndarray,
        round_count: int,
        schedule: Callable[[int], float],
        **arguments: Any,
    ) -> None:
        self.federation, self.options = run.federation, run.options
        self.train_step, self.round_count, self.arguments = train_step, round_count, arguments
        self.weights, self.previous_change, self.completed_rounds = weights, np.zeros_like(weights), 0
        self.rule = get_aggregation_rule(self.options)
        self.screener = UpdateScreener(run) if self.options.screen else None
        threshold = self.options.relevance
        self.relevance = RelevanceFilter(
            0.45 * (self.options.aggregate == "attention") if threshold is None else threshold
        )
        self._schedule = schedule
        self._rng = np.random.default_rng(self.options.hub_seed)
        self._request_ids = itertools.count()
        self._failure_counts: Counter[str] = Counter()
        self._needs_resampling = False

    def __iter__(self) -> Iterator[RoundResult]:
        while self.completed_rounds < self.round_count:
            start_time = self.federation.transport.get_time()
            result = self._run_unmasked_round() if self.options.find_unmasked_option() else self._run_masked_round()
            result.seconds = self.federation.transport.get_time() - start_time
            yield result

    def _get_candidates(self) -> list[str]:
        return self.relevance.filter_active_sites(self.federation.sites)

    def _build_request(self) -> dict[str, Any]:
        return self.arguments | {
            "weights": self.weights,
            "request_id": next(self._request_ids),
            "learning_rate_scale": self._schedule(self.completed_rounds),
            "reference_signs": self.relevance.get_reference_signs(self.previous_change),
            "resample": self._needs_resampling,
        }

    def _apply_change(self, result: RoundResult, change: np.ndarray) -> None:
        self.weights = result.weights = self.weights + change
        self.previous_change = change
        self.completed_rounds += 1

    def _count_failures(self, missing: dict[str, str], max_failures: int) -> None:
        """Count one failure for each site in `missing`, and exclude those that reach `max_failures`."""
        for site, reason in missing.items():
            self._failure_counts[site] += 1
            if self._failure_counts[site] >= max_failures:
                self.federation.exclude_site(site, reason)
        self.federation.check_policies()

    def _run_masked_round(self) -> RoundResult:
        """Run a FedAvg round as one masked sum. After a dropout, sites resample their rows, so no sum is repeated."""
        min_count = max(metadata.policy.min_sites for metadata in self.federation.site_metadata.values())
        selected = self._sample_sites(self._get_candidates(), min_count=min_count)
        result = RoundResult(self.completed_rounds + 1, self.weights, self.federation.extend_to_min_sites(selected))
        try:
            total = self.federation.sum(self.train_step, sites=result.requested_sites, **self._build_request())
        except SiteDropoutError as error:
            log.warning("Round %d is abandoned. %s", result.number, error)
            result.missing = error.reasons
            result.is_abandoned = self._needs_resampling = True
            self._count_failures(error.reasons, MAX_ABANDONED_ROUNDS)
            return result
        if total["rows"] < 0:
            raise UserError("The sites' total row count is negative, so a reply is invalid. Train with --screen.")
        self._needs_resampling = False
        row_count = max(int(total["rows"]), 1)
        result.loss = float(total["loss"]) / row_count
        self._apply_change(result, total["change"] / row_count)
        return result

    def _sample_sites(self, candidates: list[str], *, max_count: int | None = None, min_count: int = 1) -> list[str]:
        if max_count is None:
            max_count = max(get_sites_per_round(self.options, len(self.federation.sites)), min_count)
        return sample_sites(
            self.federation, candidates, self.options.choose, self._rng, max_count=max_count, min_count=min_count
        )

    def _open_exchange(self) -> UpdateExchange:
        return UpdateExchange(self.federation, self.train_step, self.relevance, self.options.round_deadline)

    def _run_unmasked_round(self) -> RoundResult:
        """Run a round that applies the aggregation rule to individual updates. It proceeds without missing sites."""
        result = RoundResult(self.completed_rounds + 1, self.weights, self._sample_sites(self._get_candidates()))
        exchange, request = self._open_exchange(), self._build_request()
        for site in result.requested_sites:
            exchange.request_update(site, request)
        all_replies = dict(exchange)
        for site in sorted(all_replies):
            self._record_reply(result, site, all_replies[site], self.weights)
        replies = {site: reply for site, reply in all_replies.items() if reply and reply["rows"]}
        self._record_missing(result, exchange.missing)
        if not all_replies:
            result.is_abandoned = True
            return result
        change = np.zeros_like(self.weights)
        if replies:
            updates = self._stack_updates(replies)
            if self.screener:
                updates, rejected = self.screener.filter_updates(updates, replies, request["learning_rate_scale"])
                result.excluded |= rejected
            if updates.sites:
                result.loss = float(np.average(updates.losses, weights=updates.rows))
                change = self.rule(updates)
        self._apply_change(result, change)
        return result

    def _stack_updates(self, replies: dict[str, Arrays]) -> Updates:
        sites = tuple(sorted(replies))
        changes, rows, losses = (
            np.stack([replies[site][name] for site in sites]) for name in ("change", "rows", "loss")
        )
        changes /= rows[:, None].astype(np.float32)
        number = self.completed_rounds + 1
        return Updates(sites, changes, rows.astype(float), losses / rows, self.weights, self.previous_change, number)

    def _record_reply(self, result: RoundResult, site: str, reply: Arrays | None, sent_weights: np.ndarray) -> None:
        self._failure_counts[site] = 0
        metrics = result.site_metrics[site] = SiteRoundMetrics()
        if site in self.relevance.latest:
            metrics["relevance"] = self.relevance.latest[site]
        if reply is None:
            result.excluded[site] = f"only {metrics['relevance']:.0%} of its update's signs agree with the last change"
        elif row_count := int(reply["rows"]):
            metrics["rows"], metrics["loss"] = row_count, float(reply["loss"]) / row_count
            if self.options.evaluate_sites:
                result.local_weights[site] = sent_weights + reply["change"] / row_count

    def _record_missing(self, result: RoundResult, missing: dict[str, str]) -> None:
        if missing:
            reasons = format_list(f"{site} ({reason})" for site, reason in missing.items())
            log.warning("Round %d lacks %s.", result.number, reasons)
            result.missing |= missing
            self._count_failures(missing, MAX_MISSED_ROUNDS)
