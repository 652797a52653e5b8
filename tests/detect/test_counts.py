"""TShark reproduces the times and counts of every kind of incident from its filter. Most captures are synthetic."""

from functools import cache

import numpy as np
import pytest

from benchmarks.scoring import read_truth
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
    TRAINING_START,
    WATCH_START,
    build_routed_host,
    build_tcp_exchange,
)
from tests.tshark import assert_incident_matches, read_packets
from vedette.detect.core.state import PREDICTION
from vedette.detect.correlation import history, measurement
from vedette.detect.detectors import Detectors
from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.meter.records import FEATURE_NAMES, Records
from vedette.meter.stream import meter_captures
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    SYN,
    Host,
    TcpConnection,
    add_timestamps,
    build_arp,
    build_icmp,
    build_tcp,
    build_udp,
    build_wifi_management,
)

SUBNET = [Host(f"10.0.0.{last}") for last in range(70, 150)]
CLOUD, UNKNOWN_SERVER = build_routed_host("52.1.0.7"), build_routed_host("185.9.9.9")
RESTART = messages.build_modbus(8, b"\x00\x01\x00\x00")
REFUSED_LOGIN = messages.build_mqtt_connect("s", "u", "p"), messages.build_mqtt_connack(5)


def repeat_event(build_event, count, interval_s, start=EVENT_TIME + 0.25):
    return [packet for index in range(count) for packet in build_event(start + index * interval_s)]


def build_half_open_handshake(time):
    return add_timestamps(TcpConnection(HMI, PLC, 61_000 + int(time) % 1000, 502).open()[:2], time)


def build_session(client, server, build_request, reply, count, interval_s):
    connection = TcpConnection(client, server, 61_000, 502)
    frames = connection.open()
    frames += [
        frame
        for index in range(count)
        for frame in (connection.send_request(build_request(index)), connection.send_reply(reply))
    ]
    return add_timestamps([*frames, *connection.close()], EVENT_TIME + 0.25, interval_s / 2)


def build_extra_publications():
    connection = TcpConnection(SENSOR, BROKER, 50_000, 1883)
    message = messages.build_mqtt_publish("tank/level", b"99")
    return repeat_event(
        lambda time: add_timestamps([connection.send_request(message), connection.send_reply()], time),
        8,
        60,
        EVENT_TIME + 11,
    )


def build_refused_datagrams(time):
    datagram = build_udp(CAMERA, PLC, 61_000, 9999, str(time).encode())
    refusals = [(time, build_icmp(PLC, CAMERA, 3, 3, datagram[14:42]))] if round(time * 500) % 500 == 0 else []
    return [(time, datagram), *refusals]


ATTACKS = {
    "new-device": lambda: add_timestamps([build_arp(LAPTOP, LAPTOP)] * 3, EVENT_TIME, 2),
    "new-conversation": lambda: build_tcp_exchange(EVENT_TIME, CAMERA, HMI, 4444),
    "new-outside-service": lambda: repeat_event(
        lambda time: build_tcp_exchange(time, CAMERA, UNKNOWN_SERVER, 6667), 5, 30
    ),
    "new-outside-host": lambda: repeat_event(lambda time: build_tcp_exchange(time, CAMERA, UNKNOWN_SERVER, 443), 8, 60),
    "new-master": lambda: plant.build_modbus_read(EVENT_TIME, CAMERA, PLC),
    "remote-access": lambda: build_tcp_exchange(EVENT_TIME, CAMERA, HMI, 22),
    "new-operation": lambda: plant.build_modbus_read(EVENT_TIME + 1, HMI, PLC, function=4),
    "first-write": lambda: plant.build_modbus_write(EVENT_TIME + 1, HMI, PUMP),
    "control-command": lambda: build_tcp_exchange(EVENT_TIME + 1, HMI, PLC, 502, RESTART, RESTART),
    "arp-spoofing": lambda: add_timestamps([build_arp(Host(PLC.ip, CAMERA.mac), HMI, reply=True)] * 30, EVENT_TIME, 1),
    "borrowed-address": lambda: repeat_event(
        lambda time: plant.build_modbus_read(time, Host(HMI.ip, CAMERA.mac), PLC), 8, 10
    ),
    "new-address": lambda: add_timestamps(
        [build_arp(Host("10.0.0.254", CAMERA.mac), HMI, reply=True)] * 30, EVENT_TIME, 2
    ),
    "port-scan": lambda: plant.build_port_scan(EVENT_TIME, LAPTOP, PLC),
    "port-scan/slow": lambda: plant.build_port_scan(EVENT_TIME, CAMERA, PLC, 20, interval_s=30),
    "port-scan/ipv6": lambda: plant.build_port_scan(EVENT_TIME, Host("fd00::66"), Host("fd00::20")),
    "sweep": lambda: add_timestamps((build_tcp(CAMERA, host, 6000, 502, SYN) for host in SUBNET), EVENT_TIME, 0.05),
    "sweep/arp": lambda: add_timestamps((build_arp(CAMERA, host) for host in SUBNET), EVENT_TIME, 0.05),
    "spoofed-flood": lambda: plant.build_spoofed_flood(EVENT_TIME + 0.255, PLC, 700),
    "flood": lambda: repeat_event(lambda time: [(time, build_icmp(CAMERA, PLC))], 6000, 0.002),
    "flood/udp": lambda: repeat_event(build_refused_datagrams, 7000, 0.002),
    "flood/outside": lambda: add_timestamps(
        (
            build_udp(CAMERA, build_routed_host(f"52.1.0.{1 + index % 5}"), 61_000, 7777, b"%d" % index)
            for index in range(7000)
        ),
        EVENT_TIME,
    ),
    "brute-force": lambda: repeat_event(lambda time: build_tcp_exchange(time, CAMERA, HMI, 22), 40, 2),
    "brute-force/slow": lambda: repeat_event(lambda time: build_tcp_exchange(time, CAMERA, HMI, 22), 42, 14),
    "brute-force/mqtt": lambda: repeat_event(
        lambda time: build_tcp_exchange(time, SENSOR, BROKER, 1883, *REFUSED_LOGIN), 40, 2
    ),
    "write-burst": lambda: repeat_event(lambda time: plant.build_modbus_write(time, HMI, PLC), 30, 2),
    "large-upload": lambda: repeat_event(
        lambda time: build_tcp_exchange(time, CAMERA, CLOUD, 443, bytes(1400), b"", 400), 2, 20
    ),
    "dns-abuse": lambda: repeat_event(
        lambda time: plant.build_dns_lookup(time, CAMERA, f"{time:.1f}.example"), 300, 0.2
    ),
    "dns-abuse/tunnel": lambda: repeat_event(
        lambda time: plant.build_dns_lookup(time, CAMERA, f"{'a' * 50}.{time:050.0f}.tunnel.example"), 8, 10
    ),
    "unusual-volume": lambda: repeat_event(lambda time: plant.build_modbus_read(time, HMI, PLC), 240, 0.5),
    "error-burst": lambda: build_session(
        HMI, PLC, lambda _: messages.build_modbus_read(0, 4), messages.build_modbus(0x83, b"\x02"), 25, 1
    ),
    "enumeration": lambda: build_session(
        HMI, PLC, lambda index: messages.build_modbus_read(0, 4, unit=index), messages.build_modbus_response(4), 15, 0.1
    ),
    "enumeration/points": lambda: build_session(
        HMI, PLC, lambda index: messages.build_modbus_read(index, 1), messages.build_modbus_response(1), 58, 0.34
    ),
    "unusual-volume/download": lambda: build_tcp_exchange(EVENT_TIME, CAMERA, CLOUD, 443, b"get", bytes(60_000), 60),
    "incomplete-handshakes": lambda: repeat_event(lambda time: [(time, build_tcp(HMI, PLC, 61_000, 502, SYN))], 300, 1),
    "incomplete-handshakes/half-open": lambda: repeat_event(build_half_open_handshake, 60, 5),
    "broken-rhythm": build_extra_publications,
}


@cache
def learn_baseline():
    """Return a baseline in which the HMI sometimes writes to the PLC."""
    writes = (plant.build_modbus_write(TRAINING_START + offset, HMI, PLC) for offset in range(0, 4000, 400))
    return plant.learn_baseline(plant.meter_traffic(plant.get_training_traffic(), *writes))


def watch_capture(path, detectors=None, batch_size=50):
    """Return the incidents of the capture at `path` as of each alert, and each incident's final state."""
    records = Records.concat(meter_captures(path))
    updates = plant.collect_updates(records, detectors or Detectors(learn_baseline()), batch_size)
    final = {update.incident.key: update.incident for update in updates}
    return [update.incident for update in updates if update.raises_alert], list(final.values())


def get_period(packets):
    return min(time for time, _ in packets), max(time for time, _ in packets)


def test_every_kind_has_a_test():
    tested_kinds = {name.partition("/")[0] for name in ATTACKS} | {"deauthentication", "novelty", "silence"}
    assert tested_kinds == set(KIND_SPECS_BY_NAME)


@pytest.mark.parametrize("name", ATTACKS)
def test_tshark_finds_the_times_and_counts(tmp_path, name):
    attack = ATTACKS[name]()
    path = plant.write_traffic_capture(tmp_path / "a.pcap", plant.build_routine_traffic(), attack)
    alerts, (*earlier, incident) = watch_capture(path)
    assert plant.list_headline_kinds(earlier) == (["remote-access"] if name == "brute-force/slow" else [])
    assert incident.headline.kind == name.partition("/")[0]
    assert (incident.start, incident.end) == pytest.approx(get_period(attack), abs=TOLERANCES_S.get(name, 1e-5), rel=0)
    assert "at least" not in incident.headline.sentence
    assert_incident_matches(path, incident)
    if "at least" in alerts[-1].headline.sentence:
        assert_incident_matches(path, alerts[-1])


TOLERANCES_S = {"unusual-volume": 0.3, "broken-rhythm": 61, "enumeration/points": 1}
"""These allow for an adjacent routine poll, the routine message after the last early one, and a small last record."""


def test_deauthentication(tmp_path):
    access_point, station = "02:00:00:00:00:01", "02:00:00:00:00:02"
    beacon, attack = (
        build_wifi_management(access_point, "ff:ff:ff:ff:ff:ff", 8),
        build_wifi_management(access_point, station, 12),
    )
    baseline = plant.learn_baseline(plant.meter_traffic(add_timestamps([beacon] * 600, TRAINING_START, 0.5), link=105))
    frames = add_timestamps([attack] * 64, EVENT_TIME, 0.1)
    path = plant.write_traffic_capture(
        tmp_path / "a.pcap", add_timestamps([beacon] * 600, WATCH_START, 0.5), frames, link=105
    )
    _, (incident,) = watch_capture(path, Detectors(baseline))
    assert incident.headline.sentence.endswith("off the Wi-Fi: 64 frames within 7 seconds")
    assert_incident_matches(path, incident)


class FixedScorer:
    """Gives every record on TCP port 4444 the same `prediction`, a row of dtype `PREDICTION`."""

    def __init__(self, prediction):
        self.class_names, self._prediction = {7: "backdoor"}, prediction

    def predict_records(self, features):
        predictions = np.zeros(len(features), PREDICTION)
        predictions[features[:, FEATURE_NAMES.index("service_port")] == 4444] = self._prediction
        return predictions

    def explain_record(self, features, label):
        return []


@pytest.mark.parametrize(("kind", "prediction"), [("novelty", (0, 0, 50)), ("backdoor", (7, 0.99, 0))])
def test_model_findings(tmp_path, kind, prediction):
    attack = repeat_event(lambda time: build_tcp_exchange(time, HMI, PLC, 4444), 10, 20)
    path = plant.write_traffic_capture(tmp_path / "a.pcap", plant.build_routine_traffic(), attack)
    detectors = Detectors()
    detectors._scorer = FixedScorer(prediction)
    _, (incident,) = watch_capture(path, detectors)
    assert incident.headline.kind == kind
    assert len(assert_incident_matches(path, incident)) == len(attack)


def test_silence_lasts_from_the_last_packet_to_the_next(tmp_path):
    before, after = plant.build_routine_traffic(duration_s=100), plant.build_routine_traffic(WATCH_START + 2000, 60)
    detectors, records = Detectors(learn_baseline()), plant.meter_traffic(before)
    batches = [records, Records.create_blank(0, WATCH_START + 500), plant.meter_traffic(after)]
    alert, ended = (update.incident for batch in batches for update in detectors.process_batch(batch, is_live=True))
    packets = read_packets(plant.write_traffic_capture(tmp_path / "a.pcap", before, after), ended.display_filter)
    assert sorted({packet.time for packet in packets}) == pytest.approx([ended.start, ended.end], abs=1e-5, rel=0)
    assert alert.headline.evidence[0].observed == int(WATCH_START + 500 - packets[0].time)


def test_scan_and_later_brute_force_keep_their_own_periods(tmp_path):
    scan = plant.build_port_scan(EVENT_TIME, LAPTOP, PLC)
    logins = repeat_event(lambda time: build_tcp_exchange(time, LAPTOP, PLC, 22), 40, 2, EVENT_TIME + 200)
    banner = build_tcp_exchange(EVENT_TIME + 1, LAPTOP, PLC, 22)
    late_probe = [(EVENT_TIME + 150, build_tcp(LAPTOP, PLC, 6000, 81, SYN))]
    path = plant.write_traffic_capture(
        tmp_path / "a.pcap", plant.build_routine_traffic(), scan, banner, late_probe, logins
    )
    _, incidents = watch_capture(path)
    assert plant.list_headline_kinds(incidents) == ["port-scan", "brute-force"]
    for incident, attack in zip(incidents, (scan, logins), strict=True):
        assert (incident.start, incident.end) == pytest.approx(get_period(attack), abs=1e-5, rel=0)
        assert_incident_matches(path, incident)
    assert incidents[0].flows < 220


def test_count_excludes_another_address_of_the_same_device(tmp_path):
    readdressed = Host("10.0.0.130", BROKER.mac)
    first = repeat_event(lambda time: build_tcp_exchange(time, CAMERA, BROKER, 22), 100, 0.5)
    second = repeat_event(lambda time: build_tcp_exchange(time, CAMERA, readdressed, 22), 43, 0.5, EVENT_TIME + 900)
    path = plant.write_traffic_capture(
        tmp_path / "a.pcap", first, [(EVENT_TIME + 880, build_arp(readdressed, readdressed))], second
    )
    alerts, incidents = watch_capture(path)
    assert incidents[-1].headline.sentence.endswith("10.0.0.130 on ssh: 43 connections within 22 seconds")
    for incident in (alerts[-1], incidents[-1]):
        assert_incident_matches(path, incident)


def test_count_is_a_lower_bound_if_a_record_crosses_the_period(tmp_path):
    def build_polls(start):
        connection = TcpConnection(CAMERA, CLOUD, 62_000, 443)
        return add_timestamps((connection.send_request(b"status") for _ in range(900)), start, 1)

    baseline = plant.learn_baseline(plant.meter_traffic(plant.get_training_traffic(), build_polls(TRAINING_START)))
    path = plant.write_traffic_capture(tmp_path / "a.pcap", build_polls(WATCH_START + 3), ATTACKS["large-upload"]())
    _, (incident,) = watch_capture(path, Detectors(baseline))
    assert "at least" in incident.headline.sentence
    assert incident.headline.evidence[0].observed >= 2 * 400 * 1400
    assert_incident_matches(path, incident)


@pytest.mark.parametrize("name", ["spoofed-flood", "dns-abuse"])
def test_counts_stay_exact_beyond_the_memory_bounds(tmp_path, monkeypatch, name):
    path = plant.write_traffic_capture(tmp_path / "a.pcap", plant.build_routine_traffic(), ATTACKS[name]())
    _, (expected,) = watch_capture(path)
    monkeypatch.setattr(history, "MAX_HISTORY_RECORDS", 200)
    monkeypatch.setattr(measurement, "MAX_ROWS", 128)
    _, (incident,) = watch_capture(path)
    assert incident.headline == expected.headline


def test_filter_of_many_targets_is_bounded(tmp_path):
    scans = [plant.build_port_scan(EVENT_TIME + 3 * index, LAPTOP, host, 30) for index, host in enumerate(SUBNET[:40])]
    path = plant.write_traffic_capture(tmp_path / "a.pcap", plant.build_routine_traffic(), *scans)
    _, (incident,) = watch_capture(path)
    assert len(incident.display_filter) < 3000
    assert len(assert_incident_matches(path, incident)) == sum(map(len, scans))


@pytest.mark.parametrize("name", ["port-scan", "unusual-volume"])
def test_repeated_attack_excludes_the_earlier_one(tmp_path, name):
    first, second = ATTACKS[name](), [(time + 800, frame) for time, frame in ATTACKS[name]()]
    path = plant.write_traffic_capture(tmp_path / "a.pcap", plant.build_routine_traffic(duration_s=1400), first, second)
    _, (_, incident) = watch_capture(path)
    assert incident.start == pytest.approx(get_period(second)[0], abs=0.3, rel=0)
    assert_incident_matches(path, incident)


def test_router_scenario(data, tmp_path):
    scenario = data / "scenarios" / "router-scan-ssh"
    baseline = plant.learn_baseline(Records.concat(meter_captures(scenario / "learn.pcap.gz")))
    alerts, incidents = watch_capture(scenario / "watch.pcap.gz", Detectors(baseline), 16_384)
    attacks = [event for event in read_truth(scenario / "truth.csv") if event.kind == "attack"]
    counted = [incident for incident in incidents if incident.headline.kind in ("port-scan", "brute-force")]
    for incident, attack in zip(counted, attacks, strict=True):
        assert attack.start <= incident.start < attack.start + 5
        assert attack.end - 20 < incident.end <= attack.end + 0.01
        assert "at least" not in incident.headline.sentence
    for incident in [*incidents, *(alert for alert in alerts if "at least" in alert.headline.sentence)]:
        assert_incident_matches(scenario / "watch.pcap.gz", incident)
