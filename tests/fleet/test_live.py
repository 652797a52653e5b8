"""A site that watches the interface over which it reaches its hub. Both hosts are namespaces that the test creates."""

import socket
from contextlib import closing

import pytest

import vedette
from tests.fleet.fleets import TIMEOUT_S
from tests.namespaces import create_host_pair
from tests.needs import require_program, require_root
from vedette.storage.database import open_site_database
from vedette.storage.health import read_health
from vedette.storage.record_store import load_stored_records
from vedette.synthetic.packets import write_pcap
from vedette.synthetic.sites import generate_traffic

pytestmark = pytest.mark.xdist_group("fleet")

PORT = 9999


def test_a_gateway_installs_a_model_without_packet_loss_and_excludes_its_hub_traffic(make_fleet, tmp_path):
    require_root()
    require_program("ip")
    benign_capture = write_pcap(tmp_path / "benign.pcap", generate_traffic("greenhouse", 1_700_000_000, 1200)[0])
    with create_host_pair() as (hub_host, site_host), closing(make_fleet(host=hub_host.address)) as fleet:
        fleet.join_site("gateway", "[policy]\nmin_sites = 1\n")
        with hub_host.enter_namespace():
            fleet.start_hub()
            sender = socket.socket(type=socket.SOCK_DGRAM)
        with site_host.enter_namespace():
            fleet.start_site("gateway", "--interface", site_host.interface, "--data", benign_capture)
            listener = socket.socket(type=socket.SOCK_DGRAM)
        with sender, listener:
            listener.bind((site_host.address, PORT))
            with open_site_database(fleet.directory / "gateway") as db:
                fleet.wait_until(lambda: read_health(db).at, "capture to begin")
            train, sent_count = fleet.start_service("train", "hub", "train", fleet.hub_directory, "--wait", "5m"), 0

            def is_model_in_use():
                nonlocal sent_count
                sent_count += sender.sendto(b".", (site_host.address, PORT))
                return "Now watching with a new model" in fleet.read_log("gateway")

            fleet.wait_until(is_model_in_use, "the model to be in use")
        assert train.wait(TIMEOUT_S) == 0
        assert fleet.stop_service("gateway") == 0
    records = load_stored_records(fleet.directory / "gateway")
    assert set(records["dst_port"]) == {PORT}
    assert records["src_packets"].sum() == sent_count
    assert vedette.models(fleet.directory / "gateway")[0]["training"]["fleet_model"] == 1
