"""Three running sites on synthetic traffic: an attack that the operator confirms at one is classified at another."""

import json

import pytest

import vedette
from tests.fleet.fleets import HUB, PacketPipe
from vedette.storage.database import open_site_database
from vedette.storage.health import read_health
from vedette.storage.record_store import load_stored_records
from vedette.synthetic.packets import write_pcap
from vedette.synthetic.sites import generate_traffic

pytestmark = pytest.mark.xdist_group("fleet")

START, PERIOD_S = 1_700_000_000, 1200


def generate_period(site, period_index, attacks=()):
    """Return one period's packets. Periods are an hour apart, because an idle pipe's clock keeps advancing."""
    return generate_traffic(site, START + period_index * 3600, PERIOD_S, attacks=attacks, seed=period_index)[0]


def read_alerts_with_signature(eve, name):
    lines = eve.read_text().splitlines() if eve.exists() else []
    return [alert for alert in map(json.loads, lines) if name in alert["alert"]["signature"]]


def test_an_attack_confirmed_at_one_site_is_classified_at_another(fleet, cli):
    directory, eve = fleet.directory, fleet.directory / "eve.json"
    benign_capture = write_pcap(directory / "greenhouse.pcap", generate_period("greenhouse", 0))
    vedette.train(benign_capture, directory / "compiled")  # Compile once, not in three sites concurrently.
    vedette.watch(benign_capture, directory / "compiled")
    fleet.start_hub()
    for site in ("greenhouse", "warehouse", "waterworks"):
        fleet.join_site(site, f'[site]\nlearning_period = "{PERIOD_S - 60}s"\n')
    warehouse, waterworks = PacketPipe(fleet, "warehouse"), PacketPipe(fleet, "waterworks")
    fleet.start_site("greenhouse", "--data", benign_capture)
    fleet.start_site("warehouse", "--watch", warehouse.path)
    fleet.start_site("waterworks", "--watch", waterworks.path, "--eve", eve)

    # The warehouse learns its baseline, is attacked, and its operator labels the incidents.
    brute_force_attacks = [("ssh brute force", source, "server") for source in ("laptop", "camera2", "visitor")]
    for pipe in (warehouse, waterworks):
        pipe.write_packets(generate_period(pipe.site, 0))
        fleet.wait_for_line(pipe.site, "Now watching with a new baseline")
    warehouse.write_packets(generate_period("warehouse", 1, brute_force_attacks) + generate_period("warehouse", 2))
    warehouse.close()
    fleet.wait_for_line("warehouse", "The input has ended")
    incident_ids = [
        incident["id"] for incident in vedette.incidents.list(directory / "warehouse") if "brute" in incident["kind"]
    ]
    assert incident_ids, vedette.incidents.list(directory / "warehouse")
    cli("incidents", "confirm", directory / "warehouse", *incident_ids, "--as", "doorknock")
    learning_end_time = START + PERIOD_S - 60
    fleet.wait_until(
        lambda: any(load_stored_records(directory / "waterworks")["time"] > learning_end_time),
        "the waterworks to have its rows",
    )

    training = cli("hub", "train", fleet.hub_directory, "--wait", "5m", "--seed", 0, "--json").json
    assert (len(training["sites"]), training["masked"]) == (3, True)
    fleet.wait_for_status("greenhouse", "warehouse", "waterworks", model=1)

    # With one of the three down, there is no training.
    fleet.stop_service("greenhouse")
    fleet.wait_for_status("greenhouse", online=False)
    refusal = cli("hub", "train", fleet.hub_directory, "--wait", "1s", code=2).err
    for part in ("Waiting for greenhouse to come online", "greenhouse (it is offline)", "min_sites"):
        assert part in refusal
    assert vedette.hub.status(fleet.hub_directory)["runs"][0]["state"] == "failed"

    # The waterworks keeps its model. It has never seen this attack, and by now its hub is gone too.
    fleet.kill_service(HUB)
    fleet.wait_for_line("waterworks", "Lost the hub")
    assert not read_alerts_with_signature(eve, "doorknock")
    waterworks.write_packets(generate_period("waterworks", 1, [("ssh brute force", "laptop", "server")]))
    waterworks.close()
    fleet.wait_for_line("waterworks", "The input has ended")
    assert {alert["src_ip"] for alert in read_alerts_with_signature(eve, "doorknock")} == {"10.2.0.50"}
    with open_site_database(directory / "waterworks") as db:
        assert read_health(db).values["packets"] == waterworks.packet_count
