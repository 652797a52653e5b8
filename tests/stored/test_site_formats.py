"""A detector directory of every format opens without loss, and keeps working. `generate.py` writes the fixtures."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import vedette
from tests.stored.comparison import assert_site_unchanged
from vedette.learn.model import MODEL_VERSIONS
from vedette.storage.database import SITE_FORMAT
from vedette.support.bundle import read_bundle_header

FIXTURE_DIRECTORIES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FIXTURE_DIRECTORIES, ids=lambda directory: directory.name)
def directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def read_database_version(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def test_every_format_has_a_fixture():
    database_versions = {read_database_version(path / "plant/site.db") for path in FIXTURE_DIRECTORIES}
    model_versions = {read_bundle_header(path / "plant/model.safetensors")["format"] for path in FIXTURE_DIRECTORIES}
    assert database_versions == set(range(1, SITE_FORMAT.versions.current + 1))
    assert model_versions == set(range(1, MODEL_VERSIONS.current + 1))


def test_incidents_actions_and_names_are_preserved(directory):
    expected = json.loads((directory / "answers.json").read_text())
    assert {incident["state"] for incident in expected["incidents"]} >= {"confirmed", "learned", "muted", "open"}
    assert_site_unchanged(directory / "plant", expected)


def test_predictions_are_unchanged(directory):
    cases = [(directory / "plant", "today.parquet"), *((path, "table.csv") for path in directory.glob("*.safetensors"))]
    for model_path, input_name in cases:
        expected = pl.read_csv(model_path.with_suffix(".csv"))
        predictions = vedette.predict(directory / input_name, model_path)
        assert_frame_equal(predictions, expected, check_dtypes=False, abs_tol=1e-4)


def test_the_baseline_accepts_its_traffic_and_the_labels_reach_training(directory):
    assert vedette.watch(directory / "quiet.parquet", directory / "plant").alerts == 0
    result = vedette.train(directory / "quiet.parquet", directory / "plant", trees=4)
    assert "port scan" in result.model.schema.classes
