"""A site's side of a run. It enforces its owner's policy on every request."""

import math
import re
import secrets
import threading
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import polars as pl

from vedette.federation.masking import MAX_MASK_PEERS, MAX_SITES, SMALL_SITE_SUFFIX, Masker, could_overflow
from vedette.federation.messages import (
    MIN_SITE_ROWS,
    SiteMetadata,
    SitePolicy,
    SiteReply,
    SiteRequest,
    get_portable_options,
)
from vedette.federation.steps import RequestRefusedError, SiteContext, Step, find_step, validate_reply
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import log

TamperHook = Callable[[str, dict[str, Any], Arrays], Arrays]
"""Simulates a dishonest site: maps a step's name, its arguments and the true reply to the reply that is sent."""


def _get_column_type(column: pl.Series) -> Literal["number", "category", "empty"]:
    if column.null_count() == len(column):
        return "empty"
    return "number" if column.dtype.is_numeric() else "category"


def _is_small(features: pl.DataFrame) -> bool:
    """Return whether `features` has under `MIN_SITE_ROWS` distinct rows. Checking a prefix first usually saves time."""
    return all(rows.hash_rows().n_unique() < MIN_SITE_ROWS for rows in (features.head(10 * MIN_SITE_ROWS), features))


class SiteWorker:
    """Answers the requests of one run at a time. `spare_cores` is the number of CPU cores that the site offers."""

    def __init__(
        self, site: SiteContext, policy: SitePolicy, *, spare_cores: float = 1.0, tamper: TamperHook | None = None
    ) -> None:
        self.site, self.policy, self.spare_cores, self._tamper = site, policy, spare_cores, tamper
        self._masker: Masker | None = None
        self._last_call_id = -1
        self._seed: int | None = None
        self._lock = threading.Lock()

    def handle_request(self, request: SiteRequest) -> SiteReply:
        """Return the reply to `request`. A refusal becomes a reply, and any other exception propagates."""
        with self._lock:
            try:
                if request.kind == "open":
                    return SiteReply(request.call_id, metadata=self._open_run(request))
                return SiteReply(request.call_id, self._run_step(request))
            except RequestRefusedError as refusal:
                return SiteReply(request.call_id, refusal=str(refusal))

    def handle_request_bytes(self, blob: bytes) -> bytes:
        """Answer an encoded request from a remote hub. An exception's text could quote a row, so it is only logged."""
        from vedette.federation.wire import decode_message, encode_message

        try:
            self._check_size(len(blob), "request")
            request = decode_message(SiteRequest, blob)
        except (RequestRefusedError, UserError) as error:
            return encode_message(SiteReply(-1, refusal=str(error)))
        try:
            return encode_message(self.handle_request(request))
        except Exception:
            log.exception("The step %r failed.", request.step)
            return encode_message(
                SiteReply(request.call_id, refusal="the step failed there; the site's own log says why")
            )

    def _open_run(self, request: SiteRequest) -> SiteMetadata:
        """Discard the previous run's state, generate new keys, and return the site's metadata."""
        table = self.site.table
        if not len(table):
            raise RequestRefusedError("it has no rows yet")
        self._masker = Masker(is_small=_is_small(table.features))
        self._last_call_id = request.call_id
        self._seed = request.seed
        self.site.state.clear()
        self._draw_secret(dropout_count=0)
        return SiteMetadata(
            public_key=self._masker.public_key,
            policy=self.policy,
            columns={column.name: _get_column_type(column) for column in table.features},
            classes=() if table.labels is None else tuple(sorted(table.labels.unique().drop_nulls())),
            benign=table.benign,
            read_options=get_portable_options(table.read_options),
            feature_version=table.feature_version,
            spare_cores=self.spare_cores,
        )

    def _draw_secret(self, dropout_count: int) -> None:
        self.site.dropout_count = dropout_count
        self.site.secret = secrets.randbits(63) if self._seed is None else self._seed

    def _check_size(self, size_bytes: int, message_kind: str) -> None:
        if size_bytes > self.policy.max_message_mb * 1e6:
            raise RequestRefusedError(
                f"a {message_kind} of {size_bytes / 1e6:,.0f} MB is more than its policy.max_message_mb allows"
            )

    def _authorise_request(self, request: SiteRequest, masker: Masker) -> Step:
        """Return the requested step. Raise `RequestRefusedError` if the request is invalid or violates the policy."""
        if not self._last_call_id < request.call_id < 2**63:
            raise RequestRefusedError("the request's call ID was used before, and a mask is never used twice")
        self._last_call_id = request.call_id
        peers = {key.removesuffix(SMALL_SITE_SUFFIX) for key in request.peer_keys}
        peers.discard(masker.public_key.removesuffix(SMALL_SITE_SUFFIX))
        if len(peers) != len(request.peer_keys) or not all(re.fullmatch("[0-9a-f]{64}", peer) for peer in peers):
            raise RequestRefusedError("the keys to mask with are not distinct keys of other sites")
        if not len(peers) < request.site_count <= MAX_SITES or len(peers) > MAX_MASK_PEERS:
            raise RequestRefusedError("the number of sites does not fit the keys to mask with")
        if request.kind == "sum" and request.site_count < self.policy.min_sites:
            raise RequestRefusedError(
                f"a sum among {request.site_count} sites is fewer than its policy.min_sites allows"
            )
        is_fully_masked = request.kind == "sum" and len(peers) >= min(request.site_count - 1, MAX_MASK_PEERS)
        if not (is_fully_masked or self.policy.allow_each):
            raise RequestRefusedError("it gives no reply without masks unless its policy.allow_each is true")
        if request.kind == "sum" and request.peer_keys:
            self._check_large_peers(request, masker.public_key)
        self._check_size(request.size_bytes, "request")
        if (step := find_step(request.step)) is None:
            raise RequestRefusedError(
                f"it has no step {request.step[:80]!r}; networks need the 'studies' extra at every site"
            )
        return step

    def _check_large_peers(self, request: SiteRequest, public_key: str) -> None:
        """Enforce `min_sites` on the peer keys. Large sites are adjacent on the ring, so one sees up to 4 per side."""
        min_large_sites = self.policy.min_sites
        if len(request.peer_keys) < request.site_count - 1:
            min_large_sites = min(
                min_large_sites, 1 if public_key.endswith(SMALL_SITE_SUFFIX) else MAX_MASK_PEERS // 2 + 1
            )
        if 1 + sum(not key.endswith(SMALL_SITE_SUFFIX) for key in request.peer_keys) < min_large_sites:
            raise RequestRefusedError(
                f"a sum covers fewer sites with {MIN_SITE_ROWS} distinct rows than its policy.min_sites"
            )

    def _run_step(self, request: SiteRequest) -> Arrays:
        if self._masker is None:
            raise RequestRefusedError("no run is open there; it may have restarted")
        step = self._authorise_request(request, self._masker)
        spec = step.get_reply_spec(**request.arguments)
        reply_bytes = sum(np.dtype(dtype).itemsize * math.prod(map(int, shape)) for dtype, shape in spec.values())
        self._check_size(reply_bytes, "reply")
        if request.dropout_count != self.site.dropout_count:
            self._draw_secret(request.dropout_count)
        arrays = {name: np.asarray(value) for name, value in (step.run(self.site, **request.arguments) or {}).items()}
        if reason := validate_reply(arrays, spec):
            raise RequestRefusedError(reason)
        if self._tamper:
            arrays = self._tamper(step.name, request.arguments, arrays)
        if not request.peer_keys:
            return arrays
        for name, array in arrays.items():
            if could_overflow(array, request.site_count, masked=True):
                raise UserError(f"'{name}' of {step.name} is too large for a masked sum. Scale the columns down.")
        return self._masker.mask_arrays(arrays, request.peer_keys, request.call_id)
