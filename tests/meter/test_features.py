import math

import pytest

from tests.metering import START_TIME, create_connection, meter_single_record, meter_to_frame
from tests.needs import ROOT
from vedette.meter.features import FEATURE_NAMES
from vedette.meter.reference import render_features_page
from vedette.synthetic.messages import build_modbus_read, build_modbus_response
from vedette.synthetic.packets import Host, TcpConnection


def build_five_packets(connection, start=START_TIME):
    frames = [
        *connection.open(),
        connection.send_request(build_modbus_read(0, 10)),
        connection.send_reply(build_modbus_response(10)),
    ]
    return [(start + delay_s, frame) for delay_s, frame in zip((0, 0.25, 0.5, 2, 2.25), frames, strict=True)]


def test_five_packets_give_the_expected_features():
    # The client sends 40, 40 and 52 bytes at 0, 0.5 and 2 s. The server sends 40 and 69 at 0.25 and 2.25 s.
    expected = dict.fromkeys(FEATURE_NAMES, 0) | {
        **{"ip_protocol": 6, "service_port": 502, "app_protocol": 4, "answered": 1, "handshake": 1, "established": 1},
        **{"src_packets": 3, "src_data_packets": 1, "src_bytes": 132, "src_payload": 12},
        **{"dst_packets": 2, "dst_data_packets": 1, "dst_bytes": 109, "dst_payload": 29},
        **{"src_size_min": 40, "src_size_max": 52, "src_size_mean": 44, "src_size_std": math.sqrt(32)},
        **{"dst_size_min": 40, "dst_size_max": 69, "dst_size_mean": 54.5, "dst_size_std": 14.5},
        **{"duration": 2.25, "reply_time": 0.25, "src_gap_mean": 1, "src_gap_std": 0.5, "src_gap_max": 1.5},
        **{"dst_gap_mean": 2, "dst_gap_max": 2, "src_syn": 1, "dst_syn": 1, "src_psh": 1, "dst_psh": 1},
        **{"src_window": 64240, "app_messages": 2, "app_requests": 1, "app_reads": 1, "app_units": 1, "app_targets": 1},
    }
    for count in ("src_flows", "fan_out", "src_services", "dst_flows", "fan_in"):
        expected |= {f"{count}_{scale}s": 1 for scale in (10, 60, 300)}
    record = meter_single_record(build_five_packets(create_connection()))
    assert {name: record[name] for name in FEATURE_NAMES} == pytest.approx(expected)


def test_features_do_not_depend_on_addresses_client_ports_or_time():
    other_connection = TcpConnection(
        Host("172.16.9.9", "0a:00:00:00:00:01", ttl=128), Host("192.0.2.7"), 61001, 502, seq=77
    )
    expected_frame, actual_frame = (
        meter_to_frame(build_five_packets(create_connection())),
        meter_to_frame(build_five_packets(other_connection, START_TIME - 1e8)),
    )
    assert expected_frame.select(FEATURE_NAMES).equals(actual_frame.select(FEATURE_NAMES))


def test_the_generated_features_page_is_current():
    page = (ROOT / "docs" / "features.md").read_text()
    assert page == render_features_page(), "run: python -m vedette.meter.reference > docs/features.md"
