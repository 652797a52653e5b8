import pytest

from tests.metering import START_TIME, create_connection, create_flow_stream, create_hosts
from vedette.capture.reader import read_frames
from vedette.meter.stream import FlowStream
from vedette.synthetic import messages
from vedette.synthetic.packets import add_timestamps, build_ethernet, build_icmp, build_tcp, build_udp, encode_pcap

CLIENT, SERVER = create_hosts()


def build_polls(request=None, reply=None, count=30):
    connection = create_connection()
    frames = list(connection.open())
    for _ in range(count):
        frames.append(connection.send_request(request or messages.build_modbus_read(0, 10)))
        frames.append(connection.send_reply(reply or messages.build_modbus_response(10)))
    return frames


def get_visibility(frames, **pcap_options):
    stream = create_flow_stream(frames, **pcap_options)
    list(stream)
    return stream.visibility


POLLS = build_polls()
WARNING_CASES = {
    "raw IP as Ethernet": ([frame[14:] for frame in POLLS], 1, "undecoded", "wrong link type"),
    "cooked as Ethernet": ([bytes(14) + frame[12:] for frame in POLLS], 1, "undecoded", "wrong link type"),
    "Ethernet as raw IP": (POLLS, 101, "undecoded", "wrong link type"),
    "unknown tag": ([frame[:12] + b"\x89\x99\0\0" + frame[12:] for frame in POLLS], 1, "undecoded", "0x8999"),
    "unknown tunnel": (
        [build_udp(CLIENT, SERVER, 5, 5555, bytes(5) + frame) for frame in POLLS],
        1,
        "encapsulated",
        "UDP port 5555",
    ),
    "RTU": (build_polls(bytes.fromhex("0103000a0002e409"), bytes.fromhex("010304000100022a32")), 1, "malformed", "RTU"),
    "requests only": (POLLS[1::2][1:], 1, "one_way", "one direction"),
    "replies only": (POLLS[::2][2:], 1, "one_way", "one direction"),
}


@pytest.mark.parametrize("name", WARNING_CASES)
def test_a_warning_gives_the_share_and_the_cause(name, caplog):
    frames, link, kind, cause = WARNING_CASES[name]
    report = get_visibility(frames, link=link)
    assert list(report.warnings) == [kind]
    assert report.shares[kind] == 1
    assert report.warnings[kind].startswith("100% of ")
    assert cause in report.warnings[kind]
    assert caplog.text.count(report.warnings[kind]) == 1


def test_scans_icmp_errors_and_link_protocols_cause_no_warning():
    scan = [build_tcp(CLIENT, SERVER, 40000, port, flags) for port in range(1, 200) for flags in [(2, 16)[port % 2]]]
    errors = [build_icmp(SERVER, CLIENT, 3, 3, frame[14:]) for frame in scan]
    goose = [build_ethernet(CLIENT.mac, SERVER.mac, 0x88B8, bytes([index]) * 60) for index in range(200)]
    assert set(get_visibility(POLLS + scan + errors + goose).shares.values()) == {0}


def test_a_sampled_share_is_close_to_the_true_one():
    pair = [build_udp(CLIENT, SERVER, 5, 5555, payload) for payload in (POLLS[0], bytes(60))]
    assert get_visibility(pair * 10_000).shares["encapsulated"] == pytest.approx(0.5, abs=0.03)


def test_earlier_traffic_does_not_mask_a_change_on_a_live_source(monkeypatch):
    monkeypatch.setattr("vedette.meter.stream._LIVE_DELAY_S", 0)
    monkeypatch.setattr("vedette.meter.stream._LIVE_TICK_S", 0)
    periods = [build_polls(count=2000), *[[frame[14:] for frame in POLLS]] * 5]
    captures = [
        encode_pcap(add_timestamps([*frames, POLLS[0]], START_TIME + 700 * index))
        for index, frames in enumerate(periods)
    ]
    stream = FlowStream((batch for data in captures for batch in read_frames("test", iter([data]))), is_live=True)
    list(stream)
    assert list(stream.visibility.warnings) == ["undecoded"]
