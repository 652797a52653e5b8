"""What a hub process and a site process reject. The test acts as the peer, with keys that it generated itself."""

import io
import socket
import zipfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

import vedette
from tests.fleet.endpoints import ChannelEndpoint, is_handshake_accepted
from tests.fleet.fleets import HUB
from vedette.federation.messages import SiteReply, SiteRequest
from vedette.federation.wire import decode_message, encode_message
from vedette.fleet import protocol
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.invite import get_membership_path, load_membership
from vedette.fleet.keys import serialize_public_key
from vedette.fleet.protocol import Envelope, HubStatus, SiteReport, Topic
from vedette.fleet.site.credentials import SiteCredentials
from vedette.fleet.transport.channel import CHANNEL_NAME
from vedette.learn.model import MODEL_FILE

pytestmark = pytest.mark.xdist_group("fleet")


def connect_as_site(fleet, site_directory):
    credentials = SiteCredentials(site_directory)
    return closing(
        ChannelEndpoint(credentials.invite.identity, fleet.port, credentials.ca_cert_path, credentials.key_pair_path)
    )


def reissue_certificate(fleet, site, lifetime):
    invite = load_membership(fleet.directory / site)
    public_key = serialize_public_key(load_pem_private_key(invite.key.encode(), None))
    certificate = HubKeys(fleet.hub_directory).issue_certificate(invite.identity, public_key, lifetime)
    invite.model_copy(update={"certificate": certificate}).write(get_membership_path(fleet.directory / site))


class TestHub:
    @pytest.fixture(scope="class")
    @classmethod
    def fleet(cls, make_fleet):
        with closing(make_fleet()) as fleet:
            fleet.start_hub()
            fleet.wait_for_line(HUB, "listening")
            fleet.join_site("member")
            with connect_as_site(fleet, fleet.directory / "member") as site:
                site.wait_for_message(Topic.CONNECTED)
            yield fleet

    def test_rejects_a_missing_foreign_or_expired_certificate(self, fleet, make_fleet):
        other_fleet = make_fleet()
        other_fleet.join_site("member")
        fleet.join_site("expired")
        reissue_certificate(fleet, "expired", timedelta(days=-1))
        with socket.create_connection(("127.0.0.1", fleet.port)):  # A stalled handshake blocks no other peer.
            assert is_handshake_accepted(fleet.port, SiteCredentials(fleet.directory / "member").key_pair_path)
        assert not is_handshake_accepted(fleet.port)
        assert not is_handshake_accepted(fleet.port, SiteCredentials(other_fleet.directory / "member").key_pair_path)
        assert not is_handshake_accepted(fleet.port, SiteCredentials(fleet.directory / "expired").key_pair_path)

    def test_accepts_a_site_only_under_the_identity_in_its_certificate(self, fleet):
        fleet.join_site("absent")
        credentials = SiteCredentials(fleet.directory / "member")
        claimed_identity = load_membership(fleet.directory / "absent").identity
        with closing(
            ChannelEndpoint(claimed_identity, fleet.port, credentials.ca_cert_path, credentials.key_pair_path)
        ) as site:
            connection_manager = site.channel._cell.communicator.conn_manager

            def has_reconnected():
                site.channel.send_message(
                    Envelope(protocol.HUB_IDENTITY, Topic.REPORT, SiteReport().to_json().encode())
                )
                return sum(connector.total_conns for connector in connection_manager.connectors.values()) > 1

            fleet.wait_until(has_reconnected, "the hub to disconnect, and the site to reconnect")
        assert fleet.get_site_status("absent")["last_seen"] is None

    def test_reports_a_version_mismatch_and_excludes_that_site(self, fleet, cli):
        with connect_as_site(fleet, fleet.directory / "member") as site:
            site.wait_for_message(Topic.CONNECTED)
            report = Envelope(protocol.HUB_IDENTITY, Topic.REPORT, b'{"version": "9.9.0", "a_new_field": 1}')
            fleet.wait_until(
                lambda: site.channel.send_message(report) and fleet.get_site_status("member")["online"],
                "the report to be stored",
            )
            expected = f"it runs Vedette 9.9.0 and the hub runs {vedette.__version__}"
            assert expected in cli("hub", "status", fleet.hub_directory).out
            assert f"member: {expected}" in cli("hub", "train", fleet.hub_directory, "--wait", 0, code=2).err

    def test_forwards_nothing_between_sites_and_disconnects_on_an_oversized_frame(self, fleet):
        from nvflare.fuel.f3.message import Message
        from nvflare.fuel.f3.sfm.prefix import Prefix

        with connect_as_site(fleet, fleet.directory / "member") as site:
            site.wait_for_message(Topic.CONNECTED)
            cell = site.channel._cell

            def is_refused():
                cell.fire_and_forget(CHANNEL_NAME, "open", "site-0123456789abcdef", Message({"vedette_tag": 1}, b""))
                return "Refused the message 'open'" in fleet.read_log(HUB)

            fleet.wait_until(is_refused, "the hub to refuse to forward")
            frame_prefix = bytearray(16)
            Prefix(length=2**30).to_buffer(frame_prefix, 0)
            cell.communicator.conn_manager.get_connections(protocol.HUB_IDENTITY)[0].conn.send_frame(frame_prefix)
            site.wait_for_message(Topic.DISCONNECTED)

    def test_renews_a_certificate_and_rejects_a_revoked_site_across_restarts(self, fleet):
        fleet.join_site("plant")
        reissue_certificate(fleet, "plant", timedelta(days=10))
        first_key = load_membership(fleet.directory / "plant").key
        fleet.start_site("plant")
        fleet.wait_for_line("plant", "certificate is renewed")
        assert load_membership(fleet.directory / "plant").key != first_key
        min_expiry = (datetime.now(UTC) + timedelta(days=300)).isoformat()
        fleet.wait_until(
            lambda: (
                fleet.get_site_status("plant")["online"]
                and fleet.get_site_status("plant")["certificate_expiry"] > min_expiry
            ),
            "the new expiry date",
        )

        old_key_copy = fleet.directory / "old_key_copy"
        vedette.site.join(get_membership_path(fleet.directory / "plant"), old_key_copy)
        vedette.hub.revoke(fleet.hub_directory, "plant")
        fleet.wait_for_line("plant", "The hub has revoked this site")
        assert fleet.get_site_status("plant").items() >= {"online": False, "revoked": True}.items()
        fleet.stop_service(HUB)
        fleet.start_service(HUB)

        # A new invite readmits the site without a restart. Its old key is still rejected.
        fleet.join_site("plant")
        fleet.wait_for_status("plant", online=True, revoked=False)
        with connect_as_site(fleet, old_key_copy) as revoked_peer:
            revoked_peer.wait_for_message(Topic.CONNECTED)
            revoked_peer.channel.send_message(
                Envelope(protocol.HUB_IDENTITY, Topic.REPORT, SiteReport(version="9.9.0").to_json().encode())
            )
            assert HubStatus.model_validate_json(revoked_peer.wait_for_message(Topic.HUB_STATUS).body).revoked
            revoked_peer.wait_for_message(Topic.DISCONNECTED)
        assert fleet.get_site_status("plant").items() >= {"online": True, "version": vedette.__version__}.items()


class FakeHub(ChannelEndpoint):
    def __init__(self, fleet):
        self.fleet, self.keys, self.site_directory, self.model_number = (
            fleet,
            HubKeys(fleet.hub_directory),
            fleet.directory / "plant",
            0,
        )
        super().__init__(protocol.HUB_IDENTITY, fleet.port, self.keys.ca_cert_path, self.keys.key_pair_path)
        sizes = np.random.default_rng(0).normal(size=400)
        rows = pl.DataFrame({"size": sizes, "label": np.where(sizes > 0, "normal", "flood")})
        self._model = vedette.train(rows, label="label", trees=2).model
        self.site = self.wait_for_message(Topic.CONNECTED).peer

    def send_message(self, topic, body=b"", tag=0):
        assert self.channel.send_message(Envelope(self.site, topic, body, tag))

    def create_model(self):
        self.model_number = self._model.training["fleet_model"] = self.model_number + 1
        return self._model.to_bytes()

    def send_model(self, number, model, keys=None):
        self.send_message(Topic.MODEL, (keys or self.keys).sign_model(number, model) + model, number)

    def wait_for_report(self, **expected):
        while (
            not expected.items() <= SiteReport.from_json(self.wait_for_message(Topic.REPORT).body).model_dump().items()
        ):
            pass

    def deliver_model(self):
        model = self.create_model()
        self.send_message(
            Topic.HUB_STATUS, HubStatus(version=vedette.__version__, model=self.model_number).model_dump_json().encode()
        )
        self.wait_for_message(Topic.FETCH)
        self.send_model(self.model_number, model)
        self.wait_for_report(model_number=self.model_number)
        return model

    @contextmanager
    def assert_model_unchanged(self):
        before = (self.site_directory / MODEL_FILE).read_bytes()
        yield
        assert (self.site_directory / MODEL_FILE).read_bytes() == before


class TestSite:
    @pytest.fixture(scope="class")
    @classmethod
    def hub(cls, make_fleet):
        with closing(make_fleet()) as fleet:
            fleet.join_site("plant")
            fleet.start_site("plant")
            with closing(FakeHub(fleet)) as fake_hub:
                fake_hub.deliver_model()
                yield fake_hub

    def test_without_rows_does_not_train_but_receives_the_model(self, hub):
        hub.send_message(Topic.OPEN, encode_message(SiteRequest("open", 0)), tag=1)
        assert decode_message(SiteReply, hub.wait_for_message(Topic.REPLY).body).refusal == "it has no rows yet"
        hub.send_message(Topic.CLOSE, tag=2)
        assert hub.deliver_model() == (hub.site_directory / MODEL_FILE).read_bytes()
        hub.fleet.wait_until(lambda: len(hub.fleet.get_process_tree("plant")) == 2, "the worker to exit")

    def test_refuses_a_job_with_code_a_shell_command_and_any_object(self, hub):
        from nvflare.fuel.f3.cellnet.defs import CellChannel
        from nvflare.fuel.f3.message import Message
        from nvflare.private.admin_defs import Message as AdminMessage
        from nvflare.private.defs import RequestHeader, SysCommandTopic, TrainingTopic
        from nvflare.private.fed.utils.fed_utils import fobs_initialize

        with zipfile.ZipFile(app := io.BytesIO(), "w") as archive:
            archive.writestr("custom/carried_code.py", "print('hello')")
        job = AdminMessage(TrainingTopic.DEPLOY, app.getvalue())
        job.set_headers(
            {RequestHeader.JOB_ID: "1", RequestHeader.APP_NAME: "app", RequestHeader.JOB_META: {"byoc": True}}
        )
        fobs_initialize()
        for channel, topic, payload in [
            (CellChannel.CLIENT_MAIN, TrainingTopic.DEPLOY, job),
            (CellChannel.CLIENT_MAIN, SysCommandTopic.SHELL, AdminMessage(SysCommandTopic.SHELL, "pwd")),
            (CHANNEL_NAME, "ask", job),
        ]:
            response = hub.channel._cell.send_request(
                channel, topic, hub.site, Message({"vedette_tag": 9}, payload), 0.1
            )
            hub.fleet.wait_for_line("plant", f"Refused the message {topic!r}")
            assert response.payload is None
        assert not list(hub.fleet.directory.rglob("carried_code.py"))

    def test_refuses_a_model_with_a_wrong_signature(self, hub, make_fleet):
        with hub.assert_model_unchanged():
            model = hub.create_model()
            hub.send_model(hub.model_number, model, HubKeys(make_fleet().hub_directory))
            hub.wait_for_report(bad_signature_model=hub.model_number, model_number=hub.model_number - 1)
        assert f"Refused model {hub.model_number}: its signature is wrong" in hub.fleet.read_log("plant")
        hub.send_model(hub.model_number, model)
        hub.wait_for_report(bad_signature_model=None, model_number=hub.model_number)

    def test_keeps_a_rollback_and_rejects_old_models_even_after_a_restart(self, hub):
        old, new = hub.deliver_model(), hub.deliver_model()
        vedette.rollback(hub.site_directory)
        assert (hub.site_directory / MODEL_FILE).read_bytes() == old
        with hub.assert_model_unchanged():
            hub.fleet.get_process_tree("plant")[1].kill()  # The supervisor restarts the hub client.
            hub.wait_for_message(Topic.DISCONNECTED)
            hub.wait_for_report(model_number=hub.model_number - 1, last_evaluated_model=hub.model_number)
            for number, model in ((hub.model_number, new), (hub.model_number - 1, old)):
                hub.send_model(number, model)
                hub.fleet.wait_for_line("plant", f"Refused model {number}: this site has already evaluated")

    def test_reports_a_version_mismatch(self, hub):
        hub.send_message(Topic.HUB_STATUS, HubStatus(version="9.9.0", model=99).model_dump_json().encode())
        hub.fleet.wait_for_line("plant", f"The hub runs Vedette 9.9.0, and this site runs {vedette.__version__}")
