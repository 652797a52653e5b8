"""The connection between a site and its hub: its timeouts, and which certificate authority it trusts."""

import socket
import ssl
from contextlib import ExitStack, closing

import pytest
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.sfm.conn_manager import INIT_WAIT

from tests.fleet.endpoints import ChannelEndpoint, is_handshake_accepted
from tests.fleet.fleets import TIMEOUT_S, wait_until
from tests.fleet.relay import Relay
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.protocol import HUB_IDENTITY, Envelope, Topic
from vedette.fleet.site.credentials import SiteCredentials
from vedette.fleet.transport import tcp_driver

pytestmark = pytest.mark.xdist_group("fleet")

SHORT_TIMEOUT_S = 2.0


def start_hub(fleet):
    keys = HubKeys(fleet.hub_directory)
    hub = ChannelEndpoint(HUB_IDENTITY, fleet.port, keys.ca_cert_path, keys.key_pair_path)
    CoreCell.ALL_CELLS.pop(HUB_IDENTITY)  # FLARE bypasses the socket between cells that it knows to be in one process.
    return closing(hub)


def start_site(fleet, port):
    credentials = SiteCredentials(fleet.directory / "plant")
    site = ChannelEndpoint(credentials.invite.identity, port, credentials.ca_cert_path, credentials.key_pair_path)
    CoreCell.ALL_CELLS.pop(credentials.invite.identity)
    return closing(site)


@pytest.fixture
def connected_endpoints(fleet, monkeypatch):
    """A hub, a site and the relay between them, with shortened timeouts."""
    monkeypatch.setattr(tcp_driver, "IDLE_TIMEOUT_S", SHORT_TIMEOUT_S)
    monkeypatch.setattr(tcp_driver, "CONNECT_TIMEOUT_S", SHORT_TIMEOUT_S)
    monkeypatch.setattr(tcp_driver, "HEARTBEAT_INTERVAL_S", 0.1)
    fleet.join_site("plant")
    with ExitStack() as stack:
        hub = stack.enter_context(start_hub(fleet))
        relay = stack.enter_context(closing(Relay(fleet.port)))
        site = stack.enter_context(start_site(fleet, relay.port))
        hub.wait_for_message(Topic.CONNECTED)
        site.wait_for_message(Topic.CONNECTED)
        yield hub, site, relay


def test_the_default_timeouts_allow_a_reconnect_within_a_minute():
    assert tcp_driver.IDLE_TIMEOUT_S + tcp_driver.CONNECT_TIMEOUT_S + 2 * INIT_WAIT < 60


def test_both_endpoints_drop_a_silent_connection_and_the_site_reconnects(connected_endpoints):
    hub, site, relay = connected_endpoints
    connection_count = relay.connection_count
    relay.start_blackhole()
    site.wait_for_message(Topic.DISCONNECTED)
    hub.wait_for_message(Topic.DISCONNECTED)
    wait_until(lambda: relay.connection_count > connection_count, "a handshake that gets no response")
    relay.end_blackhole()
    site.wait_for_message(Topic.CONNECTED)
    hub.wait_for_message(Topic.CONNECTED)
    assert site.channel.send_message(Envelope(HUB_IDENTITY, Topic.REPORT, b"reconnected"))
    assert hub.wait_for_message(Topic.REPORT).body == b"reconnected"


def test_a_message_that_takes_longer_than_the_idle_timeout_arrives(connected_endpoints):
    hub, site, relay = connected_endpoints
    relay.bytes_per_s = 1_000_000
    body = bytes(int(1.5 * SHORT_TIMEOUT_S * relay.bytes_per_s))
    site.channel.send_message(Envelope(HUB_IDENTITY, Topic.REPLY, body))
    received = hub.received.get(timeout=TIMEOUT_S)
    assert (received.topic, len(received.body)) == (Topic.REPLY, len(body))
    assert site.received.empty()


@pytest.fixture
def other_fleet(make_fleet, monkeypatch):
    """A second fleet, whose authority is this process's system trust store."""
    other = make_fleet()
    monkeypatch.setenv("SSL_CERT_FILE", str(HubKeys(other.hub_directory).ca_cert_path))
    return other


def test_a_site_rejects_a_hub_certificate_from_a_system_authority(fleet, other_fleet):
    fleet.join_site("plant")
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(HubKeys(other_fleet.hub_directory).key_pair_path)
    with socket.create_server(("127.0.0.1", 0)) as listener, start_site(fleet, listener.getsockname()[1]):
        listener.settimeout(TIMEOUT_S)
        with listener, listener.accept()[0] as accepted, pytest.raises((ssl.SSLError, ConnectionError)):
            server_context.wrap_socket(accepted, server_side=True).close()

    # Outputs build default contexts, which must still load the system's authorities.
    expected = ssl.PEM_cert_to_DER_cert(HubKeys(other_fleet.hub_directory).ca_cert_path.read_text())
    assert expected in ssl.create_default_context().get_ca_certs(binary_form=True)


def test_the_hub_rejects_a_site_certificate_from_a_system_authority(fleet, other_fleet):
    fleet.join_site("plant")
    other_fleet.join_site("plant")
    with start_hub(fleet), start_site(fleet, fleet.port) as site:
        site.wait_for_message(Topic.CONNECTED)
        assert is_handshake_accepted(fleet.port, SiteCredentials(fleet.directory / "plant").key_pair_path)
        assert not is_handshake_accepted(fleet.port, SiteCredentials(other_fleet.directory / "plant").key_pair_path)
