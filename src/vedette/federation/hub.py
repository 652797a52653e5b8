"""The hub's side of a run: `sum` and `each`, with secure aggregation, validation, deadlines and byte counts."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from vedette.federation.masking import (
    SMALL_SITE_SUFFIX,
    could_overflow,
    decode_words,
    get_ring_neighbours,
    get_word_spec,
)
from vedette.federation.messages import MIN_SITE_ROWS, SiteMetadata, SiteReply, SiteRequest
from vedette.federation.steps import ReplySpec, Step, create_zero_arrays, validate_reply
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log

MAX_REASON_LENGTH = 300
"""A site's reason for a refusal is truncated to this many characters."""

Inspector = Callable[[Step, dict[str, Any], dict[str, Arrays]], dict[str, Arrays]]
"""Receives a sum's step, arguments and unmasked replies by site.

Returns the replies to add, or raises `SiteDropoutError`.
"""


class Transport(Protocol):
    """Carries requests to sites and their replies back. Times are seconds on the transport's own clock."""

    @property
    def site_names(self) -> Sequence[str]: ...

    def get_time(self) -> float: ...

    def is_available(self, site: str) -> bool:
        """Return whether `site` would accept work now."""

    def send_request(self, site: str, request: SiteRequest) -> None:
        """Send `request` without blocking. It replaces any request that `site` has not answered yet."""

    def receive_reply(self, until: float) -> tuple[str, SiteReply] | None:
        """Return the next site name and reply, or None once the clock reaches `until`."""


class SiteDropoutError(UserError):
    """A sum has no total, because the sites in `reasons` gave no valid reply in time."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(f"No usable reply from {_format_reasons(reasons)}.")
        self.reasons = reasons


def _format_reasons(reasons: dict[str, str]) -> str:
    return format_list((f"{site} ({reason})" for site, reason in reasons.items()), max_count=4)


class Federation:
    """One training run over the sites of `transport`.

    Without a `seed`, each site draws secret randomness. `masks` enables secure aggregation. `deadline` is the default
    number of seconds to wait for a reply.
    """

    def __init__(self, transport: Transport, *, seed: int | None, masks: bool = True, deadline: float = np.inf) -> None:
        self.transport, self.masks, self.deadline = transport, masks, deadline
        self.inspector: Inspector | None = None
        """If set, sums are not masked, and it sees each site's reply to every sum."""
        self.excluded_sites: dict[str, str] = {}
        """The reason why each excluded site no longer takes part."""
        self.round_trips = 0
        self.uploaded_bytes: Counter[str] = Counter()
        self.downloaded_bytes: Counter[str] = Counter()
        self.site_metadata: dict[str, SiteMetadata] = {}
        """The metadata of the sites that take part, sorted by site name."""
        self._call_ids = itertools.count()
        self._open_run(seed)
        self._absent_site_count = len(self.excluded_sites)  # A site that never joined is not a dropout.

    def _open_run(self, seed: int | None) -> None:
        replies = ReplyStream(self, None)
        for site in sorted(self.transport.site_names):
            replies.send_request(site, SiteRequest("open", next(self._call_ids), seed=seed), {})
        metadata = {site: reply.metadata for site, reply in replies.receive_replies() if reply.metadata}
        self.site_metadata = dict(sorted(metadata.items()))
        for site in sorted(set(self.transport.site_names) - set(metadata)):
            self.exclude_site(site, replies.missing.get(site, "it sent no metadata"))

    @property
    def sites(self) -> list[str]:
        return list(self.site_metadata)

    def exclude_site(self, site: str, reason: str) -> None:
        """Exclude `site` from the rest of the run, and log `reason`."""
        self.site_metadata.pop(site, None)
        self.excluded_sites[site] = reason
        log.warning("Left out %s: %s.", escape_unprintable(site), escape_unprintable(reason))

    def check_policies(self, *, unmasked_option: str | None = None, site_count: int | None = None) -> None:
        """Raise `UserError` if a site's policy forbids the run.

        `unmasked_option` names the option that needs unmasked replies, if any. `site_count` is the number of sites that
        a sum will cover, by default all.
        """
        details = f" Left out: {_format_reasons(self.excluded_sites)}." if self.excluded_sites else ""
        if not self.site_metadata:
            raise UserError(f"No site can take part.{details}")
        policies = {site: metadata.policy for site, metadata in self.site_metadata.items()}
        if unmasked_option and (sites := [site for site, policy in policies.items() if not policy.allow_each]):
            raise UserError(
                f"{unmasked_option} needs each site's own reply, which the policy of {format_list(sites)} forbids. "
                "Their owners can set allow_each = true under [policy] in vedette.toml."
            )
        large_count = self._count_large_sites(self.sites)
        site_count = large_count if site_count is None else min(site_count, large_count)
        if sites := [site for site, policy in policies.items() if site_count < policy.min_sites]:
            if small_sites := [site for site in policies if self._is_small(site)]:
                details += f" Not counted, with fewer than {MIN_SITE_ROWS} distinct rows: {format_list(small_sites)}."
            raise UserError(
                f"A sum would cover {min(site_count, len(policies) - len(small_sites))} site(s), and "
                f"{format_list(sites)} take part only among {max(policies[site].min_sites for site in sites)} "
                f"or more.{details} "
                "Bring in more sites or rows, or have their owners lower min_sites under [policy] in vedette.toml."
            )

    def _is_small(self, site: str) -> bool:
        return self.site_metadata[site].public_key.endswith(SMALL_SITE_SUFFIX)

    def _count_large_sites(self, sites: Sequence[str]) -> int:
        """Count the `sites` that are not small. The result is at least 1, so `min_sites = 1` admits every sum."""
        return max(1, sum(not self._is_small(site) for site in sites))

    def extend_to_min_sites(self, sites: Sequence[str]) -> list[str]:
        """Return `sites` and as many other large sites as the policies need for a sum."""
        min_sites = max(metadata.policy.min_sites for metadata in self.site_metadata.values())
        selected = list(sites)
        for site in self.sites:
            if self._count_large_sites(selected) >= min_sites:
                break
            if site not in selected and not self._is_small(site):
                selected.append(site)
        return sorted(selected)

    def retry_on_dropout[T](self, job: Callable[[], T]) -> T:
        """Return `job()`. After a `SiteDropoutError`, exclude those sites and call `job` again from the start."""
        while True:
            try:
                return job()
            except SiteDropoutError as dropout:
                for site, reason in dropout.reasons.items():
                    self.exclude_site(site, reason)
                self.check_policies()

    def _create_request(
        self,
        kind: Literal["sum", "each"],
        call_id: int,
        step: Step,
        arguments: dict[str, Any],
        site_count: int = 1,
        peer_keys: tuple[str, ...] = (),
    ) -> SiteRequest:
        return SiteRequest(
            kind,
            call_id,
            step.name,
            arguments,
            dropout_count=len(self.excluded_sites) - self._absent_site_count,
            site_count=site_count,
            peer_keys=peer_keys,
        )

    def sum(
        self, step: Step, /, *, sites: Sequence[str] | None = None, deadline: float | None = None, **arguments: Any
    ) -> Arrays:
        """Run `step(**arguments)` at `sites`, by default all, and return the element-wise total of the replies.

        There is no partial total: if any site gives no valid reply within `deadline` seconds, raise `SiteDropoutError`.
        """
        sites = self.sites if sites is None else sorted(sites)
        is_masked = self.masks and self.inspector is None and len(sites) > 1
        plain_spec = step.get_reply_spec(**arguments)
        spec = {name: get_word_spec(array_spec) for name, array_spec in plain_spec.items()} if is_masked else plain_spec
        ring_sites = sorted(sites, key=self._is_small)  # Large sites are neighbours, so each can count the others.
        ring, call_id = [self.site_metadata[site].public_key for site in ring_sites], next(self._call_ids)
        ring_index = {site: index for index, site in enumerate(ring_sites)}
        replies = ReplyStream(self, deadline)
        for site in sites:
            peer_keys = get_ring_neighbours(ring, ring_index[site]) if is_masked else ()
            request = self._create_request("sum", call_id, step, arguments, len(sites), peer_keys)
            replies.send_request(site, request, spec)

        contributions = iter(replies) if is_masked else _sort_replies(replies, sites)
        if self.inspector:
            received = dict(contributions)
            contributions = iter(({} if replies.missing else self.inspector(step, arguments, received)).items())
        total = create_zero_arrays(spec)
        for site, arrays in contributions:
            for name, array in arrays.items():
                if not is_masked and could_overflow(array, len(sites), masked=False):
                    replies.missing[site] = f"its '{name}' is too large to add up"
                else:
                    total[name] += array
        if replies.missing:
            raise SiteDropoutError(replies.missing)
        return {name: decode_words(words, plain_spec[name]) for name, words in total.items()} if is_masked else total

    def each(
        self, step: Step, /, *, sites: Sequence[str] | None = None, deadline: float | None = None, **arguments: Any
    ) -> ReplyStream:
        """Run `step(**arguments)` at `sites`, by default all, and stream their unmasked replies as they arrive.

        Call `check_policies(unmasked_option=...)` before the run's first step.
        """
        replies = ReplyStream(self, deadline)
        for site in self.sites if sites is None else sites:
            replies.request_step(site, step, **arguments)
        return replies


def _sort_replies(replies: ReplyStream, sites: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Yield `replies` in the order of `sites`, because floating-point addition depends on the order."""
    buffered: dict[str, Arrays] = {}
    next_index = 0
    for site, arrays in replies:
        buffered[site] = arrays
        while next_index < len(sites) and sites[next_index] in buffered:
            yield sites[next_index], buffered.pop(sites[next_index])
            next_index += 1


class _AwaitedReply(NamedTuple):
    call_id: int
    due_time: float
    spec: ReplySpec


class ReplyStream:
    """Yields `(site, arrays)` for each valid reply. Afterwards, `missing` has the reason for each other site."""

    def __init__(self, federation: Federation, deadline: float | None) -> None:
        self.missing: dict[str, str] = {}
        self._federation = federation
        self._deadline = federation.deadline if deadline is None else deadline
        self._pending: dict[str, _AwaitedReply] = {}  # Ordered by due time.
        federation.round_trips += 1

    def request_step(self, site: str, step: Step, /, **arguments: Any) -> None:
        """Request another reply, with a new deadline. Asynchronous rounds call this while iterating."""
        request = self._federation._create_request("each", next(self._federation._call_ids), step, arguments)
        self.send_request(site, request, step.get_reply_spec(**arguments))

    def send_request(self, site: str, request: SiteRequest, spec: ReplySpec) -> None:
        transport = self._federation.transport
        self.missing.pop(site, None)
        self._pending.pop(site, None)
        self._pending[site] = _AwaitedReply(request.call_id, transport.get_time() + self._deadline, spec)
        self._federation.downloaded_bytes[site] += request.size_bytes
        transport.send_request(site, request)

    def receive_replies(self) -> Iterator[tuple[str, SiteReply]]:
        while self._pending:
            first_due_site, awaited = next(iter(self._pending.items()))
            if (received := self._federation.transport.receive_reply(awaited.due_time)) is None:
                del self._pending[first_due_site]
                self.missing[first_due_site] = f"no reply within {self._deadline:g} s"
                continue
            site, reply = received
            if site not in self._pending or self._pending[site].call_id != reply.call_id:
                continue  # A late reply could complete an abandoned total, so it is discarded unread.
            spec = self._pending.pop(site).spec
            self._federation.uploaded_bytes[site] += reply.size_bytes
            if reason := reply.refusal or validate_reply(reply.arrays, spec):
                self.missing[site] = reason[:MAX_REASON_LENGTH]
            else:
                yield site, reply

    def __iter__(self) -> Iterator[tuple[str, Arrays]]:
        return ((site, reply.arrays) for site, reply in self.receive_replies())
