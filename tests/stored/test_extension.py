"""Adding a feature, a rule or a protocol invalidates nothing that is stored."""

import dataclasses
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from tests.detect import plant
from tests.stored.added_feature import read_stored_state
from vedette.detect import baseline as baseline_module
from vedette.detect.baseline import ORIGINAL_PROTOCOL_COUNT, Baseline
from vedette.detect.tables import CONVERSATION_SCHEMA
from vedette.meter.features import FEATURE_NAMES
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.storage.baseline import load_baseline
from vedette.storage.record_store import RecordStore, load_stored_records
from vedette.support.stored_format import ColumnSchema

TABLE_PATH = Path(__file__).with_name("format-1") / "today.parquet"


def test_an_added_feature_is_missing_in_stored_records_and_changes_no_prediction(site_directory, tmp_path):
    with closing(RecordStore(site_directory, 100, 86_400)) as store:  # A block of each layout.
        store.add_records(load_stored_records(site_directory).take(slice(5)))
    before = read_stored_state(site_directory, TABLE_PATH)
    subprocess.run(
        [sys.executable, "-m", "tests.stored.added_feature", site_directory, TABLE_PATH, tmp_path / "after.npz"],
        check=True,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},  # Kernels for other features must not enter the real cache.
    )
    with np.load(tmp_path / "after.npz") as after:
        for name in ("evidence", "blocks", "sample", "table"):
            assert len(before[name])
            assert np.isnan(after[name][:, 0]).all()
            assert_array_equal(after[name][:, 1:], before[name])
        assert_array_equal(after["predictions"], before["predictions"])
        assert_array_equal(after["training_columns"], before["training_columns"])
        assert_array_equal(after["appended"], [*after["blocks"], range(len(FEATURE_NAMES) + 1)])
    assert load_stored_records(site_directory).features[-1].tolist() == list(range(1, len(FEATURE_NAMES) + 1))


def test_a_stored_baseline_gains_the_columns_of_an_added_rule(site_directory, monkeypatch):
    blob = load_baseline(site_directory)
    before = Baseline.from_bytes(blob).conversations
    totals = CONVERSATION_SCHEMA.fields["total"]
    types = {name: before.dtype[name] for name in before.dtype.names}
    dtype = np.dtype(list(({"added": "f4"} | types | {totals: ("f8", before[totals].shape[1] + 1)}).items()))
    schema = ColumnSchema("CONVERSATION", dtype, CONVERSATION_SCHEMA.fields | {"added": "added"}, is_complete=False)
    monkeypatch.setattr(baseline_module, "CONVERSATION_SCHEMA", schema)
    after = Baseline.from_bytes(blob).conversations
    assert before[totals].any()
    assert not after["added"].any()
    assert_array_equal(after[totals], np.pad(before[totals], ((0, 0), (0, 1))))
    for name in types.keys() - {totals}:
        assert_array_equal(after[name], before[name])


def test_a_protocol_that_was_added_after_training_raises_no_alert(caplog):
    """The baseline is trained as if Modbus, and all protocols after it, had no decoder yet."""
    protocol_count = PROTOCOL_NUMBERS["modbus"]
    earlier_release = dataclasses.replace(plant.get_default_baseline(), protocol_count=protocol_count)
    unversioned = plant.learn_baseline(
        earlier_release.hide_added_protocols(plant.meter_traffic(plant.get_training_traffic()))
    )
    assert plant.detect_incidents(baseline=unversioned) != []
    baseline = Baseline.from_bytes(dataclasses.replace(unversioned, protocol_count=protocol_count).to_bytes())
    assert plant.detect_incidents(baseline=baseline) == []
    assert "predates the decoding of Modbus" in caplog.text
    intrusion = plant.build_modbus_write(plant.EVENT_TIME, plant.LAPTOP, plant.PLC)
    assert plant.detect_incidents(intrusion, baseline=baseline) != []


def test_a_released_baseline_knows_which_protocols_were_added_since(site_directory):
    assert Baseline.from_bytes(load_baseline(site_directory)).protocol_count == ORIGINAL_PROTOCOL_COUNT
    assert PROTOCOLS[ORIGINAL_PROTOCOL_COUNT - 1].name == "wifi"
