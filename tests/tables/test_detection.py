"""Classification of files by content, which every command shares."""

import gzip
import json

import polars as pl
import pytest

import vedette
from tests.metering import build_sample_frames
from tests.tables.samples import format_json_log, format_zeek_log, make_connection, make_eve_flow
from vedette import UserError
from vedette.meter.records import Records
from vedette.sensor.sources import open_source
from vedette.synthetic.packets import add_timestamps, write_pcap
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_for_model, read_table

ROWS = [make_connection(index) for index in range(40)]
RENAMED_ROWS = [{name.replace(".", "_"): value for name, value in row.items()} for row in ROWS]
DNS_ROWS = [{name: row[name] for name in ("ts", "id.orig_h", "id.resp_h", "id.resp_p", "proto")} for row in ROWS]
EVE_LINES = format_json_log(make_eve_flow(src_port=40000 + index) for index in range(40)).splitlines()


def read_watched_records(inputs):
    source = open_source(inputs)
    source.start()
    return Records.concat(source)


def assert_all_commands_read(inputs, plain_path):
    expected = read_table(plain_path).records.to_frame()
    assert expected.height == 40
    assert read_table(inputs).records.to_frame().equals(expected)
    assert read_watched_records(inputs).to_frame().equals(expected)
    assert vedette.flows(inputs).table.equals(expected)
    assert vedette.audit(inputs).rows == 40


@pytest.mark.parametrize(
    "text",
    [
        "\n  " + format_zeek_log(ROWS),
        format_zeek_log(RENAMED_ROWS),
        format_json_log(RENAMED_ROWS),
        format_zeek_log(ROWS) + format_zeek_log(DNS_ROWS),
        format_json_log([row | {"_path": "dns"} for row in DNS_ROWS] + [row | {"_path": "conn"} for row in ROWS]),
        "".join(f"<13>Nov 14 22:13:20 gw zeek: {line}\n" for line in format_json_log(ROWS).splitlines()),
        "".join(",".join(map(str, values)) + "\n" for values in [ROWS[0], *map(dict.values, ROWS)]),
    ],
    ids=["indented", "scope separator", "JSON scope separator", "concatenated", "JSON streaming", "syslog", "CSV"],
)
def test_zeek_variants_read_as_the_plain_log(write_file, text):
    assert_all_commands_read(write_file(text), write_file(format_zeek_log(ROWS), "conn.log"))


@pytest.mark.parametrize(
    "wrap_line",
    [
        '<174>1 2023-11-14T22:13:20Z gw suricata 7 - [meta sequenceId="1"] {}'.format,
        lambda line: json.dumps({"@timestamp": "2023", "agent": {"type": "filebeat"}, "message": line}),
        lambda line: json.dumps({"log": f"suricata[7]: {line}\n", "stream": "stdout"}),
    ],
    ids=["syslog", "Filebeat", "Docker"],
)
def test_wrapped_eve_events_read_as_the_plain_log(write_file, wrap_line):
    assert_all_commands_read(write_file("\n".join(map(wrap_line, EVE_LINES))), write_file("\n".join(EVE_LINES), "eve"))


def test_each_file_in_a_directory_is_read_or_logged(write_file, caplog):
    directory = write_file(format_zeek_log(ROWS[20:]), "logs/a").parent
    write_file(gzip.compress(format_zeek_log(ROWS[:20]).encode()), "logs/b")
    skipped = {
        "conn.dns.log": format_zeek_log(DNS_ROWS),
        "modbus.json": format_json_log(DNS_ROWS),
        "conn-summary.log": "\n>== Total === 2023-11-14\n   - Connections 40.0\n",
        "current.log": "",
        "stderr.log": "listening on eth0\n",
        "core": bytes(range(256)),
        ".status": "RUNNING",
        "README": "Logs of the gateway",
    }
    for name, content in skipped.items():
        write_file(content, f"logs/{name}")
    caplog.set_level("INFO", "vedette")
    read_table(directory)
    assert [name for name in skipped if caplog.text.count(name) != 1] == []
    plain_path = write_file(format_zeek_log(ROWS), "plain.log")
    assert_all_commands_read(directory, plain_path)
    assert_all_commands_read([directory / name for name in ("current.log", "modbus.json", "a", "b")], plain_path)


def test_the_empty_log_after_rotation_is_the_followed_one(write_file):
    current_log = write_file("", "logs/eve.json")
    rotated_log = write_file("\n".join(EVE_LINES), "logs/eve.json.1")
    assert open_source(current_log.parent, follow=True).files == [rotated_log, current_log]
    assert len(read_watched_records([current_log, rotated_log])) == 40


def test_inputs_without_flows_or_of_two_kinds_are_rejected(write_file):
    dns_log, table = write_file(format_zeek_log(DNS_ROWS), "logs/dns.log"), write_file("a,b\n1,2\n", "logs/stats")
    for inputs, message in [
        (dns_log, "not one of its other logs"),
        (dns_log.parent, "holds no pcap or pcapng capture, flow log or table"),
        ([table, write_file(format_zeek_log(ROWS))], "is a log, but .* is a table"),
    ]:
        for read_inputs in (read_table, open_source, vedette.flows, vedette.audit):
            with pytest.raises(UserError, match=message):
                read_inputs(inputs)


def test_an_empty_file_among_captures_is_skipped(write_file, tmp_path):
    paths = [write_pcap(tmp_path / "a.pcap", add_timestamps(build_sample_frames())), write_file("", "b.pcap")]
    row_count = vedette.flows(paths[0]).flows
    assert row_count == vedette.flows(paths).flows == len(read_table(paths)) == len(read_watched_records(paths)) > 0


def test_traffic_in_an_unknown_layout_is_reported_as_a_generic_table(write_file, caplog):
    assert read_table(write_file("src_ip,dst_ip,bytes\n10.0.0.1,10.0.0.2,60\n10.0.0.3,10.0.0.2,90\n")).records is None
    assert "has no baseline" in caplog.text


def test_a_csv_log_reports_its_own_columns_and_keep_makes_them_features(tmp_path, caplog):
    path = tmp_path / "study.csv"
    pl.DataFrame([row | {"entropy": index % 7 / 7} for index, row in enumerate(ROWS)]).write_csv(path)
    assert read_table(path).records is not None
    (warning,) = [message for message in caplog.messages if "--keep" in message]
    assert "entropy" in warning
    assert "orig_pkts" not in warning
    for table in (
        read_table(path, ReadOptions(keep=("entropy",))),
        read_for_model(path, ReadOptions(), {"entropy": False}),
    ):
        assert table.records is None
        assert table.features["entropy"].to_list() == [index % 7 / 7 for index in range(40)]


@pytest.mark.parametrize("envelope", ['{"log":{"offset":1},"json":%s}', '{"_source":{"suricata":{"eve":%s}}}'])
def test_an_event_that_is_an_object_in_an_envelope_is_unwrapped(tmp_path, envelope):
    (tmp_path / "eve.json").write_text("".join(f"{line}\n" for line in EVE_LINES))
    (tmp_path / "shipped.json").write_text("".join(f"{envelope % line}\n" for line in EVE_LINES))
    assert_all_commands_read(tmp_path / "shipped.json", tmp_path / "eve.json")


def test_a_symbolic_link_to_a_directory_is_logged(tmp_path, caplog):
    for name in ("logs", "spool"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "conn.log").write_text(format_zeek_log(ROWS))
    (tmp_path / "logs" / "current").symlink_to(tmp_path / "spool")
    with caplog.at_level("INFO"):
        assert read_table(tmp_path / "logs").features.height == len(ROWS)
    assert any("symbolic link" in message and message.endswith("current") for message in caplog.messages)


def test_fixed_width_nfdump_output_is_rejected_with_the_export_option(tmp_path):
    (tmp_path / "flows.txt").write_text(
        "Date first seen          Duration Proto      Src IP Addr:Port          Dst IP Addr:Port   Packets\n"
        "2025-01-06 09:12:00.000     0.014 TCP       192.0.2.1:40000 ->        192.0.2.2:502            5\n"
    )
    with pytest.raises(UserError, match="nfdump -o json"):
        read_table(tmp_path / "flows.txt")


def test_an_argus_table_without_dates_is_a_generic_table_with_keep(tmp_path):
    path = tmp_path / "study.csv"
    lines = "".join(f"09:12:00,tcp,192.0.2.1,40000,192.0.2.2,502,CON,{index % 7}\n" for index in range(40))
    path.write_text(f"StartTime,Proto,SrcAddr,Sport,DstAddr,Dport,State,SrcJitter\n{lines}")
    with pytest.raises(UserError, match="--keep"):
        read_table(path)
    assert "SrcJitter" in read_table(path, ReadOptions(keep=("SrcJitter",))).features.columns


def test_a_csv_log_without_a_benign_class_is_a_generic_table_until_one_is_named(tmp_path, caplog):
    path = tmp_path / "study.csv"
    rows = [row | {"label": "botnet" if index % 2 else "background"} for index, row in enumerate(ROWS)]
    pl.DataFrame(rows).write_csv(path)
    assert read_table(path).records is None
    assert "not read as a flow log" in caplog.text
    assert read_table(path, ReadOptions(benign=("background",))).records is not None
