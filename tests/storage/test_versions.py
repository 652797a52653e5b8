"""Adopting, keeping and rolling back models."""

from dataclasses import replace

import polars as pl
import pytest

import vedette
from tests.samples import SMALL_FOREST, create_sample_table, create_traffic_frame
from vedette.learn.adoption import AdoptionLimits
from vedette.learn.model import MODEL_FILE
from vedette.storage.versions import MAX_VERSIONS, install_model, offer_model


def train_model_bytes(frame, **options):
    return vedette.train(frame, **SMALL_FOREST, **options).model.to_bytes()


def relabel_traffic(old, new):
    return create_traffic_frame().with_columns(pl.col("label").replace(old, new))


@pytest.fixture(scope="module")
def good_model():
    return train_model_bytes(create_traffic_frame())


def read_active_model(directory):
    return (directory / MODEL_FILE).read_bytes()


def test_a_site_with_only_benign_rows_gains_the_others_attacks(tmp_path, good_model):
    install_model(tmp_path, train_model_bytes(create_traffic_frame(300, ("normal",))))
    assert offer_model(tmp_path, good_model, create_sample_table(400, ("normal",), seed=1), AdoptionLimits()).is_adopted
    assert read_active_model(tmp_path) == good_model


def test_a_site_without_rows_adopts(tmp_path, good_model):
    assert offer_model(tmp_path, good_model, None, AdoptionLimits()).is_adopted


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (relabel_traffic("scan", "normal"), "0% of this site's 'scan' rows"),
        (relabel_traffic(["normal", "dos"], ["dos", "normal"]), "over the budget of 2.0%"),
        (create_traffic_frame().rename({"size": "length"}), "lacks 1 of the model's 4 columns: length"),
    ],
)
def test_a_harmful_model_is_refused(tmp_path, good_model, frame, reason):
    install_model(tmp_path, good_model)
    decision = offer_model(tmp_path, train_model_bytes(frame), create_sample_table(seed=1), AdoptionLimits())
    assert not decision.is_adopted
    assert reason in decision.reason
    assert read_active_model(tmp_path) == good_model


def test_a_model_of_another_feature_version_is_refused(tmp_path, good_model):
    assert not offer_model(
        tmp_path, good_model, replace(create_sample_table(), feature_version=1), AdoptionLimits()
    ).is_adopted


def test_rollback_restores_an_earlier_or_a_later_version(tmp_path, cli, good_model):
    newer = train_model_bytes(create_traffic_frame(), seed=1)
    assert [install_model(tmp_path, model) for model in (good_model, newer, newer)] == [1, 2, 2]
    assert "Model 1" in cli("rollback", tmp_path).out
    assert read_active_model(tmp_path) == good_model
    assert "1 (in use)" in cli("models", tmp_path).out
    assert "no model before" in cli("rollback", tmp_path, code=2).err
    assert "keeps numbers 1, 2" in cli("rollback", tmp_path, "--to", 7, code=2).err
    cli("rollback", tmp_path, "--to", 2)
    assert read_active_model(tmp_path) == newer


def test_old_models_expire_but_a_manually_copied_one_is_kept(tmp_path, good_model):
    for number in range(MAX_VERSIONS + 3):
        install_model(tmp_path, b"%d" % number)
    (tmp_path / MODEL_FILE).write_bytes(good_model)
    install_model(tmp_path, b"newest")
    assert len(vedette.models(tmp_path)) == MAX_VERSIONS
    vedette.rollback(tmp_path)
    assert read_active_model(tmp_path) == good_model
