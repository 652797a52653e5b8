"""Simulated sites in this process. They run on all cores and on a simulated clock, so delays and failures repeat."""

import bisect
import itertools
import os
import time
import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.masking import MAX_SITES
from vedette.federation.messages import SitePolicy, SiteReply, SiteRequest
from vedette.federation.steps import MIN_GROUP_ROWS, SiteContext
from vedette.federation.worker import SiteWorker, TamperHook
from vedette.support.errors import UserError
from vedette.tables.table import Table

ALLOW_ALL = SitePolicy(allow_each=True, min_sites=1, max_message_mb=10**6)
"""The policy of simulated sites, whose rows all belong to one user."""


@dataclass(frozen=True)
class Conduct:
    """How one simulated site behaves."""

    seconds: float = 1.0
    """How long each reply takes, on the simulated clock."""
    spare: float = 1.0
    """The number of CPU cores that the site offers."""
    availability: float = 1.0
    """The probability that the site accepts work, each time it is asked."""
    failure: float = 0.0
    """The probability that the site fails to answer a step whose name contains `failing`."""
    failing: str = ""
    dies_after: int | None = None
    """The number of requests after which the site stops answering."""
    tamper: TamperHook | None = None
    """A function that alters the site's replies."""


@dataclass(order=True)
class _PendingRequest:
    arrival_time: float
    sequence: int
    site: str = field(compare=False)
    request: SiteRequest = field(compare=False)
    reply: Future[SiteReply] | None = field(compare=False, default=None)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.process_cpu_count(), "site")


class SimulatedTransport:
    """The transport to `workers` in this process. A reply is computed only shortly before the hub receives it."""

    def __init__(self, workers: Mapping[str, SiteWorker], conduct: Mapping[str, Conduct] | None = None, seed: int = 0):
        self.workers, self.site_names = workers, list(workers)
        self._conduct = {site: (conduct or {}).get(site, Conduct()) for site in workers}
        self._rngs = {site: np.random.default_rng([seed, zlib.crc32(site.encode())]) for site in workers}
        self._request_counts = dict.fromkeys(workers, 0)
        self.cpu_seconds = 0.0
        """The CPU time that the sites have used, measured while the hub waits for them."""
        self._clock = 0.0
        self._sequence = itertools.count()
        self._queue: list[_PendingRequest] = []
        self._latest: dict[str, _PendingRequest] = {}

    def get_time(self) -> float:
        return self._clock

    def is_available(self, site: str) -> bool:
        return self._rngs[site].random() < self._conduct[site].availability

    def send_request(self, site: str, request: SiteRequest) -> None:
        if replaced := self._latest.get(site):
            self._queue.remove(replaced)
            if replaced.reply:
                replaced.reply.result()
        conduct = self._conduct[site]
        pending = self._latest[site] = _PendingRequest(
            self._clock + conduct.seconds, next(self._sequence), site, request
        )
        is_dead = conduct.dies_after is not None and self._request_counts[site] >= conduct.dies_after
        can_fail = conduct.failure and request.kind != "open" and conduct.failing in request.step
        if is_dead or (can_fail and self._rngs[site].random() < conduct.failure):
            pending.reply = Future()
            pending.reply.set_result(SiteReply(request.call_id, refusal="it cannot be reached"))
        self._request_counts[site] += 1
        bisect.insort(self._queue, pending)

    def receive_reply(self, until: float) -> tuple[str, SiteReply] | None:
        started = time.process_time()
        for pending in self._queue[: 4 * (os.process_cpu_count() or 1)]:
            if pending.reply is None and pending.arrival_time <= until:
                pending.reply = _get_thread_pool().submit(self.workers[pending.site].handle_request, pending.request)
        if not self._queue or self._queue[0].arrival_time > until:
            self._clock = max(self._clock, until)
            return None
        first = self._latest.pop(self._queue.pop(0).site)
        self._clock = max(self._clock, first.arrival_time)
        assert first.reply is not None
        reply = first.reply.result()
        self.cpu_seconds += time.process_time() - started
        return first.site, reply


def simulate_federation(
    tables: Mapping[str, Table],
    *,
    seed: int | None = 0,
    masks: bool = True,
    conduct: Mapping[str, Conduct] | None = None,
) -> Federation:
    """Open a run with one simulated site for each of `tables`. Pooled training is a run with one site."""
    if len(tables) > MAX_SITES:
        raise UserError(f"{len(tables):,} sites are more than the limit of {MAX_SITES:,}. Use fewer.")
    workers = {}
    min_group_rows = MIN_GROUP_ROWS if len(tables) > 1 else 1
    for name, table in tables.items():
        site_conduct = (conduct or {}).get(name, Conduct())
        site = SiteContext(
            name,
            table,
            thread_count=max(1, (os.process_cpu_count() or 1) // len(tables)),
            min_group_rows=min_group_rows,
        )
        workers[name] = SiteWorker(site, ALLOW_ALL, spare_cores=site_conduct.spare, tamper=site_conduct.tamper)
    return Federation(SimulatedTransport(workers, conduct, seed or 0), seed=seed, masks=masks)


def get_local_sites(federation: Federation) -> list[SiteContext]:
    """Return the sites that take part if they are simulated, and otherwise an empty list."""
    transport = federation.transport
    return (
        [transport.workers[name].site for name in federation.sites] if isinstance(transport, SimulatedTransport) else []
    )


def get_pooled_site(federation: Federation) -> SiteContext | None:
    """Return the only site of a simulated run, or None if the run has several sites or remote ones."""
    sites = get_local_sites(federation)
    return sites[0] if len(sites) == 1 else None
