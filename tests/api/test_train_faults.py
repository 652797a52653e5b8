"""A `train` that is killed or runs out of disk space leaves a directory that opens with all its data."""

import itertools
import signal
import subprocess
import sys

import polars as pl
import pytest

import vedette
from tests.samples import create_traffic_frame
from vedette.learn.model import MODEL_FILE
from vedette.synthetic.packets import encode_pcap
from vedette.synthetic.sites import generate_traffic

# Kills itself just before its Nth rename or removal in the directory. A kill between two of them leaves the same files.
KILL_SCRIPT = """
import itertools, os, signal, sys, vedette
capture, directory, kill_index = sys.argv[1], sys.argv[2], int(sys.argv[3])
change_indices = itertools.count()

def kill_before_change(event, arguments):
    if event in ("os.rename", "os.remove") and directory in str(arguments[0]) and next(change_indices) >= kill_index:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_change)
vedette.train(capture, directory, seed=kill_index + 1)
"""

FILE_SIZE_LIMIT_SCRIPT = """
import resource, sys
from vedette.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
main(sys.argv[1:])
"""


@pytest.fixture
def site(tmp_path):
    """A benign capture, and a detector directory with a confirmed and muted incident."""
    benign_capture, attack_capture, directory = tmp_path / "quiet.pcap", tmp_path / "today.pcap", tmp_path / "site"
    benign_capture.write_bytes(encode_pcap(generate_traffic("waterworks", 1e9, 300)[0]))
    attack_capture.write_bytes(
        encode_pcap(generate_traffic("waterworks", 1e9 + 900, 300, attacks=[("port scan", "visitor", "server")])[0])
    )
    vedette.train(benign_capture, directory)
    vedette.watch(attack_capture, directory)
    vedette.incidents.confirm(directory, 1, "survey")
    vedette.incidents.mute(directory, 1)
    return benign_capture, directory


def read_incidents_and_mutes(directory):
    states = [(incident["id"], incident["state"]) for incident in vedette.incidents.list(directory, state="all")]
    return states, vedette.incidents.mutes(directory)


def test_a_killed_train_loses_nothing(site):
    (benign_capture, directory), expected = site, read_incidents_and_mutes(site[1])
    for kill_index in itertools.count():
        exit_code = subprocess.run(
            [sys.executable, "-c", KILL_SCRIPT, benign_capture, directory, str(kill_index)]
        ).returncode
        assert vedette.watch(benign_capture, directory).flows
        assert read_incidents_and_mutes(directory) == expected
        if exit_code != -signal.SIGKILL:
            break
    assert (exit_code, kill_index > 2) == (0, True)
    assert "survey" in vedette.load_model(directory).schema.classes


def run_with_file_size_limit(*arguments):
    result = subprocess.run([sys.executable, "-c", FILE_SIZE_LIMIT_SCRIPT, *arguments], capture_output=True, text=True)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_full_disk_stops_train_and_corrupts_nothing(site):
    (benign_capture, directory), expected, model = (
        site,
        read_incidents_and_mutes(site[1]),
        (site[1] / MODEL_FILE).read_bytes(),
    )
    assert "Error: " in run_with_file_size_limit("train", benign_capture, "--out", directory)
    assert (read_incidents_and_mutes(directory), (directory / MODEL_FILE).read_bytes()) == (expected, model)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_stops_predict_and_keeps_the_old_file(tmp_path, name):
    create_traffic_frame(90_000).write_csv(tmp_path / "rows.csv")
    vedette.predict(create_traffic_frame(3), vedette.train(create_traffic_frame(), tmp_path / "model"), tmp_path / name)
    expected = (tmp_path / name).read_bytes()
    stderr = run_with_file_size_limit(
        "predict", tmp_path / "rows.csv", "--model", tmp_path / "model", "--out", tmp_path / name
    )
    assert "Cannot write" in stderr
    assert (tmp_path / name).read_bytes() == expected


def test_a_terminal_that_cannot_encode_a_class_name_gets_it_escaped(tmp_path, monkeypatch):
    create_traffic_frame().with_columns(pl.col("label").replace("dos", "déni")).write_csv(tmp_path / "rows.csv")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "vedette", "train", tmp_path / "rows.csv", "--out", tmp_path / "model"]
    assert rb"d\xe9ni" in subprocess.run(command, capture_output=True, check=True).stdout
