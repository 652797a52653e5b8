"""`watch` on synthetic captures, with all three detectors: its output, its stored state and its exclusions."""

import json
import re
import socket
import time

import numpy as np
import pytest

import vedette
from benchmarks import workloads
from tests.detect import plant
from tests.detect.plant import (
    BROKER,
    CAMERA,
    EVENT_TIME,
    HMI,
    LAPTOP,
    PLC,
    PUMP,
    SENSOR,
    WATCH_START,
    build_routed_host,
    list_headline_kinds,
)
from tests.incidents import read_eve, write_settings
from tests.sensor.processes import start_vedette
from vedette.meter.records import Records
from vedette.sensor import own_traffic
from vedette.sensor.loop import SiteMode
from vedette.sensor.own_traffic import save_hub_endpoint
from vedette.sensor.watch import run_watch
from vedette.storage.baseline import load_baseline
from vedette.support.files import lock_directory
from vedette.synthetic.packets import Host
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table


def test_incident_is_printed_stored_and_logged_and_the_baseline_is_unchanged(
    cli, detector_directory, write_attack_capture, tmp_path
):
    initial_baseline = load_baseline(detector_directory)
    capture = write_attack_capture(plant.build_modbus_write(EVENT_TIME, PUMP, PLC))
    output = cli("watch", capture, "--model", detector_directory, "--eve", tmp_path / "eve.json").out
    sentence = "10.0.0.21 sent a Modbus write to 10.0.0.20; it had never written to any device"
    assert re.search(rf"HIGH +#1  First write \[T1692.001\]\n    {sentence}\.\n    operations: write", output)
    assert "1 alert for 1 incident" in output
    assert [incident["sentence"] for incident in vedette.incidents.list(detector_directory)] == [sentence]
    assert [alert["alert"]["metadata"]["sentence"] for alert in read_eve(tmp_path / "eve.json")] == [[sentence]]
    assert load_baseline(detector_directory) == initial_baseline


def test_attack_name_is_added_to_the_rule_finding(cli, detector_directory, write_attack_capture):
    capture = write_attack_capture(plant.build_port_scan(EVENT_TIME, CAMERA, HMI))
    (incident,) = cli("watch", capture, "--model", detector_directory, "--json").json["incidents"]
    assert (incident["kind"], incident["detector"]) == ("port-scan", "baseline")
    assert incident["attack_name"] == "laptop scan"
    assert incident["devices"] == [CAMERA.ip, HMI.ip]
    assert [item["id"] for item in vedette.incidents.list(detector_directory, kind="Laptop scan")] == [1]


def test_train_and_watch_see_identical_records(detector_directory, write_attack_capture):
    capture, batches = write_attack_capture(plant.build_port_scan(EVENT_TIME, CAMERA, HMI)), []
    run_watch(detector_directory, inputs=capture, site=SiteMode(on_records=batches.append))
    training_records, watch_records = read_table(capture, ReadOptions()).records, Records.concat(batches)
    assert watch_records.identity.tolist() == training_records.identity.tolist()
    np.testing.assert_array_equal(watch_records.features, training_records.features)


@pytest.mark.parametrize("name", ["flows.parquet", "flows.csv"])
def test_stored_records_raise_the_incidents_of_their_capture(detector_directory, write_attack_capture, tmp_path, name):
    capture = write_attack_capture(
        plant.build_modbus_write(EVENT_TIME, PUMP, PLC), plant.build_port_scan(EVENT_TIME + 100, CAMERA, HMI)
    )
    vedette.flows(capture, tmp_path / name)
    stored, metered = (
        [
            (incident.headline.time, incident.headline.sentence)
            for incident in vedette.watch(traffic, detector_directory).incidents.values()
        ]
        for traffic in (tmp_path / name, capture)
    )
    assert stored == metered
    assert len(stored) == 2


def test_boot_traffic_reconnect_and_new_dhcp_lease_raise_no_incident(detector_directory, tmp_path):
    readdressed = Host("10.0.0.130", SENSOR.mac)
    events = [
        plant.build_boot_traffic(EVENT_TIME, PLC),
        plant.build_boot_traffic(EVENT_TIME + 60, CAMERA),
        plant.build_mqtt_reconnect(EVENT_TIME + 200),
    ]
    later_traffic = [
        *plant.build_dhcp_lease(WATCH_START + 899, readdressed.mac, readdressed.ip),
        *plant.build_routine_traffic(WATCH_START + 900, sensor=readdressed),
    ]
    capture = plant.write_traffic_capture(
        tmp_path / "today.pcap", plant.build_routine_traffic(), later_traffic, *events
    )
    assert vedette.watch(capture, detector_directory).incidents == {}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.2", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize("exemption", ["hub", "output", "option"])
@pytest.mark.parametrize("client", ["127.0.0.1", HMI.ip], ids=["sensor", "other host"])
def test_only_the_sensors_own_traffic_is_excluded_unless_the_endpoint_is_ignored(
    detector_directory, write_attack_capture, port, exemption, client
):
    source, server = Host(client, HMI.mac), build_routed_host("127.0.0.2")
    capture = write_attack_capture(
        *(plant.build_tcp_exchange(EVENT_TIME + 30 * n, source, server, port, exchange_count=20) for n in range(10))
    )
    expected = list_headline_kinds(vedette.watch(capture, detector_directory).incidents.values())
    assert expected
    if exemption == "hub":
        save_hub_endpoint(detector_directory, server.ip, port)
    elif exemption == "output":
        write_settings(
            detector_directory,
            f'[outputs.siem]\ntype = "syslog"\nhost = "{server.ip}"\nport = {port}\ntransport = "tcp"',
        )
    result = vedette.watch(capture, detector_directory, ignore=[f"{server.ip}:{port}"] * (exemption == "option"))
    is_excluded = client != HMI.ip or exemption == "option"
    assert list_headline_kinds(result.incidents.values()) == ([] if is_excluded else expected)


def test_previous_sensor_address_is_excluded_only_until_its_last_use(
    detector_directory, write_attack_capture, port, monkeypatch
):
    save_hub_endpoint(detector_directory, BROKER.ip, port)
    monkeypatch.setattr(own_traffic, "find_source_address", lambda *_: HMI.ip)
    vedette.watch(write_attack_capture(), detector_directory)
    monkeypatch.setattr(own_traffic, "find_source_address", lambda *_: None)
    past_traffic = write_attack_capture(plant.build_tcp_exchange(EVENT_TIME, HMI, BROKER, port))
    assert vedette.watch(past_traffic, detector_directory).incidents == {}
    future_traffic = plant.meter_traffic(plant.build_tcp_exchange(time.time() + 3600, HMI, BROKER, port))
    assert vedette.watch(future_traffic, detector_directory).alerts == 1


def test_mute_applies_to_every_detector_in_the_terminal_and_the_eve_file(
    cli, detector_directory, write_attack_capture, tmp_path
):
    capture = write_attack_capture(plant.build_port_scan(EVENT_TIME, CAMERA, HMI))
    (incident,) = vedette.watch(capture, detector_directory).incidents.values()
    assert {finding.detector for finding in incident.findings} == {"baseline", "novelty"}
    vedette.incidents.mute(detector_directory, 1)
    output = cli("watch", capture, "--model", detector_directory, "--eve", tmp_path / "eve.json").out
    assert "no alerts.\n  mutes silenced" in output
    assert read_eve(tmp_path / "eve.json") == []


def test_million_spoofed_flows_are_one_incident_and_mask_no_small_attack(detector_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "WORK_DIRECTORY", tmp_path)
    monkeypatch.setattr(workloads, "START", EVENT_TIME)
    small_attacks = [
        plant.build_modbus_write(EVENT_TIME + 5, HMI, PLC),
        plant.build_tcp_exchange(EVENT_TIME + 6, CAMERA, build_routed_host("185.9.9.9"), 6667),
    ]
    captures = [
        plant.write_traffic_capture(tmp_path / "today.pcap", plant.build_routine_traffic(), *small_attacks),
        workloads.build_flood(1_000_000),
    ]
    result = vedette.watch(captures, detector_directory)
    flood, *others = result.incidents.values()
    assert flood.headline.many_sources
    assert flood.flows > 999_900
    assert sorted(list_headline_kinds(others)) == ["first-write", "new-outside-service"]
    assert result.evicted > 800_000
    assert (detector_directory / "site.db").stat().st_size < 2_000_000


def test_running_watch_reloads_the_allowlist_and_the_model(detector_directory, tmp_path):
    def generate_batches():
        yield plant.meter_traffic(plant.build_routine_traffic(), plant.build_modbus_read(EVENT_TIME, PUMP, PLC))
        vedette.incidents.learn(detector_directory, 1)
        yield plant.meter_traffic(
            plant.build_routine_traffic(WATCH_START + 900), plant.build_modbus_read(EVENT_TIME + 900, PUMP, PLC)
        )
        vedette.train(
            plant.write_traffic_capture(tmp_path / "quiet.pcap", plant.get_training_traffic()), detector_directory
        )
        yield plant.meter_traffic(
            plant.build_routine_traffic(WATCH_START + 1800), plant.build_port_scan(EVENT_TIME + 1800, CAMERA, HMI)
        )

    result = vedette.watch(generate_batches(), detector_directory)
    assert list_headline_kinds(result.incidents.values()) == ["new-master", "port-scan"]


def test_new_site_learns_across_a_restart_and_then_detects(tmp_path):
    write_settings(tmp_path, '[site]\nlearning_period = "20m"')
    run_watch(tmp_path, inputs=plant.meter_traffic(plant.build_routine_traffic(WATCH_START - 1800)), site=SiteMode())
    assert load_baseline(tmp_path) is None
    one_batch = plant.meter_traffic(
        plant.build_routine_traffic(WATCH_START - 400, 1300), plant.build_modbus_write(EVENT_TIME, LAPTOP, PLC)
    )
    run_watch(tmp_path, inputs=one_batch, site=SiteMode())
    assert [incident["kind"] for incident in vedette.incidents.list(tmp_path)] == ["first-write"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model plant", "Give one thing to watch"),
        ("today.pcap --interface lo --model plant", "Give one thing to watch"),
        ("absent.pcap --model plant", "absent.pcap does not exist"),
        ("today.pcap --model absent", "There is no detector in absent"),
        ("today.pcap --model plant/model.safetensors", "is a file"),
        ("table.csv --model plant", "use 'vedette predict'"),
        ("today.pcap table.csv --model plant", "table.csv is a table"),
        ("today.pcap --follow --model plant", "--follow is for logs"),
        ("today.pcap --model plant --eve today.pcap", "also an input"),
        ("today.pcap --model plant --for soon", "soon"),
        ("today.pcap --model plant --ignore hub", "not HOST:PORT"),
    ],
)
def test_invalid_arguments_give_an_error_message(cli, detector_directory, monkeypatch, arguments, message):
    monkeypatch.chdir(detector_directory.parent)
    plant.write_traffic_capture(detector_directory.parent / "today.pcap", plant.build_modbus_read(EVENT_TIME, HMI, PLC))
    (detector_directory.parent / "table.csv").write_text("bytes,label\n1,normal\n")
    assert message in cli("watch", *arguments.split(), code=2).err


def test_second_watch_on_a_directory_is_refused(cli, detector_directory, write_attack_capture):
    with lock_directory(detector_directory, "watch"):
        result = cli("watch", write_attack_capture(), "--model", detector_directory, code=2)
    assert "Another 'watch' is using" in result.err


def test_eve_to_standard_output_contains_only_json(detector_directory, write_attack_capture):
    capture = write_attack_capture(plant.build_modbus_write(EVENT_TIME, PUMP, PLC))
    process = start_vedette("watch", capture, "--model", detector_directory, "--eve", "/dev/stdout")
    assert [json.loads(line)["event_type"] for line in process.communicate()[0].splitlines()] == ["alert"]
