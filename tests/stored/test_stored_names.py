"""No stored name is renamed, removed or reordered. Append new names to `stored_names.json`, and never edit others."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.learn.model import STORED_TRAINING_KEYS
from vedette.meter.features import FEATURE_NAMES
from vedette.meter.record_schema import ORIGINAL_FEATURE_NAMES
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.support.stored_format import ColumnSchema

STORED_NAMES = json.loads(Path(__file__).with_name("stored_names.json").read_text())


@pytest.mark.parametrize("schema_path", STORED_NAMES["schemas"])
def test_a_schema_keeps_its_stored_names(schema_path):
    module_name, schema_name = schema_path.split(":")
    schema, expected = getattr(import_module(module_name), schema_name), STORED_NAMES["schemas"][schema_path].split()
    if isinstance(schema, ColumnSchema):
        assert set(expected) <= set(schema.fields)
    else:  # Some records are stored as lists, so their order matters.
        assert list(schema.fields)[: len(expected)] == expected


def test_the_training_report_keeps_its_stored_keys():
    assert set(STORED_NAMES["training"].split()) <= STORED_TRAINING_KEYS


def test_no_released_feature_is_renamed_or_removed():
    assert len(ORIGINAL_FEATURE_NAMES) == 75
    assert set(ORIGINAL_FEATURE_NAMES) <= set(FEATURE_NAMES)


def test_kinds_keep_the_numbers_that_allowlist_entries_store():
    assert {name: KIND_SPECS_BY_NAME[name].number for name in STORED_NAMES["kinds"]} == STORED_NAMES["kinds"]


@pytest.mark.parametrize("protocol_name", STORED_NAMES["operations"])
def test_operations_keep_the_bits_that_records_and_baselines_store(protocol_name):
    expected = STORED_NAMES["operations"][protocol_name].split()
    operations = PROTOCOLS[PROTOCOL_NUMBERS[protocol_name]].operations
    assert [operation.name for operation in operations[: len(expected)]] == expected
