"""The health report of a watch, as the console and `/metrics` show it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vedette
from tests.detect import plant
from tests.incidents import wait_until
from tests.namespaces import create_host_pair
from tests.needs import require_program, require_root
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette.alerting.dispatch import Dispatcher
from vedette.detect.engine import RuleEngine
from vedette.detect.tables import MAX_COUNTER_ROWS
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.sensor.loop import WatchLoop
from vedette.sensor.sources import TrafficSource
from vedette.synthetic.packets import Host, add_timestamps, build_udp, write_pcap
from vedette.web.app import create_app


@pytest.fixture
def console_client(detector_directory):
    return ConsoleClient(create_app(detector_directory, TOKEN, METRICS_TOKEN))


def test_health_shows_a_fault_while_there_is_no_traffic(detector_directory, console_client):
    def generate_batches():
        yield plant.meter_traffic(plant.build_routine_traffic())
        assert 'class="status watching"' in console_client.get("/health")
        yield Records.create_blank(0, plant.WATCH_START + 3000)
        assert len(vedette.incidents.list(detector_directory)) == 1
        assert "The sensor sees no traffic" in console_client.read_text("/health")
        assert all('class="status degraded"' in console_client.get(path) for path in ("/", "/health"))
        expected = {"vedette_watching": 1, "vedette_healthy": 0, 'vedette_fault{component="traffic"}': 1}
        assert expected.items() <= console_client.read_metrics().items()
        yield plant.meter_traffic(plant.build_routine_traffic(plant.WATCH_START + 3100))
        assert 'class="status watching"' in console_client.get("/health")

    source = TrafficSource("link", generate_batches, is_live=True)
    source.start()
    with Dispatcher(detector_directory) as dispatcher:
        WatchLoop(dispatcher).run(source)
    assert source.counts.flows


def test_health_reports_the_evictions_of_every_table_across_a_baseline_change(
    detector_directory, console_client, write_attack_capture, tmp_path
):
    def read_eviction_counts():
        prefix, metrics = 'vedette_table_evictions_total{table="', console_client.read_metrics()
        return {name[len(prefix) : -2]: count for name, count in metrics.items() if name.startswith(prefix)}

    capture = write_attack_capture()
    vedette.watch(capture, detector_directory)
    table_names = {*meter_captures(capture).eviction_counts, *RuleEngine().eviction_counts}
    assert set(read_eviction_counts()) == table_names >= {"flows", "fragments", "hosts", "counters"}
    assert read_eviction_counts()["counters"] == 0

    def generate_batches():
        yield plant.build_flood_records(2 * MAX_COUNTER_ROWS, plant.EVENT_TIME)
        training_capture = plant.write_traffic_capture(tmp_path / "training.pcap", plant.get_training_traffic())
        vedette.train(training_capture, detector_directory)
        yield plant.meter_traffic(plant.build_routine_traffic(plant.WATCH_START + 900))

    vedette.watch(generate_batches(), detector_directory)
    eviction_count = int(read_eviction_counts()["counters"])
    assert eviction_count >= MAX_COUNTER_ROWS
    assert f"{eviction_count:,} counters" in console_client.read_text("/health")


def test_health_names_the_interface_that_has_no_carrier_or_is_removed(detector_directory, console_client):
    require_root()
    require_program("ip")
    stop = threading.Event()
    with create_host_pair() as (peer, sensor), sensor.enter_namespace(), ThreadPoolExecutor() as pool:
        watch = pool.submit(vedette.watch, model=detector_directory, interface=["lo", "eth0"], stop=stop)
        try:
            wait_until(lambda: watch.done() or "Watching lo, eth0" in console_client.read_text("/health"), 600)
            peer.run_ip("link set eth0 down")
            wait_until(lambda: "eth0 is down (no carrier)" in console_client.read_text("/health"))
            sensor.run_ip("link delete eth0")
            wait_until(lambda: "eth0 is down (interface removed)" in console_client.read_text("/health"))
            assert console_client.read_metrics()['vedette_fault{component="interface eth0"}'] == 1
        finally:
            stop.set()
        watch.result()


def test_health_shows_the_share_of_undecoded_packets(detector_directory, console_client, tmp_path):
    ip_packets = [build_udp(Host("10.0.0.1"), Host("10.0.0.2"), 40000, port)[14:] for port in range(1, 31)]
    vedette.watch(write_pcap(tmp_path / "a.pcap", add_timestamps(ip_packets)), model=detector_directory)
    assert "100% of 30 packets are not decoded" in console_client.read_text("/health")
    assert {"vedette_undecoded_ratio": 1, "vedette_one_way_ratio": 0}.items() <= console_client.read_metrics().items()
