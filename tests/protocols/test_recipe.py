"""The recipe for adding a protocol, applied to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vedette
from tests.metering import START_TIME, create_connection
from tests.needs import ROOT
from vedette.synthetic.messages import build_modbus_read
from vedette.synthetic.packets import add_timestamps, write_pcap

pytestmark = pytest.mark.xdist_group("protocol_recipe")
VALVE_PORT = 7777
GET_POSITION, MOVE, POSITION = bytes.fromhex("0004 01 01"), bytes.fromhex("0004 01 02"), bytes.fromhex("0005 01 01 2a")

CONTRACT_SOURCE = """
from fuzz._protocol_samples import Sample
from tests.protocols import test_registry
from vedette.protocols.services import DECODED, INDUSTRIAL, PORT_RANK, SERVICE_ROLES, TCP, get_service_name

test_registry.test_a_message_gives_its_operation_and_counts_as_its_kind(Sample("valve", "move", b"\\0\\4\\1\\2"))
test_registry.test_ports_and_operation_codes_are_unique()
test_registry.test_protocols_keep_the_numbers_that_models_and_baselines_store()
print(get_service_name(TCP << 16 | 7777), SERVICE_ROLES[0, 7777] == INDUSTRIAL, PORT_RANK[7777] == DECODED)
"""
TRAIN_SOURCE = "import sys, vedette; vedette.train(sys.argv[1], out=sys.argv[2])"
WATCH_SOURCE = "import sys, vedette; vedette.watch(sys.argv[1], model=sys.argv[2], eve=sys.argv[3])"


@pytest.fixture(scope="module")
def run_extended(tmp_path_factory):
    """Return a function that runs Python source against a copy of the package that has the example protocol."""
    source_root = tmp_path_factory.mktemp("extended")
    protocols = shutil.copytree(Path(vedette.__file__).parent, source_root / "vedette") / "protocols"
    shutil.copy(Path(__file__).with_name("example_protocol.py"), protocols / "valve.py")
    registry = (protocols / "registry.py").read_text().replace(".PROTOCOL,\n)", ".PROTOCOL,\n    valve.PROTOCOL,\n)")
    (protocols / "registry.py").write_text(registry.replace("protocols import ", "protocols import valve, "))

    def run_source(source, *arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source_root), str(ROOT)])}
        command = [sys.executable, "-c", source, *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    return run_source


def write_polling_capture(path, start_time, commands):
    """Write 20 minutes of Modbus polls, and of valve requests that cycle through `commands`."""
    modbus, valve = create_connection(), create_connection(VALVE_PORT, 49153)
    frames = [*modbus.open(), *valve.open()]
    for index in range(400):
        frames += modbus.send_request(build_modbus_read(0, 1)), valve.send_request(commands[index % len(commands)])
        frames.append(valve.send_reply(POSITION))
    return write_pcap(path, add_timestamps(frames, start_time, gap=1))


def watch_extended(run_extended, directory, commands):
    """Return the alerts of the extended package for a later capture with `commands`."""
    capture = write_polling_capture(directory / "watch.pcap", START_TIME + 86_400, commands)
    (eve_path := directory / "eve.json").touch()
    run_extended(WATCH_SOURCE, capture, directory / "model", eve_path)
    return [json.loads(line)["alert"] for line in eve_path.read_text().splitlines()]


def test_the_new_protocol_meets_the_contract_and_is_in_every_port_table(run_extended):
    assert run_extended(CONTRACT_SOURCE) == "valve True True\n"


def test_a_detector_trained_before_the_protocol_existed_raises_no_alert(run_extended, tmp_path):
    capture = write_polling_capture(tmp_path / "train.pcap", START_TIME, [GET_POSITION, MOVE])
    vedette.train(capture, out=tmp_path / "model")
    assert watch_extended(run_extended, tmp_path, [GET_POSITION, MOVE]) == []


def test_the_rules_check_the_operations_of_the_new_protocol(run_extended, tmp_path):
    capture = write_polling_capture(tmp_path / "train.pcap", START_TIME, [GET_POSITION])
    run_extended(TRAIN_SOURCE, capture, tmp_path / "model")
    assert "move" in str(watch_extended(run_extended, tmp_path, [GET_POSITION, MOVE]))
