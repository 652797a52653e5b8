"""`train`, `predict` and `evaluate` on tables, through the commands and the public functions."""

import polars as pl
import pytest

import vedette
from tests.samples import create_traffic_frame
from vedette.learn.model import MODEL_FILE
from vedette.support.bundle import pack_bundle, unpack_bundle
from vedette.support.files import lock_directory


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    create_traffic_frame().write_csv(path)
    return path


@pytest.fixture(scope="module")
def detector_directory(table_path):
    vedette.train(table_path, table_path.parent / "detector", label="label")
    return table_path.parent / "detector"


def test_train_shows_each_class_and_the_sites_alone(cli, table_path, tmp_path):
    arguments = ("train", table_path, "--label", "label", "--sites", 3, "--split", "classes:2", "--out", tmp_path)
    output = cli(*arguments).out
    assert all(word in output for word in ("dos", "scan", "Each site alone", "together", "masked"))
    report = cli(*arguments, "--json").json
    assert report["rows"] == 600
    assert max(site["macro_f1"] for site in report["alone"].values()) < 0.7 < report["holdout"]["macro_f1"]


def test_training_is_deterministic(cli, table_path, detector_directory, tmp_path):
    cli("train", table_path, "--label", "label", "--out", tmp_path)
    assert (tmp_path / MODEL_FILE).read_bytes() == (detector_directory / MODEL_FILE).read_bytes()


def test_sites_from_files_or_from_a_column_give_the_pooled_model(cli, detector_directory, tmp_path):
    frame = create_traffic_frame().with_columns(plant=pl.Series(["north", "south"] * 300))
    frame.write_csv(tmp_path / "all.csv")
    for (name,), site_frame in frame.group_by("plant"):
        site_frame.drop("plant").write_csv(tmp_path / f"{name}.csv")
    site_arguments = [f"--site={name}={tmp_path / name}.csv" for name in ("north", "south")]
    for input_arguments in ([tmp_path / "all.csv", "--site-column", "Plant"], site_arguments):
        assert cli("train", *input_arguments, "--out", tmp_path / "out", "--json").json["sites"] == ["north", "south"]
        assert vedette.predict(create_traffic_frame(seed=1), tmp_path / "out").equals(
            vedette.predict(create_traffic_frame(seed=1), detector_directory)
        )


def test_predict_keeps_every_row_in_order_for_any_column_order(cli, detector_directory, tmp_path):
    test_frame = create_traffic_frame(90, seed=1)
    test_frame.drop("label")[:, ::-1].with_columns(topic=pl.lit("first-seen")).write_csv(tmp_path / "new.csv")
    cli("predict", tmp_path / "new.csv", "--model", detector_directory, "--out", tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")
    assert written.columns == ["prediction", "confidence"]
    assert written["prediction"].to_list() == test_frame["label"].to_list()
    assert written["confidence"].is_between(1 / 3, 1).all()


def test_a_class_named_like_a_formula_stays_text_in_the_csv(tmp_path):
    frame = create_traffic_frame().with_columns(pl.col("label").replace("dos", "=SUM(A1)"))
    assert "=SUM(A1)" in vedette.predict(frame, vedette.train(frame), tmp_path / "out.csv")["prediction"]
    assert set(pl.read_csv(tmp_path / "out.csv")["prediction"]) == {"'=SUM(A1)", "normal", "scan"}


def test_evaluate_counts_an_unknown_class_as_errors(cli, detector_directory, tmp_path):
    create_traffic_frame(90, seed=1).with_columns(pl.col("label").replace(["scan", "dos"], ["worm", "DOS "])).write_csv(
        tmp_path / "t.csv"
    )
    result = cli("evaluate", tmp_path / "t.csv", "--model", detector_directory, "--json")
    assert "worm" in result.err
    assert result.json["accuracy"] == pytest.approx(2 / 3)
    assert result.json["detection_rate"] == 1
    assert "Confusion matrix" in cli("evaluate", tmp_path / "t.csv", "--model", detector_directory).out


def test_an_unlabelled_table_gives_a_novelty_model():
    trained = vedette.train(create_traffic_frame(2000, ("normal",)).drop("label"))
    assert set(vedette.predict(create_traffic_frame(50, ("dos",)), trained)["prediction"]) == {"anomaly"}
    results = vedette.evaluate(create_traffic_frame(900, seed=1), trained, label="label")
    assert results["flagged"]["scan"] == results["detection_rate"] == 1
    assert results["false_alarm_rate"] < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "oak"], "no method 'oak'"),
        (["--seed", "-1"], "--seed is -1"),
        (["--holdout", "0.9"], "--holdout is 0.9"),
        (["--split", "dirichlet:1"], "Add --sites"),
        (["--site", "north"], "not NAME=PATH"),
        (["--site", "north=x.csv"], "Give one thing to learn from"),
        (["--for", "1h"], "go together"),
        (["--drop", "label", "--method", "dnn"], "at least two classes"),
    ],
)
def test_an_invalid_option_gives_one_message_and_keeps_the_model(
    cli, table_path, detector_directory, arguments, message
):
    original_model = (detector_directory / MODEL_FILE).read_bytes()
    assert message in cli("train", table_path, "--out", detector_directory, *arguments, code=2).err
    assert (detector_directory / MODEL_FILE).read_bytes() == original_model


def test_a_misspelt_keyword_is_named(table_path):
    with pytest.raises(vedette.UserError, match="Did you mean 'label'"):
        vedette.train(table_path, lable="label")


def test_a_second_train_on_one_directory_is_refused(cli, table_path, tmp_path):
    with lock_directory(tmp_path, "train"):
        assert "Wait until it ends" in cli("train", table_path, "--out", tmp_path, code=2).err


def test_predict_overwrites_neither_its_input_nor_its_model(cli, table_path, detector_directory):
    for out in (table_path, detector_directory / MODEL_FILE):
        assert "also an input" in cli("predict", table_path, "--model", detector_directory, "--out", out, code=2).err


def test_other_columns_are_refused_with_the_difference(detector_directory):
    with pytest.raises(vedette.UserError, match=r"lacks .*size.*others: .*length"):
        vedette.predict(create_traffic_frame().rename({"size": "length"}), detector_directory)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda blob: blob[:-9], "not a usable model"),
        (lambda blob: b"", "not a usable model"),
        (lambda blob: pack_bundle(unpack_bundle(blob)[0], {}), "not a usable model"),
        (lambda blob: pack_bundle(unpack_bundle(blob)[0] | {"format": 2}, {}), "Upgrade Vedette"),
        (
            lambda blob: pack_bundle(unpack_bundle(blob)[0] | {"feature_version": 99}, unpack_bundle(blob)[1]),
            "version 99",
        ),
    ],
)
def test_an_unusable_model_is_refused(cli, table_path, detector_directory, tmp_path, corrupt, message):
    (tmp_path / MODEL_FILE).write_bytes(corrupt((detector_directory / MODEL_FILE).read_bytes()))
    assert message in cli("evaluate", table_path, "--model", tmp_path, code=2).err
