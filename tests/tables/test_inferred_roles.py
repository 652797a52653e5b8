"""Clock times, source ports, empty labels and summary rows are recognized from their values."""

import numpy as np
import polars as pl
import pytest

from tests.tables.samples import make_flow_table
from vedette.tables.column_roles import SOURCE_PORT, TIMESTAMP, detect_identifier
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_for_model, read_table

FRAME = make_flow_table()
RNG = np.random.default_rng(0)
SECONDS, PORTS = RNG.integers(86_400, size=400), RNG.integers(32_768, 61_000, 400)


@pytest.mark.parametrize(
    ("name", "values", "expected_role"),
    [
        ("fwd_first_seen", 1.75e9 + SECONDS, TIMESTAMP),
        ("window_start", 1.75e9 + SECONDS, TIMESTAMP),
        ("syn_packet", np.where(SECONDS % 2, 1.75e12 + SECONDS, -1), TIMESTAMP),
        ("zeit", 45_700 + SECONDS / 86_400, TIMESTAMP),
        ("logged", (45_700 + SECONDS / 86_400).round(3), TIMESTAMP),
        ("report date", 45_700 + SECONDS % 9, TIMESTAMP),
        ("t", 20250106090000 + SECONDS % 60, TIMESTAMP),
        ("t", ["6 Jan 2025 09:12", "Jan 7, 2025"], TIMESTAMP),
        ("t", 20250101 + SECONDS % 28, TIMESTAMP),
        ("t", 1.338e17 + SECONDS * 1e7, TIMESTAMP),
        ("t", 6.387e17 + SECONDS * 1e7, TIMESTAMP),
        ("energy", 20250101 + SECONDS, None),
        ("bit_rate", 1e9 + SECONDS, None),
        ("pressure", RNG.normal(45_700, 20, 400).round(2), None),
        ("response_time", RNG.uniform(100, 90_000, 400), None),
        ("cycle_time_us", RNG.normal(50_000, 20, 400), None),
        ("sp", RNG.integers(1024, 65_536, 400), SOURCE_PORT),
        ("sourceTransportPort", [80], SOURCE_PORT),
        ("Quellport", 50_000 + SECONDS % 900, SOURCE_PORT),
        ("puerto", np.where(SECONDS % 3, PORTS, 502), SOURCE_PORT),
        ("sp", 40 + SECONDS % 20, None),
        ("dp", PORTS, None),
        ("DstPort", PORTS, None),
        ("tcp_window", PORTS, None),
        ("checksum", RNG.integers(65_536, size=400), None),
        ("register", RNG.normal(48_000, 4000, 400).round(), None),
    ],
)
def test_values_decide_the_role(name, values, expected_role):
    column = pl.Series(name, values)
    assert detect_identifier(column if column.dtype == pl.String else column.cast(pl.Float64)) == expected_role


@pytest.mark.parametrize("label", [None, "label"])
@pytest.mark.parametrize("cell", ["", "-"])
def test_an_empty_label_column_means_no_labels(write_file, caplog, label, cell):
    path = write_file(FRAME.with_columns(label=pl.lit(cell)).write_csv())
    table = read_table(path, ReadOptions(label=label))
    assert (table.labels, table.features.columns) == (None, FRAME.columns[:-1])
    assert "is empty, so the rows have no labels" in caplog.text
    assert read_for_model(path, table.read_options, {"bytes": False}).labels is None


def test_a_filled_label_column_is_preferred_to_an_empty_one():
    assert read_table(FRAME.with_columns(attack="label", label=None)).read_options.label == "attack"


def test_a_table_without_a_benign_class_warns(caplog):
    read_table(FRAME)
    assert "--benign" not in caplog.text
    read_table(FRAME.with_columns(pl.col("label").replace("normal", "idle")))
    assert "déni, idle, scan. If some are benign, name them with --benign" in caplog.text


@pytest.mark.parametrize(
    "summary",
    [
        "Summary\nflows,bytes,packets\n60,1000,70\n",
        "Summary,,,,\nflows,bytes,packets,,\n60,1000,70,,\n",
        "(60 rows)\n",
        "Total flows: 60\n",
        "Total,,12.5,99,\nAverage,,1.5,9,\n",
    ],
)
@pytest.mark.parametrize("copy_count", [1, 2])
def test_summary_rows_are_skipped_and_counted(write_file, summary, copy_count):
    table = read_table(write_file((FRAME.write_csv() + summary) * copy_count))
    assert table.features["bytes"].to_list() == FRAME["bytes"].to_list() * copy_count
    table.read_counts.pop("repeated headers skipped", None)
    assert table.read_counts == {"summary rows skipped": summary.count("\n") * copy_count}


def test_a_category_named_like_a_summary_is_data(write_file):
    frame = FRAME.select(pl.Series("query", np.resize(["get", "put", "ack", "nak", "sum"], 60)), pl.all())
    assert read_table(write_file(frame.write_csv())).features.height == 60


@pytest.mark.parametrize(("last_lines", "expected_row_count"), [("count,7,1\n", 41), ("Sum,9,\nMin,1,\nMax,5,\n", 40)])
def test_a_last_row_that_starts_with_a_category_is_not_a_summary(tmp_path, last_lines, expected_row_count):
    operations = ["count", *["read"] * 19] * 2
    lines = "".join(f"{operation},{index % 7},{index % 2}\n" for index, operation in enumerate(operations))
    (tmp_path / "queries.csv").write_text(f"operation,size,label\n{lines}{last_lines}")
    assert read_table(tmp_path / "queries.csv").features.height == expected_row_count
