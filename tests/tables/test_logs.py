"""Zeek's and Suricata's logs, as flow records."""

import gzip

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import vedette
from tests.tables.samples import (
    ZEEK_TYPES,
    format_json_log,
    format_zeek_header,
    format_zeek_lines,
    format_zeek_log,
    make_connection,
    make_eve_flow,
)
from vedette import UserError
from vedette.meter.records import Records
from vedette.synthetic.messages import build_modbus_read, build_modbus_response
from vedette.synthetic.packets import Host, TcpConnection, add_timestamps, write_pcap
from vedette.tables.detection import classify_inputs, detect_input_kind
from vedette.tables.logs import LogStream
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.tail import tail_file

REFUSED = {"conn_state": "REJ", "history": "Sr", "duration": None, "orig_pkts": 1, "resp_pkts": 1, "id.resp_p": 23}
ROWS = [make_connection(n, REFUSED if n % 3 else {}) for n in range(90)]
LABELLED = [row | {"label": "Malicious" if n % 3 else "Benign"} for n, row in enumerate(ROWS)]


def read_records(*paths):
    return Records.concat(LogStream(path for path, _ in classify_inputs(paths)))


def assert_records_equal(actual, expected):
    assert actual.identity.tolist() == expected.identity.tolist()
    np.testing.assert_array_equal(actual.features, expected.features)


@pytest.mark.parametrize(
    "text",
    [format_zeek_log([make_connection()]), format_json_log([make_connection()]), format_json_log([make_eve_flow()])],
    ids=range(3),
)
def test_a_log_agrees_with_the_meter_on_their_common_fields(write_file, tmp_path, text):
    connection = TcpConnection(Host("10.0.0.1"), Host("10.0.0.2"), 40000, 502)
    frames = [
        *connection.open(),
        connection.send_request(build_modbus_read(0, 10)),
        connection.send_reply(build_modbus_response(10)),
        *connection.close(),
    ]
    metered = read_table(write_pcap(tmp_path / "a.pcap", add_timestamps(frames, gap=0.5 / 7))).records
    logged = read_records(write_file(text))
    for name in ("start", "end", "src_lo", "dst_lo", "src_port", "service", "protocol", "application", "ether_type"):
        assert logged[name] == metered[name], name
    for name in ("service_port", "established", "closed", "failed", "src_packets", "src_syn", "dst_fin", "fan_out_10s"):
        assert logged[name] == metered[name], name
    assert (logged["src_bytes"], logged["dst_bytes"], logged["duration"]) == (220, 197, 0.5)
    assert np.isnan(logged["app_writes"])


@pytest.mark.parametrize(
    "content",
    [
        format_zeek_log(ROWS, reversed(ZEEK_TYPES)),
        format_zeek_log(ROWS[:40]) + format_zeek_log(ROWS[40:], sorted(ZEEK_TYPES)),
        format_zeek_log(ROWS).replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(format_zeek_log(ROWS).encode()),
        format_json_log(ROWS),
        format_json_log([row | {"ts": f"{np.datetime64(int(row['ts']), 's')}.000000Z"} for row in ROWS]),
        format_json_log([row | {"ts": int(row["ts"] * 1000)} for row in ROWS]),
    ],
    ids=["fields reordered", "joined", "Windows", "gzip", "JSON", "JSON with ISO times", "JSON with milliseconds"],
)
def test_every_variant_gives_the_same_records_to_train_and_watch(write_file, content):
    expected, path = read_records(write_file(format_zeek_log(ROWS), "conn.log")), write_file(content)
    assert detect_input_kind(path) == "log"
    assert expected["failed"].sum() == 60
    assert_records_equal(read_records(path), expected)
    assert_records_equal(read_table(path).records, expected)


def test_reordered_fields_give_the_same_predictions(write_file):
    trained = vedette.train(write_file(format_zeek_log(LABELLED), "a.log"), label="label", trees=4)
    predicted = vedette.predict(write_file(format_zeek_log(LABELLED, reversed(LABELLED[0])), "b.log"), trained)
    assert_frame_equal(predicted, vedette.predict(write_file(format_zeek_log(ROWS), "c.log"), trained))
    assert predicted["prediction"].to_list() == [row["label"] for row in LABELLED]


def test_labels_after_three_spaces(write_file, small_blocks):
    rows = [row | {"detailed-label": "Scan" if row["label"] == "Malicious" else None} for row in LABELLED]
    lines = (
        line if line.count("\t") < 9 else "   ".join(line.rsplit("\t", 2))
        for line in format_zeek_log(rows).splitlines()
    )
    table = read_table(write_file("\n".join(lines)), ReadOptions(label="detailed-label"))
    assert table.labels.to_list() == ["Benign", "Scan", "Scan"] * 30
    assert table.excluded_columns["label"] == "a second label"


def test_a_table_keeps_the_order_of_the_lines(write_file):
    table = read_table(write_file(format_zeek_log(LABELLED[::-1])))
    assert table.records["start"].tolist() == [row["ts"] for row in ROWS[::-1]]
    assert table.features["failed"].to_list() == (table.labels == "Malicious").to_list()


@pytest.mark.parametrize("format_log", [format_zeek_log, format_json_log])
def test_malformed_lines_are_counted(write_file, format_log):
    text = format_log([*ROWS[:5], make_connection(5, {"id.resp_h": "10.0.0.256"}), make_connection(6, {"ts": "soon"})])
    stream = LogStream(
        [write_file(text + format_log(ROWS[:1]).splitlines()[-1 if format_log is format_json_log else -2][:30])]
    )
    assert len(Records.concat(stream)) == stream.flows == 5
    assert sorted((+stream.skipped).values()) == [1, 2]


def test_protocols_that_a_log_does_not_name(write_file):
    rows = [
        make_connection(n, {"proto": "unknown_transport", "ip_proto": number}) for n, number in enumerate([89, None])
    ]
    table = read_table(write_file("# Copied from the sensor\n" + format_json_log(rows)))
    assert table.records["protocol"].tolist() == [89, 0]
    assert table.read_counts["rows whose protocol is unknown, read as protocol 0"] == 1


def test_eve_among_other_events(write_file):
    ping = make_eve_flow(
        proto="IPv6-ICMP", src_ip="fe80::1", dest_ip="ff02::2", icmp_type=133, src_port=None, dest_port=None, tcp=None
    )
    refused = make_eve_flow(
        tcp={"tcp_flags_ts": "02", "tcp_flags_tc": "14"}, vlan=[7], ether={"src_macs": ["00:00:00:00:01:02"]}
    )
    deep = '{"event_type":"flow","a":' + "[" * 50_000 + "]" * 50_000 + "}\n"
    stream = LogStream(
        [write_file(format_json_log([{"event_type": "stats", "flow": {"tcp": 1}}, ping, refused]) + deep)]
    )
    records = Records.concat(stream)
    values = [records[name].tolist() for name in ("protocol", "service", "multicast", "failed", "vlan", "src_mac")]
    assert values == [[58, 6], [133, 502], [1, 0], [0, 1], [0, 7], [0, 0x102]]
    assert stream.skipped.total() == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_json_log([{"event_type": "alert"}]), "holds no flows"),
        (format_zeek_log(ROWS, ["ts", "id.orig_h"]), "not one of its other logs"),
    ],
    ids=["alerts", "dns.log"],
)
def test_logs_without_flows(write_file, text, cause):
    with pytest.raises(UserError, match=cause):
        read_records(write_file(text))


def test_rotated_logs_are_read_oldest_first(write_file):
    directory = write_file(format_json_log(ROWS[45:]), "logs/conn.log").parent
    write_file(format_json_log(ROWS[:45]), "logs/conn.log.1")
    write_file(format_zeek_log(ROWS, ["ts", "uid"]), "logs/dns.log")
    assert read_records(directory)["start"].tolist() == [row["ts"] for row in ROWS]
    assert_records_equal(read_table(directory).records, read_records(directory))


def test_following_loses_no_line_to_rotation(tmp_path):
    path = tmp_path / "eve.json"
    lines = tail_file(path)

    def read_new_lines():
        return b"".join(next(lines) for _ in range(4))

    assert read_new_lines() == b""
    with path.open("wb", buffering=0) as rotated_file:
        rotated_file.write(b"one\ntw")
        assert read_new_lines() == b"one\n"
        path.rename(tmp_path / "eve.json.1")
        path.touch()
        assert read_new_lines() == b""
        rotated_file.write(b"o\nthree")
    path.write_bytes(b"four\n")
    assert read_new_lines() == b"two\nthree\nfour\n"
    path.write_bytes(b"emptied, and already longer than it was\n")
    assert read_new_lines() == b"emptied, and already longer than it was\n"


def test_a_followed_log_yields_records_and_advances_the_clock_while_idle(write_file):
    path = write_file(format_zeek_header(ZEEK_TYPES) + format_zeek_lines(ROWS[:2]))
    stream = LogStream([path], follow=True)
    batches = iter(stream)
    first, empty_batch = next(batches), next(batches)
    assert (len(first), len(empty_batch)) == (2, 0)
    assert empty_batch.clock > first.clock
    with path.open("a") as log:
        log.write(format_zeek_lines(ROWS[2:5]))
    assert len(next(batches)) == 3
    stream.stop()
    assert list(batches) == []


def test_the_real_logs(data):
    for path in sorted((data / "formats" / "logs").iterdir()):
        stream = LogStream([path])
        records = Records.concat(stream)
        assert len(records) == sum(not line.startswith("#") for line in path.read_text().splitlines()), path.name
        assert not stream.skipped.total()
        assert np.isfinite(records["src_bytes"]).all()
        assert (records["duration"] >= 0).all()
