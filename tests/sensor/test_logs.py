"""`train` and `watch` on Zeek and Suricata logs, both complete and growing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import CAMERA, EVENT_TIME, HMI, PLC, PUMP, WATCH_START, list_headline_kinds
from tests.incidents import wait_until
from tests.tables.samples import (
    ZEEK_TYPES,
    format_json_log,
    format_zeek_header,
    format_zeek_lines,
    make_connection,
    make_eve_flow,
)


def format_conn_log(flows):
    fields = ("ts", "id.orig_h", "id.resp_h", "id.resp_p")
    return format_zeek_lines(make_connection(n, zip(fields, flow, strict=True)) for n, flow in enumerate(flows))


def format_eve_lines(flows):
    def build_event(time, client, server, port):
        timestamp = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%f%z}"
        flow_fields = make_eve_flow()["flow"] | {"start": timestamp, "end": timestamp}
        return make_eve_flow(timestamp=timestamp, src_ip=client, dest_ip=server, dest_port=port, flow=flow_fields)

    return format_json_log(build_event(*flow) for flow in flows)


def build_polls(start, duration_s):
    return [(time, HMI.ip, plc.ip, 502) for time in range(start, start + duration_s, 5) for plc in (PLC, PUMP)]


LOG_FORMATS = [
    pytest.param(format_zeek_header(ZEEK_TYPES), format_conn_log, id="zeek"),
    pytest.param("", format_eve_lines, id="eve"),
]


@pytest.mark.parametrize(("header", "format_lines"), LOG_FORMATS)
def test_a_growing_log_is_followed_across_rotation(tmp_path, header, format_lines):
    directory, log, stop, alerts = tmp_path / "plant", tmp_path / "current.log", threading.Event(), []
    (tmp_path / "quiet.log").write_text(header + format_lines(build_polls(plant.TRAINING_START, 900)))
    vedette.train(tmp_path / "quiet.log", directory)
    log.write_text(header + format_lines([(WATCH_START, CAMERA.ip, PLC.ip, 502), *build_polls(WATCH_START, 100)]))
    with ThreadPoolExecutor() as pool:
        watch = pool.submit(
            vedette.watch, log, directory, follow=True, stop=stop, on_alert=lambda number, _: alerts.append(number)
        )
        try:
            wait_until(lambda: alerts or watch.done(), 600)
            with log.open("a") as rotated_file:
                log.rename(tmp_path / "rotated.log")
                rotated_file.write(format_lines([(WATCH_START + 100, PUMP.ip, PLC.ip, 22)]))
            log.write_text(
                header
                + format_lines([(WATCH_START + 101, PLC.ip, "185.9.9.9", 6667), *build_polls(WATCH_START + 105, 100)])
            )
            wait_until(lambda: len(alerts) >= 3 or watch.done())
        finally:
            stop.set()
    result = watch.result()
    assert list_headline_kinds(result.incidents.values()) == ["new-master", "remote-access", "new-outside-service"]
    assert result.flows == 83


def test_new_cloud_address_in_a_log_without_dns_data_raises_no_incident(tmp_path):
    (tmp_path / "conn.log").write_text(
        format_zeek_header(ZEEK_TYPES)
        + format_conn_log((EVENT_TIME + 300 * n, CAMERA.ip, "31.7.7.7", 443) for n in range(12))
    )
    vedette.train(
        plant.write_traffic_capture(tmp_path / "quiet.pcap", plant.get_training_traffic()), tmp_path / "plant"
    )
    assert vedette.watch(tmp_path / "conn.log", tmp_path / "plant").incidents == {}
