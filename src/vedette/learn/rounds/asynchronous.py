"""Asynchronous rounds (Xie et al. 2019).

C sites train concurrently. The hub applies each update on arrival, and immediately sends a request to an idle site. A
round consists of C replies. An update with staleness s, the number of updates applied since its request, has (1 + s /
C) ^ -1/2 times its weight in a synchronous round.
"""

from collections.abc import Iterator

import numpy as np

from vedette.learn.rounds.aggregation import compute_attention_weights
from vedette.learn.rounds.exchange import UpdateExchange
from vedette.learn.rounds.loop import RoundLoop, RoundResult
from vedette.learn.rounds.sampling import get_sites_per_round
from vedette.support.bundle import Arrays

MAX_RECENT_SITES = 32
"""An update's aggregation weight is normalised over the latest updates of this many sites."""


class AsynchronousRoundLoop(RoundLoop):
    """Sites are still training when a round is yielded, so the caller must send no request until iteration ends."""

    def __iter__(self) -> Iterator[RoundResult]:
        self._concurrency = get_sites_per_round(self.options, len(self.federation.sites))
        self._in_flight: dict[str, tuple[int, np.ndarray]] = {}
        self._recent_updates: dict[str, Arrays] = {}
        self._version = 0
        exchange = self._open_exchange()
        result, reply_count, start_time = RoundResult(1, self.weights, []), 0, self.federation.transport.get_time()
        confusions: dict[str, np.ndarray] = {}
        while self._dispatch_idle_sites(exchange, result):
            for site, reply in exchange:
                version, sent_weights = self._in_flight.pop(site)
                self._record_reply(result, site, reply, sent_weights)
                if reply and reply["rows"]:
                    result.site_metrics[site]["staleness"] = self._version - version
                    self._apply_update(site, reply, self._version - version)
                    confusions |= {site: reply["confusion"]} if "confusion" in reply else {}
                if (reply_count := reply_count + 1) % self._concurrency == 0:
                    now = self.federation.transport.get_time()
                    yield self._finish_round(result, now - start_time, confusions)
                    if self.completed_rounds == self.round_count:
                        return
                    result, start_time = RoundResult(self.completed_rounds + 1, self.weights, []), now
                self._dispatch_idle_sites(exchange, result)
        if result.site_metrics:
            yield self._finish_round(result, self.federation.transport.get_time() - start_time, confusions)

    def _dispatch_idle_sites(self, exchange: UpdateExchange, result: RoundResult) -> bool:
        """Send requests to idle sites in place of those that finished or failed. Return whether any is in flight."""
        for site in exchange.missing:
            del self._in_flight[site]
        self._record_missing(result, exchange.missing)
        exchange.missing.clear()
        if idle := [site for site in self._get_candidates() if site not in self._in_flight]:
            for site in self._sample_sites(idle, max_count=self._concurrency - len(self._in_flight)):
                self._in_flight[site] = self._version, self.weights
                result.requested_sites.append(site)
                exchange.request_update(site, self._build_request())
        return bool(self._in_flight)

    def _apply_update(self, site: str, reply: Arrays, staleness: int) -> None:
        self._recent_updates.pop(site, None)
        self._recent_updates = dict([*self._recent_updates.items(), (site, reply)][-MAX_RECENT_SITES:])
        recent = self._stack_updates(self._recent_updates)
        site_index = np.array([recent.sites.index(site)])
        uses_attention = self.options.aggregate == "attention"
        site_weights = compute_attention_weights(recent) if uses_attention else recent.rows / recent.rows.sum()
        update_weight = min(float(site_weights[site_index[0]]) * len(site_weights) / self._concurrency, 1)
        update_weight *= (1 + staleness / self._concurrency) ** -0.5
        self.weights = self.weights + update_weight * self.rule(recent.take(site_index))
        self._version += 1

    def _finish_round(self, result: RoundResult, seconds: float, confusions: dict[str, np.ndarray]) -> RoundResult:
        self.previous_change, result.weights, result.seconds = self.weights - result.weights, self.weights, seconds
        if trained_metrics := [metrics for metrics in result.site_metrics.values() if "loss" in metrics]:
            losses, row_counts = (
                [metrics["loss"] for metrics in trained_metrics],
                [metrics["rows"] for metrics in trained_metrics],
            )
            result.loss = float(np.average(losses, weights=row_counts))
        result.confusion = np.sum(list(confusions.values()), axis=0) if confusions else None
        self.completed_rounds += 1
        return result
