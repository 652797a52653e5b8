"""The rules' declarations: their stored values, and the recipe for adding a rule."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import vedette
from tests.detect import plant
from vedette.detect.core.rule import Rule
from vedette.detect.core.state import CONVERSATION_COLUMNS, RETRACTION, Column
from vedette.detect.kinds import KIND_SPECS, collect_kinds
from vedette.detect.rules.registry import RULES
from vedette.detect.tables import build_table_schema
from vedette.synthetic import messages

RELEASED_KINDS = (
    "new-device,new-conversation,new-outside-service,new-outside-host,new-master,remote-access,new-operation,"
    "first-write,control-command,arp-spoofing,borrowed-address,new-address,port-scan,sweep,flood,spoofed-flood,"
    "brute-force,write-burst,large-upload,dns-abuse,deauthentication,unusual-volume,broken-rhythm,novelty,,silence,"
    "RETRACTION,error-burst,enumeration"
)

TRAIN_AND_WATCH = """
import vedette
vedette.watch("watch.pcap", "old", eve="old.json")
vedette.train("training.pcap", "new")
vedette.watch("watch.pcap", "new", eve="new.json")
"""


def test_released_kinds_keep_their_numbers():
    names = {number: spec.name for number, spec in KIND_SPECS.items()} | {RETRACTION: "RETRACTION"}
    assert dict(enumerate(RELEASED_KINDS.split(","), 1)).items() <= names.items()


@pytest.mark.parametrize(("number", "name"), [(1, "added"), (RETRACTION, "added"), (100, "added"), (98, "flood")])
def test_unavailable_kind_number_or_name_is_rejected(number, name):
    rule = Rule(kinds=(replace(KIND_SPECS[1], number=number, name=name),))
    with pytest.raises(ValueError, match="needs an unused"):
        collect_kinds([*RULES, rule])


@pytest.mark.parametrize("column", [Column("service", "f4"), Column("added", "f4", stored_name="service")])
def test_duplicate_column_is_rejected(column):
    with pytest.raises(ValueError, match="'service'"):
        build_table_schema("conversations", [*CONVERSATION_COLUMNS, column])


def add_example_rule(package_directory):
    """Follow the recipe in a copy of the package: one file, and its registration."""
    shutil.copy(Path(__file__).with_name("long_connection.py"), package_directory / "detect/rules")
    with (package_directory / "detect/rules/registry.py").open("a") as registry:
        registry.write("from vedette.detect.rules import long_connection\nRULES += (long_connection.RULE,)\n")


def read_alerts(path):
    return [json.loads(line)["alert"] for line in path.read_text().splitlines()] if path.exists() else []


def test_added_rule_with_stored_state_alerts_and_invalidates_no_baseline(tmp_path):
    shutil.copytree(Path(vedette.__file__).parent, tmp_path / "vedette", ignore=shutil.ignore_patterns("__pycache__"))
    add_example_rule(tmp_path / "vedette")
    request, reply = messages.build_modbus_read(0, 4), messages.build_modbus_response(4)
    exchange = plant.build_tcp_exchange(0, plant.HMI, plant.PLC, 502, request, reply, exchange_count=20)
    long_connection = [(plant.EVENT_TIME + 3 * index, frame) for index, (_, frame) in enumerate(exchange)]
    write = plant.build_modbus_write(plant.EVENT_TIME + 400, plant.PUMP, plant.PLC)
    plant.write_traffic_capture(tmp_path / "training.pcap", plant.get_training_traffic())
    plant.write_traffic_capture(tmp_path / "watch.pcap", plant.build_routine_traffic(), long_connection, write)
    vedette.train(tmp_path / "training.pcap", tmp_path / "old")

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", TRAIN_AND_WATCH], check=True, cwd=tmp_path, env=environment)

    old_alerts, new_alerts = read_alerts(tmp_path / "old.json"), read_alerts(tmp_path / "new.json")
    assert [alert["signature"] for alert in old_alerts] == ["Vedette: First write"]
    assert [(alert["signature"], alert["signature_id"]) for alert in new_alerts] == [
        ("Vedette: Long connection", 9_000_099),
        ("Vedette: First write", 9_000_008),
    ]
    assert "10.0.0.10 kept a connection to 10.0.0.20 on modbus open" in (tmp_path / "new.json").read_text()
