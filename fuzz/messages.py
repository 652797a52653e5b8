"""Federation messages: a request as a site receives it during a run, and a reply as the hub parses it."""

import copy
from contextlib import suppress
from functools import cache

from tests.samples import create_sample_table, create_serializing_federation
from vedette.federation.messages import SitePolicy, SiteReply, SiteRequest
from vedette.federation.steps import SiteContext, SiteState
from vedette.federation.wire import decode_message, encode_message
from vedette.federation.worker import SiteWorker
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError

ROWS = create_sample_table(60)


@cache
def _record_exchanges() -> list[tuple[SiteRequest, bytes]]:
    federation = create_serializing_federation(dict.fromkeys("abc", ROWS))
    fit_model(federation, TrainingOptions(trees=2, depth=3, novelty=True))
    return federation.transport.workers["a"].exchanges


@cache
def _record_states() -> dict[int, SiteState]:
    """Return a site's state before each request of the recorded run."""
    worker, states = SiteWorker(SiteContext("a", ROWS), SitePolicy()), {}
    for request, _ in _record_exchanges():
        states[request.call_id] = copy.deepcopy(worker.site.state)
        worker.handle_request(request)
    return states


def create_seeds() -> list[bytes]:
    blobs = [blob for request, reply in _record_exchanges() for blob in (encode_message(request), reply)]
    return [blob for blob in blobs if len(blob) < 20_000]


def check_input(data: bytes) -> None:
    with suppress(UserError):
        decode_message(SiteReply, data)
    worker = SiteWorker(SiteContext("a", ROWS), SitePolicy(max_message_mb=16))
    with suppress(UserError):
        state = _record_states().get(decode_message(SiteRequest, data).call_id, SiteState())
        worker.handle_request(_record_exchanges()[0][0])
        worker.site.state = copy.deepcopy(state)
    decode_message(SiteReply, worker.handle_request_bytes(data))
