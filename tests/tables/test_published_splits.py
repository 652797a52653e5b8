"""A data set's published test file is not trained on, in synthetic files laid out as the downloads are."""

import pytest

import vedette
from vedette.tables.datasets import columns
from vedette.tables.datasets.registry import get_dataset
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

BOT_IOT = "UNSW_2018_IoT_Botnet_Final_10_best"


def format_kdd_rows(row_count):
    padding = ["0"] * (len(columns.NSL_KDD) - 5)
    rows = (["0", "tcp", "http", "SF", str(n), *padding, ("normal", "smurf")[n % 2], "20"] for n in range(row_count))
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("name", "train_file", "test_file", "other_files"),
    [
        ("nsl-kdd", "KDDTrain+.txt.gz", "KDDTest+.txt.gz", ["KDDTest-21.txt", "KDDTrain+_20Percent.txt"]),
        ("nsl-kdd", "KDDTrain+.csv", "KDDTest+.csv", []),
        ("awid", "AWID-CLS-R-Trn/1", "AWID-CLS-R-Tst/1", []),
        ("awid", "AWID-ATK-R-Trn.csv", "AWID-ATK-R-Tst.csv", []),
        ("bot-iot", f"split/{BOT_IOT}_Training.csv", f"split/{BOT_IOT}_Testing.csv", [f"{BOT_IOT}.csv"]),
    ],
)
def test_a_directory_is_divided_as_published(write_file, tmp_path, name, train_file, test_file, other_files):
    for file_name in (train_file, test_file, *other_files):
        write_file("x", file_name)
    assert get_dataset(name).select_files(tmp_path, "train") == [tmp_path / train_file]
    assert get_dataset(name).select_files(tmp_path, "test") == [tmp_path / test_file]


def test_train_and_evaluate_read_different_files_of_one_directory(write_file, tmp_path):
    write_file(format_kdd_rows(60), "KDDTrain+.txt")
    write_file(format_kdd_rows(24), "KDDTest+.txt")
    trained = vedette.train(tmp_path, dataset="nsl-kdd", trees=2, depth=2)
    assert trained.report["rows"] == 60
    assert vedette.evaluate(tmp_path, trained)["rows"] == 24
    assert len(vedette.predict(tmp_path, trained)) == 84


def test_a_named_test_file_is_read_with_a_warning(write_file, caplog):
    assert len(read_table(write_file(format_kdd_rows(24), "KDDTest+.txt"), ReadOptions(dataset="nsl-kdd"))) == 24
    assert "published test file" in caplog.text
