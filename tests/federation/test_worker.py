"""A site enforces its policy on every request."""

from dataclasses import replace

import numpy as np
import pytest

from tests.federation.sample_steps import get_stored_value, get_two_arrays
from tests.samples import SerializingWorker, create_sample_table
from vedette.federation.masking import Masker
from vedette.federation.messages import PROTOCOL_VERSION, SitePolicy, SiteReply, SiteRequest
from vedette.federation.steps import ArraySpec, register_step
from vedette.federation.wire import decode_message, encode_message
from vedette.learn.rows import keep_columns
from vedette.support.bundle import pack_bundle, unpack_bundle

PEER_KEYS = (Masker().public_key, Masker().public_key)
VALID_REQUEST = SiteRequest("sum", 1, get_two_arrays.name, site_count=3, peer_keys=PEER_KEYS)


@register_step(lambda size: {"zeros": ArraySpec(np.int64, (size,))})
def create_large_reply(site, *, size):
    raise AssertionError("the step ran although its reply is too large")


@register_step()
def raise_with_row_value(site):
    raise ValueError(f"cannot read {site.table.features['topic'][0]}")


def create_open_worker(**policy):
    worker = SerializingWorker("gateway", create_sample_table(9), SitePolicy(**policy))
    worker.public_key = worker.handle_request(SiteRequest("open", 0)).metadata.public_key
    return worker


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kind": "each", "peer_keys": (), "site_count": 1}, "allow_each"),
        ({"peer_keys": ()}, "allow_each"),
        ({"peer_keys": PEER_KEYS[:1]}, "allow_each"),
        ({"site_count": 20}, "allow_each"),
        ({"site_count": 2, "peer_keys": PEER_KEYS[:1]}, "min_sites"),
        ({"site_count": 1, "peer_keys": ()}, "min_sites"),
        ({"peer_keys": PEER_KEYS[:1] * 2}, "distinct"),
        ({"peer_keys": (PEER_KEYS[0], PEER_KEYS[0].upper())}, "distinct"),
        ({"step": "os:system"}, "no step"),
        ({"step": "vedette.learn.fit:fit_model"}, "no step"),
        ({"step": "vedette.learn.absent:step"}, "no step"),
        ({"call_id": 0}, "never used twice"),
        ({"step": get_stored_value.name, "arguments": {"like": np.zeros(200_000)}}, "max_message_mb"),
        ({"step": create_large_reply.name, "arguments": {"size": 10**12}}, "max_message_mb"),
    ],
)
def test_a_forbidden_request_is_refused(changes, reason):
    reply = create_open_worker(max_message_mb=1).handle_request(replace(VALID_REQUEST, **changes))
    assert reason in reply.refusal
    assert not reply.arrays


def test_a_mask_is_not_used_twice():
    worker = create_open_worker()
    assert worker.handle_request(VALID_REQUEST).arrays
    assert "never used twice" in worker.handle_request(VALID_REQUEST).refusal


def test_a_site_does_not_mask_with_itself():
    worker = create_open_worker()
    assert (
        "distinct" in worker.handle_request(replace(VALID_REQUEST, peer_keys=(worker.public_key, PEER_KEYS[0]))).refusal
    )


def test_nothing_is_answered_before_a_run_opens():
    assert (
        "no run is open" in SerializingWorker("gateway", create_sample_table(9)).handle_request(VALID_REQUEST).refusal
    )


def test_a_permissive_policy_admits_more_requests():
    assert (
        create_open_worker(allow_each=True)
        .handle_request(SiteRequest("each", 1, get_two_arrays.name))
        .arrays["first"]
        .sum()
        == 6
    )
    assert (
        create_open_worker(min_sites=2)
        .handle_request(replace(VALID_REQUEST, site_count=2, peer_keys=PEER_KEYS[:1]))
        .refusal
        is None
    )


def test_the_text_of_an_error_stays_at_the_site(caplog):
    worker = create_open_worker()
    assert "cannot read" not in worker.handle_request(replace(VALID_REQUEST, step=raise_with_row_value.name)).refusal
    assert "cannot read" in caplog.text


def test_a_step_whose_state_is_missing_is_refused():
    request = replace(VALID_REQUEST, step=keep_columns.name, arguments={"columns": np.arange(2)})
    assert create_open_worker().handle_request(request).refusal == "no earlier step has set up its SiteRows"


def test_another_protocol_version_is_named():
    header, arrays = unpack_bundle(encode_message(VALID_REQUEST))
    reply_bytes = create_open_worker().remote_worker.handle_request_bytes(
        pack_bundle(header | {"protocol": 99}, arrays)
    )
    refusal = decode_message(SiteReply, reply_bytes).refusal
    assert f"protocol 99, and its receiver uses {PROTOCOL_VERSION}. Run the same Vedette" in refusal


def test_arguments_survive_encoding():
    arguments = {"big": 2**63 + 1, "rate": 0.1, "scalar": np.int32(3), "nested": {"sizes": [1, 2]}, "none": None}
    decoded = decode_message(
        SiteRequest, encode_message(replace(VALID_REQUEST, arguments=arguments | {"array": np.eye(3)[:, :2]}))
    )
    assert np.array_equal(decoded.arguments.pop("array"), np.eye(3)[:, :2])
    assert decoded == replace(VALID_REQUEST, arguments=arguments)
