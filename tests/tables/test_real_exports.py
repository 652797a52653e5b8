"""The output of the real nfdump and `ra` for a real capture, compared with the meter's records."""

import gzip
import socket
import subprocess
from pathlib import Path

import polars as pl
import pytest

import vedette
from tests.incidents import wait_until
from tests.needs import require_program
from vedette.tables.flow_exports import ARGUS_COMMAND


def run_program(name, *arguments):
    return subprocess.run([require_program(name), *arguments], capture_output=True, check=True, timeout=120).stdout


def summarize_flows(path):
    flows = vedette.flows(path).table.filter(pl.col("protocol").is_in([6, 17]))
    totals = flows.select(
        pl.sum("established", "failed"),
        packets=pl.sum("src_packets") + pl.sum("dst_packets"),
        bytes=pl.sum("src_bytes") + pl.sum("dst_bytes"),
    )
    return set(flows.select("src_ip", "dst_ip", "protocol", "service").rows()), totals.row(0)


@pytest.fixture
def capture(data, write_file):
    return write_file(gzip.decompress((data / "scenarios/modbus-sweep/learn.pcap.gz").read_bytes()), "learn.pcap")


def test_nfdump_agrees_with_the_meter(capture, write_file, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def get_receive_queue_bytes():
        """Return the number of unread bytes in the collector's socket, or None if it is not bound."""
        sockets = map(str.split, Path("/proc/net/udp").read_text().splitlines())
        return next((int(row[4].split(":")[1], 16) for row in sockets if row[1] == f"0100007F:{port:04X}"), None)

    (output_directory := tmp_path / "nfcapd").mkdir()
    command = [require_program("nfcapd"), "-b", "127.0.0.1", "-p", str(port), "-w", output_directory]
    with subprocess.Popen(command) as collector:
        try:
            wait_until(lambda: get_receive_queue_bytes() == 0)
            options = ["-d", "-v", "10", "-A", "milli", "-c", "none", "-p", tmp_path / "softflowd.pid"]
            run_program("softflowd", "-r", capture, "-n", f"127.0.0.1:{port}", *options)
            wait_until(lambda: get_receive_queue_bytes() == 0)
        finally:
            collector.terminate()
    expected = summarize_flows(capture)
    for options in (["-o", "csv"], ["-o", "json"], ["-B", "-o", "csv"]):
        assert summarize_flows(write_file(run_program("nfdump", "-R", output_directory, *options))) == expected


def test_argus_agrees_with_the_meter(capture, write_file, tmp_path):
    run_program("argus", "-F", "/dev/null", "-r", capture, "-w", tmp_path / "argus.out")
    export = run_program("ra", "-r", tmp_path / "argus.out", *ARGUS_COMMAND.split()[1:])
    assert summarize_flows(write_file(export)) == summarize_flows(capture)
