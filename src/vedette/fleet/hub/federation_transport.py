"""The federation's `Transport` for one run, between the hub and remote sites."""

import queue
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count

from vedette.federation.messages import SiteReply, SiteRequest
from vedette.federation.wire import decode_message, encode_message
from vedette.fleet.hub.registry import SiteRegistry
from vedette.fleet.protocol import MAX_MESSAGE_BYTES, Envelope, Topic
from vedette.support.errors import UserError

_POLL_INTERVAL_S = 0.1
_tag_counter = count(1)


class FleetTransport:
    """Sends a run's requests through `registry`, and matches replies to them by tag.

    `unavailable_reasons` maps each site of the run to the reason why it gets no requests, or to None. `on_poll` is
    called periodically while replies are pending, and may raise to abort the run.
    """

    def __init__(
        self, registry: SiteRegistry, unavailable_reasons: Mapping[str, str | None], on_poll: Callable[[], None]
    ) -> None:
        self.site_names = list(unavailable_reasons)
        self._registry, self._unavailable_reasons, self._on_poll = registry, unavailable_reasons, on_poll
        self._sessions = {site: report.session for site in unavailable_reasons if (report := registry.get_report(site))}
        self._pending_requests: dict[str, tuple[int, int]] = {}  # The tag and the call ID, by site.
        self._uploading_tags: dict[str, int] = {}
        self._replies: queue.SimpleQueue[tuple[str, int, Envelope]] = queue.SimpleQueue()
        self._next_poll_time = 0.0
        registry.on_reply = self._on_reply

    @property
    def pending_sites(self) -> list[str]:
        return list(self._pending_requests)

    def get_time(self) -> float:
        return time.monotonic()

    def is_available(self, site: str) -> bool:
        return not (self._get_dropout_reason(site) or self._registry.get_unavailable_reason(site))

    def _get_dropout_reason(self, site: str) -> str | None:
        """Return why `site` can no longer reply in this run, or None if it can."""
        report = self._registry.get_report(site)
        if report and report.session != self._sessions.get(site):
            return self._unavailable_reasons[site] or "it restarted or reconnected"
        is_uploading = (
            site in self._pending_requests and self._uploading_tags.get(site) == self._pending_requests[site][0]
        )
        return self._unavailable_reasons[site] or self._registry.get_offline_reason(site, ignore_timeout=is_uploading)

    def send_request(self, site: str, request: SiteRequest) -> None:
        tag, body = next(_tag_counter), encode_message(request)
        self._pending_requests[site] = tag, request.call_id
        if len(body) > MAX_MESSAGE_BYTES:
            raise UserError(
                f"A request of {len(body) >> 20:,} MiB is more than a fleet's limit of {MAX_MESSAGE_BYTES >> 20} MiB. "
                "Train a smaller model."
            )
        topic = Topic.OPEN if request.kind == "open" else Topic.REQUEST
        if (reason := self._get_dropout_reason(site)) or not self._registry.send_message(site, topic, body, tag):
            self._fail_request(site, tag, reason or "it is offline")

    def _fail_request(self, site: str, tag: int, reason: str) -> None:
        self._on_reply(site, Envelope(site, Topic.FAILED, reason.encode(), tag))

    def _on_reply(self, site: str, envelope: Envelope) -> None:
        """Queue the reply to a pending request. Others are discarded unparsed, so they cannot exhaust memory."""
        tag, call_id = self._pending_requests.get(site, (None, 0))
        if envelope.tag != tag:
            return
        if envelope.topic == Topic.UPLOADING:
            self._uploading_tags[site] = envelope.tag
        else:
            self._replies.put((site, call_id, envelope))

    def receive_reply(self, until: float) -> tuple[str, SiteReply] | None:
        while True:
            if self.get_time() >= self._next_poll_time:
                self._next_poll_time = self.get_time() + _POLL_INTERVAL_S
                self._on_poll()
                for site, (tag, _) in list(self._pending_requests.items()):
                    if reason := self._get_dropout_reason(site):
                        self._fail_request(site, tag, reason)
            try:
                site, call_id, envelope = self._replies.get(
                    timeout=min(_POLL_INTERVAL_S, max(0, until - self.get_time()))
                )
            except queue.Empty:
                if self.get_time() >= until:
                    return None
                continue
            if self._pending_requests.get(site) == (envelope.tag, call_id):
                del self._pending_requests[site]
                return site, _parse_reply(envelope, call_id)

    def close(self) -> None:
        """End the run at every site, so that it can release its training data."""
        self._pending_requests.clear()
        for site in self.site_names:
            self._registry.send_message(site, Topic.CLOSE, tag=next(_tag_counter))


def _parse_reply(envelope: Envelope, call_id: int) -> SiteReply:
    if envelope.topic == Topic.FAILED:
        return SiteReply(call_id, refusal=envelope.body[:300].decode(errors="replace") or "it failed")
    try:
        # The tag identifies the request. A site that could not decode the request does not know its call ID.
        return replace(decode_message(SiteReply, envelope.body), call_id=call_id)
    except UserError:
        return SiteReply(call_id, refusal="its reply cannot be read")
