import re
import signal
import subprocess
import sys
import time

import polars as pl
import pytest

import vedette
from tests.metering import START_TIME, build_sample_frames, create_connection, create_hosts
from vedette.meter.features import FEATURE_NAMES
from vedette.synthetic.messages import build_dns, build_mqtt_connect, build_mqtt_publish
from vedette.synthetic.packets import Host, add_timestamps, build_udp, encode_pcap, write_pcap

COMMAND = [sys.executable, "-m", "vedette", "flows", "-", "--out"]


@pytest.fixture
def capture(tmp_path):
    return write_pcap(tmp_path / "in.pcap", add_timestamps([*build_sample_frames(), b"runt"]))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "CSV"])
def test_the_file_holds_what_the_function_returns(cli, capture, tmp_path, suffix):
    out, table = tmp_path / "new" / f"flows.{suffix}", vedette.flows(capture).table
    counts = cli("flows", capture, "--out", out, "--json").json
    assert counts.items() >= {"packets": 14, "ip_packets": 13, "flows": 4}.items()
    assert counts["skipped"] == {"truncated_link_header": 1}
    assert (pl.read_parquet(out) if suffix == "parquet" else pl.read_csv(out, schema=table.schema)).equals(table)


def test_a_reader_that_infers_types_from_the_first_row_reads_the_csv(cli, tmp_path):
    first_packet = (START_TIME - 60, build_udp(*create_hosts(), 1, 2))
    capture = write_pcap(
        tmp_path / "in.pcap", [first_packet, *add_timestamps(build_sample_frames(), START_TIME, gap=0.0017)]
    )
    cli("flows", capture, "--out", tmp_path / "flows.csv")
    table = pl.read_csv(tmp_path / "flows.csv", infer_schema_length=1).select(FEATURE_NAMES)
    assert (table["src_bytes"].dtype, table["duration"].dtype) == (pl.Int64, pl.Float64)
    assert table.cast(pl.Float32).equals(vedette.flows(capture).table.select(FEATURE_NAMES))


def test_no_text_from_a_packet_reaches_a_cell_where_it_could_be_a_formula(cli, tmp_path):
    connection, formula = create_connection(1883), "=SUM(A1)"
    frames = [
        connection.send_request(build_mqtt_connect(formula)),
        connection.send_request(build_mqtt_publish(formula, formula.encode())),
    ]
    frames += [
        build_udp(*create_hosts(), 40000, 53, build_dns(f"{formula}.example")),
        build_udp(Host("::"), Host("::1"), 1, 2),
    ]
    cli("flows", write_pcap(tmp_path / "in.pcap", add_timestamps(frames)), "--out", tmp_path / "flows.csv")
    text = (tmp_path / "flows.csv").read_text()
    assert "connect publish" in text
    assert "SUM" not in text
    assert all(re.fullmatch(r"([\w:][\w:. -]*)?", cell) for cell in re.split("[,\n]", text))


def test_standard_output_carries_only_csv_and_is_not_truncated(capture, tmp_path):
    out = tmp_path / "all.txt"
    out.write_text("old\n")
    with out.open("a") as file:
        subprocess.run([*COMMAND[:-2], capture, "--out", "/dev/stdout"], stdout=file, check=True)
    first_line, header, *rows = out.read_text().splitlines()
    assert (first_line, header[:5], len(rows)) == ("old", "time,", 4)


def test_the_summary_lists_skipped_packets(cli, capture, tmp_path):
    output = cli("flows", capture, "--out", tmp_path / "flows.csv").out
    assert "14 packets (13 IP) -> 4 flow records" in output
    assert "skipped 1: truncated link header" in output


@pytest.mark.parametrize("name", ["flows.parquet", "flows.csv"])
def test_an_empty_capture_gives_a_table_with_columns_and_no_rows(cli, tmp_path, name):
    assert cli("flows", write_pcap(tmp_path / "in.pcap", []), "--out", tmp_path / name, "--json").json["flows"] == 0
    table = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
    assert (len(table), "src_ip" in table) == (0, True)


@pytest.mark.parametrize("name", ["flows.parquet", "flows.csv"])
def test_a_bad_input_after_good_ones_leaves_the_old_output(cli, capture, tmp_path, name, monkeypatch):
    monkeypatch.setattr("vedette.meter.flows.BATCH_RECORDS", 1)
    write_pcap(capture, add_timestamps(build_sample_frames(), gap=20))
    (tmp_path / name).write_text("old")
    invalid_capture = write_pcap(tmp_path / "can.pcap", [(START_TIME + 9999, bytes(16))], link=227)
    assert "can.pcap has link type 227" in cli("flows", capture, invalid_capture, "--out", tmp_path / name, code=2).err
    assert (tmp_path / name).read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


def test_an_output_needs_a_known_format_and_never_replaces_an_input(cli, capture, tmp_path):
    assert ".parquet or .csv" in cli("flows", capture, "--out", tmp_path / "flows.xlsx", code=2).err
    misnamed = capture.rename(tmp_path / "in.csv")
    for input_path in (misnamed, tmp_path):
        assert "also an input" in cli("flows", input_path, "--out", misnamed, code=2).err


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/full is Linux's")
@pytest.mark.parametrize("name", ["flows.parquet", "flows.csv"])
def test_a_full_disk_is_one_message(cli, capture, tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    assert "No space left" in cli("flows", capture, "--out", tmp_path / name, code=2).err


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_records_from_standard_input_are_written_incrementally_and_sigterm_loses_none(tmp_path):
    out, (client, server) = tmp_path / "flows.csv", create_hosts()
    with subprocess.Popen([*COMMAND, out], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as process:
        process.stdin.write(
            encode_pcap(
                [
                    (START_TIME, build_udp(client, server, 40000, 1)),
                    (START_TIME + 60, build_udp(client, server, 40000, 2)),
                ]
            )
        )
        wait_until(lambda: out.exists() and out.read_text().count("\n") >= 2, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert pl.read_csv(out)["dst_port"].to_list() == [1, 2]


def test_ctrl_c_on_a_pipe_leaves_a_complete_parquet_file(tmp_path):
    out = tmp_path / "flows.parquet"
    with subprocess.Popen([*COMMAND, out], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as process:
        process.stdin.write(encode_pcap(add_timestamps(build_sample_frames())))
        wait_until(lambda: any(tmp_path.iterdir()), process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert len(pl.read_parquet(out)) == 4
