"""Parsing of cells, classes and input types, for training and for inference."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import vedette
from tests.tables.samples import make_flow_table
from vedette import UserError
from vedette.tables.class_names import MAX_CLASSES, is_benign
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_for_model, read_table

LABELLED = ReadOptions(label="label")
COLUMNS = {"bytes": False, "proto": True}


def test_zero_is_one_value_in_any_spelling(write_file):
    rows = zip(["0", "0.0", "0x00", "-0", "0e0", "0"], ["0", "0.0", "0x00", "get", "put", " put "], strict=True)
    features = read_table(write_file("flags,method\n" + "".join(f"{a},{b}\n" for a, b in rows))).features
    assert features["flags"].to_list() == [0] * 6
    assert features["method"].to_list() == ["0", "0", "0", "get", "put", "put"]


def test_spellings_of_a_negative_number(write_file):
    table = read_table(write_file("rssi\n-60.5\n(60.5)\n60.5-\n\N{MINUS SIGN}60.5\n"))
    assert table.features["rssi"].to_list() == [-60.5] * 4


def test_accents_as_macos_stores_them(write_file):
    text = "de\u0301bit,label\n1,de\u0301ni\n2,déni\n3,déni\0\n"
    table = read_for_model(write_file(text), LABELLED, {"débit": False})
    assert (table.features["débit"].to_list(), table.labels.to_list()) == ([1, 2, 3], ["déni"] * 3)


def test_missing_cells_are_counted_and_lose_no_row(write_file):
    cells = ["1", "inf", "-Infinity", "NaN", "?", "-", "", "n/a", "2"]
    table = read_table(write_file("rate,size\n" + "".join(f"{cell},7\n" for cell in cells)))
    assert table.features["rate"].to_list() == [1, *[None] * 7, 2]
    assert table.read_counts == {"cells that are empty, infinite or marked as missing": 7}


def test_text_at_row_200_000_leaves_the_column_numeric(write_file):
    table = read_table(write_file("rate,size\n" + "1.5,2\n3,4\n" * 100_000 + "oops,5\n6,7\n"))
    assert table.features.tail(3).rows() == [(3, 4), (None, 5), (6, 7)]
    assert table.read_counts == {"cells of text (such as 'oops') in the number column 'rate', read as missing": 1}


def test_categories_that_begin_as_numbers_keep_them(write_file, small_blocks):
    table = read_table(write_file("service,size\n" + "80,1\n" * 300 + "http,1\nmqtt,1\n" * 20))
    assert table.features["service"].unique().sort().to_list() == ["80", "http", "mqtt"]


def test_spellings_of_a_class_are_one_class(write_file):
    table = read_table(
        write_file("size, Label \n1,Benign\n2,benign \n3,BENIGN\n4,Benign\n4,benign.\n5,Port  scan\n6,\n"), LABELLED
    )
    assert table.labels.to_list() == [*["Benign"] * 5, "Port scan", None]
    assert (table.benign, table.read_options.label) == (("Benign",), "Label")


@pytest.mark.parametrize("column", [[0.0, 1.0], [0, 1], ["0.0", "1.00"], ["0x0", "1"]])
def test_numbered_classes(column):
    table = read_table(pl.DataFrame({"size": [5, 9], "label": column}), LABELLED)
    assert (table.labels.to_list(), table.benign) == (["0", "1"], ("0",))


def test_the_benign_rule():
    assert all(map(is_benign, ["normal", "NORMAL ", "normal.", "Benign", "BenignTraffic", "0", "0.0", "False"]))
    assert not any(map(is_benign, ["abnormal", "1", "-1", "none", "dos"]))
    assert is_benign("Thing_Speak", ["thing_speak"])
    assert not is_benign("normal", ["thing_speak"])


def test_rows_that_only_another_label_calls_benign():
    frame = pl.DataFrame({"size": [1, 7, 3], "attack_cat": [None, "dos", None], "label": [0, 1, 1]})
    assert read_table(frame, ReadOptions(label="attack_cat")).labels.to_list() == ["benign", "dos", None]


def test_too_many_classes():
    with pytest.raises(UserError, match=f"'bytes' holds over {MAX_CLASSES} classes"):
        read_table(make_flow_table(1000), ReadOptions(label="bytes"))


@pytest.mark.parametrize("option", ["label", "drop", "keep"])
def test_a_mistyped_column_gets_a_suggestion(option):
    with pytest.raises(UserError, match=rf"no column 'prot' \(--{option}\). Did you mean 'proto'"):
        read_table(make_flow_table(), ReadOptions(**{option: "prot"}))


def test_frames_parquet_and_csv_agree(tmp_path):
    frame = make_flow_table().with_columns(pl.col("proto").cast(pl.Categorical), encrypted=pl.col("bytes") % 2 == 0)
    frame.write_csv(tmp_path / "a.csv")
    frame.write_parquet(tmp_path / "a[1].parquet")
    for source in (tmp_path / "a.csv", str(tmp_path / "a[1].parquet"), frame.lazy()):
        assert_frame_equal(read_table(source, LABELLED).features, read_table(frame, LABELLED).features)


def test_a_pandas_frame():
    frame = pd.DataFrame(
        {"size": pd.array([1, None, 3]), 7: ["tcp", np.nan, 5], "label": pd.Categorical(["a", "b", "a"])}
    )
    table = read_table(frame, LABELLED)
    assert table.features.to_dict(as_series=False) == {"size": [1, None, 3], "7": ["tcp", None, "5"]}
    assert table.labels.to_list() == ["a", "b", "a"]


def test_several_files_join_by_column_name(write_file):
    first = write_file(make_flow_table().write_csv(), "all/a.csv")
    write_file(
        make_flow_table().select(make_flow_table().columns[::-1]).rename(lambda name: f" {name.upper()}").write_csv(),
        "all/b.csv",
    )
    write_file("Notes, of a kind", "all/README.txt")
    table = read_table(first.parent, LABELLED)
    assert_frame_equal(table.features[:60], table.features[60:])
    assert table.metadata["source_file"].n_unique() == 2
    with pytest.raises(UserError, match="only one of them has bytes"):
        read_table([first, make_flow_table().drop("bytes")], LABELLED)


def test_sampling_keeps_rare_classes_and_is_reproducible(write_file, small_blocks):
    path = write_file(
        "size,label\n" + "".join(f"{n},{'rare' if n % 100 == 0 else 'Scan' if n % 2 else 'scan'}\n" for n in range(500))
    )
    table, repeated = (read_table(path, ReadOptions(label="label", per_class=40)) for _ in range(2))
    assert sorted(table.labels.value_counts()["count"]) == [5, 40]
    assert table.features["size"].is_sorted()
    assert 150 < table.features["size"].mean() < 350
    assert table.read_counts == {"rows beyond 40 of their class, left out": 455}
    assert_frame_equal(table.features, repeated.features)


def test_a_model_gets_its_own_columns_types_and_class_names(write_file):
    path = write_file("extra,PROTO,Bytes,label\na,6,1,DOS\nb,17,many,new\nc,,,\n")
    table = read_for_model(path, LABELLED, COLUMNS, ["DoS"])
    assert table.features.to_dict(as_series=False) == {"bytes": [1, None, None], "proto": ["6", "17", None]}
    assert table.labels.to_list() == ["DoS", "new", None]
    assert read_for_model(make_flow_table().drop("label"), LABELLED, COLUMNS).labels is None


def test_a_model_refuses_other_columns_and_versions():
    with pytest.raises(UserError, match=r"lacks 1 of the model's 2 columns: bytes. It has others: .*octets"):
        read_for_model(make_flow_table().rename({"bytes": "octets"}), LABELLED, COLUMNS)
    with pytest.raises(UserError, match="version 0"):
        read_for_model(make_flow_table(), LABELLED, COLUMNS, feature_version=0)


def test_column_order_changes_no_prediction():
    frame = make_flow_table(300)
    trained = vedette.train(frame, label="label", trees=4)
    assert_frame_equal(vedette.predict(frame.select(frame.columns[::-1]), trained), vedette.predict(frame, trained))


def test_90_000_distinct_texts_are_one_column():
    frame = pl.DataFrame({"topic": [f"t{n % 90_000}" for n in range(180_000)], "size": 1})
    assert read_table(frame).features["topic"].n_unique() == 90_000
