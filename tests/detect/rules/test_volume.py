"""Volume beyond the learned peak, and the kinds of finding that it makes."""

from functools import partial

import numpy as np
import pytest

from tests.detect.plant import (
    BROKER,
    CAMERA,
    EVENT_TIME,
    HMI,
    PLC,
    ROUTER,
    SENSOR,
    TRAINING_START,
    WATCH_START,
    build_dns_lookup,
    build_modbus_read,
    build_modbus_write,
    build_routed_host,
    build_routine_traffic,
    build_tcp_exchange,
    detect_in_records,
    detect_incidents,
    detect_kinds,
    learn_baseline,
    learn_plant_baseline,
    list_headline_kinds,
    meter_traffic,
    repeat_event,
)
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    TcpConnection,
    add_timestamps,
    build_icmp,
    build_udp,
    build_wifi_management,
)

CLOUD = build_routed_host("52.1.0.7")


def test_tenfold_polling_rate_is_reported_with_learned_peak():
    (incident,) = detect_incidents(repeat_event(lambda time: build_modbus_read(time, HMI, PLC), 240, 0.5))
    name, observed, usual, _ = incident.headline.evidence[0]
    assert (incident.headline.kind, name) == ("unusual-volume", "connections")
    assert 240 + 24 <= observed <= 240 + 25
    assert usual == "a peak of about 15 a minute, averaged over 30 seconds"
    assert incident.time - EVENT_TIME < 30
    assert max(incident.series.packets) > 5 * incident.series.usual


def test_rate_increase_of_half_is_within_margin():
    assert detect_incidents(repeat_event(lambda time: build_modbus_read(time + 1, HMI, PLC), 70, 10)) == []


def test_incident_ends_with_attack_although_levels_decay_slowly():
    burst = repeat_event(lambda time: build_tcp_exchange(time, CAMERA, CLOUD, 443), 2000, 0.1)
    (incident,) = detect_in_records(meter_traffic(build_routine_traffic(duration_s=4000), burst))
    assert incident.headline.kind in ("flood", "unusual-volume")
    assert incident.end < EVENT_TIME + 230


def build_refused_mqtt_login(time):
    request, refusal = messages.build_mqtt_connect("s", "u", "p"), messages.build_mqtt_connack(5)
    return build_tcp_exchange(time, SENSOR, BROKER, 1883, request, refusal)


@pytest.mark.parametrize(
    ("kind", "build_event", "count", "interval_s"),
    [
        ("brute-force", lambda time: build_tcp_exchange(time, CAMERA, HMI, 22), 40, 2),
        ("brute-force", build_refused_mqtt_login, 40, 2),
        ("flood", lambda time: [(time, build_icmp(CAMERA, PLC))], 8000, 0.002),
        ("large-upload", lambda time: build_tcp_exchange(time, CAMERA, CLOUD, 443, bytes(1400), b"", 400), 2, 20),
        ("dns-abuse", lambda time: build_dns_lookup(time, CAMERA, f"{'a' * 50}.{time:050.0f}.tunnel.example"), 8, 20),
        ("dns-abuse", lambda time: build_dns_lookup(time, CAMERA, f"{time:.1f}.example"), 300, 0.2),
    ],
    ids=["ssh", "mqtt", "ping flood", "exfiltration", "dns tunnel", "dns rate"],
)
def test_excess_is_one_incident_of_its_specific_kind(kind, build_event, count, interval_s):
    assert detect_kinds(repeat_event(build_event, count, interval_s)) == [kind]


def test_master_with_learned_writes_is_reported_only_for_burst():
    build_write = partial(build_modbus_write, client=HMI, server=PLC)
    baseline = learn_plant_baseline(repeat_event(build_write, 10, 400, TRAINING_START))
    assert detect_incidents(build_write(EVENT_TIME), baseline=baseline) == []
    assert detect_kinds(repeat_event(build_write, 30, 2), baseline=baseline) == ["write-burst"]


@pytest.mark.parametrize("training_s", [20, 120])
def test_steady_traffic_is_not_reported_after_very_short_training(training_s):
    def meter_polls(start, duration_s):
        return meter_traffic(repeat_event(lambda time: build_modbus_read(time, HMI, PLC), duration_s // 2, 2, start))

    baseline = learn_baseline(meter_polls(TRAINING_START, training_s))
    assert detect_in_records(meter_polls(WATCH_START, 7200), baseline) == []


def test_poisson_traffic_stays_within_margin():
    rng = np.random.default_rng(0)

    def meter_arrivals(start, duration_s):
        times = start + rng.exponential(20, duration_s // 20).cumsum()
        return meter_traffic(
            *(build_tcp_exchange(time, HMI, BROKER, 8080, exchange_count=int(rng.geometric(0.3))) for time in times)
        )

    baseline = learn_baseline(meter_arrivals(TRAINING_START, 3600))
    assert detect_in_records(meter_arrivals(WATCH_START, 86_400), baseline) == []


def meter_wifi(start, deauthentication_count):
    """Return 300 s of 802.11 beacons and probe requests, with a burst of deauthentications."""
    access_point, station = "02:00:00:00:00:01", "02:00:00:00:00:02"
    phones = [f"06:00:{index:02x}:00:00:{start % 251:02x}" for index in range(30)]
    return meter_traffic(
        add_timestamps([build_wifi_management(access_point, "ff:ff:ff:ff:ff:ff", 8)] * 600, start, 0.5),
        add_timestamps([build_wifi_management(phone, access_point, 4) for phone in phones], start, 10),
        add_timestamps([build_wifi_management(access_point, station, 12)] * deauthentication_count, start + 100, 0.1),
        link=105,
    )


def test_deauthentications_are_reported_only_in_burst():
    baseline = learn_baseline(meter_wifi(TRAINING_START, 0))
    assert detect_in_records(meter_wifi(WATCH_START, 1), baseline) == []
    assert list_headline_kinds(detect_in_records(meter_wifi(WATCH_START, 64), baseline)) == ["deauthentication"]


def build_long_queries(start, transport, query_count=12):
    """Return queries with names of 130 bytes, all in one flow."""
    queries = [messages.build_dns(f"{index:060}.{index:060}.t.example", query_id=index) for index in range(query_count)]
    if transport == "udp":
        return add_timestamps([build_udp(CAMERA, ROUTER, 40_000, 53, query) for query in queries], start, 0.1)
    connection = TcpConnection(CAMERA, ROUTER, 40_000, 53)
    frames = [*connection.open(), *(connection.send_request(len(query).to_bytes(2) + query) for query in queries)]
    return add_timestamps(frames, start, 0.1)


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_dns_tunnel_in_one_flow_is_reported(transport):
    assert detect_kinds(build_long_queries(EVENT_TIME, transport)) == ["dns-abuse"]
    assert detect_incidents(build_long_queries(EVENT_TIME, transport, query_count=2)) == []


def test_long_names_learned_over_udp_are_allowed_over_tcp():
    baseline = learn_plant_baseline(build_long_queries(TRAINING_START, "udp"))
    assert detect_incidents(build_long_queries(EVENT_TIME, "tcp"), baseline=baseline) == []
