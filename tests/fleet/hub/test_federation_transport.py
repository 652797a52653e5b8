import time

import numpy as np
import pytest

from vedette.federation.messages import SiteReply, SiteRequest
from vedette.federation.wire import encode_message
from vedette.fleet.hub import registry as registry_module
from vedette.fleet.hub.federation_transport import FleetTransport
from vedette.fleet.protocol import OFFLINE_TIMEOUT_S, Envelope, SiteReport, Topic


class FakeChannel:
    """Records the envelopes that the hub sends."""

    def __init__(self, *_):
        self.sent = []

    def send_message(self, envelope):
        self.sent.append(envelope)
        return True


class HubHarness:
    def __init__(self, directory):
        self.registry = registry_module.SiteRegistry(directory, ("127.0.0.1", 0))
        self.registry._identities, self.registry._names = {"plant": "site-1"}, {"site-1": "plant"}
        self.receive_message(Topic.REPORT, SiteReport(session="first").to_json().encode())
        self.transport = FleetTransport(self.registry, {"plant": None}, lambda: None)

    def receive_message(self, topic, body=b"", tag=0, peer="site-1"):
        self.registry._handle_message(Envelope(peer, topic, body, tag))

    def send_request(self, call_id):
        self.transport.send_request("plant", SiteRequest("sum", call_id))
        return self.registry._channel.sent[-1].tag

    def poll_reply(self):
        self.transport._next_poll_time = 0
        received = self.transport.receive_reply(self.transport.get_time())
        return received and received[1]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "Channel", FakeChannel)
    return HubHarness(tmp_path)


def test_only_the_reply_to_the_latest_request_is_accepted_and_only_once(hub):
    def receive_reply(tag, value, **peer):
        hub.receive_message(Topic.REPLY, encode_message(SiteReply(0, {"total": np.array(value)})), tag, **peer)

    abandoned = hub.send_request(1)
    receive_reply(abandoned, 1)
    latest = hub.send_request(2)
    receive_reply(abandoned, 2)
    receive_reply(latest, 3, peer="site-revoked")
    receive_reply(latest, 4)
    receive_reply(latest, 5)
    reply = hub.poll_reply()
    assert (reply.call_id, reply.arrays["total"]) == (2, 4)
    assert hub.poll_reply() is None


def test_an_unreadable_reply_or_report_raises_no_exception(hub):
    hub.receive_message(Topic.REPORT, b'{"spare_cores": NaN}')
    hub.receive_message(Topic.REPLY, b"\xff" * 20, hub.send_request(1))
    assert hub.poll_reply() == SiteReply(1, refusal="its reply cannot be read")


def test_a_site_that_disconnects_or_restarts_fails_its_request_immediately(hub):
    hub.send_request(1)
    hub.receive_message(Topic.DISCONNECTED)
    assert hub.poll_reply() == SiteReply(1, refusal="it is offline")
    hub.receive_message(Topic.REPORT, SiteReport(session="second").to_json().encode())
    hub.send_request(2)
    assert hub.poll_reply() == SiteReply(2, refusal="it restarted or reconnected")
    assert not hub.transport.is_available("plant")


@pytest.mark.parametrize("is_uploading", [False, True])
def test_a_site_times_out_unless_it_is_uploading_a_large_reply(hub, is_uploading):
    tag = hub.send_request(1)
    if is_uploading:
        hub.receive_message(Topic.UPLOADING, tag=tag)
    reports = hub.registry._reports
    reports["site-1"] = reports["site-1"]._replace(received_at=time.monotonic() - OFFLINE_TIMEOUT_S - 1)
    assert hub.poll_reply() == (None if is_uploading else SiteReply(1, refusal="it has been silent for 30 s"))
