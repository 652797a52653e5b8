"""Live capture between two network namespaces that the test creates."""

import socket
import subprocess
import sys
import time

import pytest

from tests.metering import assert_fields
from tests.namespaces import connect_hosts, create_host_pair
from tests.needs import require_program, require_root
from vedette import UserError
from vedette.capture import live
from vedette.meter.records import Records
from vedette.meter.stream import meter_interface
from vedette.synthetic.packets import Host, add_vlan_tag, build_udp

PORT = 9999


@pytest.fixture
def hosts():
    require_root()
    require_program("ip")
    with (
        create_host_pair() as (sender, sensor),
        sensor.enter_namespace(),
        socket.socket(type=socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(("", PORT))
        yield sender, sensor


def send_datagrams(sender, address, count=1):
    with sender.enter_namespace(), socket.socket(type=socket.SOCK_DGRAM) as sender_socket:
        for number in range(count):
            sender_socket.sendto(b"%08d" % number, (address, PORT))


def collect_records(stream):
    stream.stop()
    return Records.concat(stream)


def test_a_record_is_emitted_on_time_on_an_idle_interface(hosts):
    sender, sensor = hosts
    stream = meter_interface("eth0", duration_s=60)
    send_datagrams(sender, sensor.address)
    clocks = []
    for records in stream:
        clocks.append(records.clock)
        if len(records):
            break
    assert records["time"][0] == pytest.approx(records["start"][0] + 10, abs=1e-5)
    assert records["time"][0] <= time.time() < records["time"][0] + 20
    assert len(clocks) > 2
    assert clocks == sorted(clocks)
    assert_fields(records.to_frame().row(0, named=True), src_ip=sender.address, src_mac=sender.mac, src_payload=8)


def test_a_burst_is_captured_completely_and_nothing_is_sent(hosts):
    sender, sensor = hosts
    stream = meter_interface("eth0")
    send_datagrams(sender, sensor.address, 20_000)
    records = collect_records(stream)
    assert (records["src_packets"].sum(), stream.counts.packets, stream.counts.dropped) == (20_000, 20_000, 0)


def test_packets_dropped_by_a_full_ring_are_counted(hosts, monkeypatch):
    monkeypatch.setattr(live, "BLOCK_COUNT", 2)
    sender, sensor = hosts
    stream = meter_interface("eth0")
    send_datagrams(sender, sensor.address, 10_000)
    collect_records(stream)
    assert stream.counts.dropped > 0
    assert stream.counts.dropped + stream.counts.packets == 10_000


def test_a_vlan_tag_that_the_kernel_strips_is_kept(hosts):
    sender, sensor = hosts
    stream = meter_interface("eth0")
    with sender.enter_namespace(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        frame = build_udp(Host(sender.address, sender.mac), Host(sensor.address, sensor.mac), 40000, PORT)
        raw.sendto(add_vlan_tag(frame, 42), (sender.interface, 0))
    assert collect_records(stream)["vlan"].tolist() == [42]


def test_loopback_shows_each_packet_once(hosts):
    stream = meter_interface("lo")
    send_datagrams(hosts[1], "127.0.0.1", 3)
    assert (collect_records(stream)["src_packets"].sum(), stream.counts.packets) == (3, 3)


@pytest.mark.parametrize("outage", ["set eth0 down", "delete eth0"])
def test_capture_resumes_after_an_interface_outage(hosts, outage, caplog):
    sender, sensor = hosts
    stream = meter_interface("eth0", duration_s=60)
    batches = iter(stream)
    sensor.run_ip(f"link {outage}")
    next(records for records in batches if "eth0 is down" in caplog.text)
    connect_hosts(sender, sensor) if "delete" in outage else sensor.run_ip("link set eth0 up")
    for _ in batches:
        send_datagrams(sender, sensor.address)
        if stream.counts.packets:
            stream.stop()
    assert stream.counts.packets
    assert stream.counts.flows


def wait_for_stream(batches, condition):
    assert any(condition() for _ in batches), "the stream ended first"


def test_capture_resumes_after_an_interface_with_unread_frames_is_recreated(hosts):
    sender, sensor = hosts
    stream = meter_interface("eth0", duration_s=60)
    send_datagrams(sender, sensor.address, 5)
    time.sleep(0.3)  # The kernel retires the block, so frames are still pending when the interface goes.
    sensor.run_ip("link delete eth0")
    batches = iter(stream)
    wait_for_stream(batches, lambda: stream.link_faults == {"eth0": "eth0 is down (interface removed)."})
    connect_hosts(sender, sensor)
    wait_for_stream(batches, lambda: not stream.link_faults)
    send_datagrams(sender, sensor.address, 3)
    stream.stop()
    assert Records.concat(batches)["src_packets"].sum() == 8


def test_carrier_loss_and_recovery_are_logged(hosts, caplog):
    caplog.set_level("INFO", "vedette")
    stream = meter_interface("eth0", duration_s=60)
    batches = iter(stream)
    wait_for_stream(batches, lambda: not stream.link_faults)
    caplog.clear()
    hosts[0].run_ip("link set eth0 down")
    wait_for_stream(batches, lambda: "eth0 is down (no carrier)" in caplog.text)
    hosts[0].run_ip("link set eth0 up")
    wait_for_stream(batches, lambda: "eth0 is up again" in caplog.text)
    batches.close()


@pytest.mark.parametrize(("names", "expected_count"), [(["eth0", "lo", "eth0"], 20), (["eth0"], 10), ("lo", 10)])
def test_exactly_the_named_interfaces_are_captured_in_arrival_order(hosts, names, expected_count):
    sender, sensor = hosts
    interface = live.LiveCapture(names)
    interface.start()
    for _ in range(10):
        send_datagrams(sender, sensor.address)
        send_datagrams(sensor, "127.0.0.1")
    times = []
    sent_at = time.time_ns()
    for frames in interface:
        times += frames.rows["time_ns"].tolist()
        if frames.idle_until_ns > sent_at:
            break
    assert len(times) == expected_count
    assert times == sorted(times)


def test_a_missing_capability_is_named(hosts):
    code = "from vedette.capture.live import LiveCapture; LiveCapture('eth0')"
    command = [require_program("setpriv"), "--bounding-set=-net_raw", "--inh-caps=-net_raw", sys.executable, "-c", code]
    error_output = subprocess.run(hosts[1].build_command(*command), capture_output=True, text=True).stderr
    assert "UserError: Capturing on eth0 needs the CAP_NET_RAW capability" in error_output


@pytest.mark.skipif(sys.platform != "linux", reason="live capture needs Linux")
def test_an_unknown_interface_gets_the_list_of_known_ones():
    with pytest.raises(UserError, match=r"no interface named 'nope'\. This machine has: lo"):
        meter_interface("nope")
