"""Workbooks, encodings and files with different identifier columns read like one clean CSV file."""

import codecs
import zipfile
from datetime import datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from xlsxwriter import Workbook

from tests.tables.samples import make_flow_table
from vedette import UserError
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

FRAME, LABELLED = make_flow_table(), ReadOptions(label="label")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ascii_row_count", [0, 8, 9, 10, 200])
def test_a_class_name_does_not_depend_on_its_offset(write_file, monkeypatch, encoding, ascii_row_count):
    monkeypatch.setattr("vedette.tables.files.HEAD_BYTES", 100)
    labels = ["normal"] * ascii_row_count + ["Web \N{EN DASH} déni"] * 30
    text = "bytes,label\n" + "".join(f"7,{label}\n" for label in labels)
    assert read_table(write_file(text.encode(encoding)), LABELLED).labels.to_list() == labels


def test_a_byte_order_mark_before_invalid_utf_8_is_removed(write_file):
    table = read_table(write_file(codecs.BOM_UTF8 + FRAME.write_csv().encode("cp1252")), LABELLED)
    assert table.features.columns == FRAME.columns[:-1]
    assert table.labels.to_list() == FRAME["label"].to_list()


def test_a_workbook_reads_as_its_data(tmp_path, caplog):
    frame = FRAME.with_columns(jitter=pl.col("duration") * 2**-40)
    times = [datetime(2025, 3, 1) + timedelta(seconds=index) for index in range(frame.height)]
    with Workbook(tmp_path / "flows.xlsx") as workbook:
        workbook.add_worksheet("Notes").write("A1", "Exported weekly")
        workbook.add_worksheet("Empty")
        workbook.add_worksheet("Flows").write("B1", "Flows of week 3")
        frame.with_columns(logged=pl.Series(times)).write_excel(workbook, "Flows", position="B3")
    table = read_table(tmp_path / "flows.xlsx", LABELLED)
    expected = frame.drop("label").cast({pl.Int64: pl.Float64})
    assert_frame_equal(table.features, expected, rel_tol=1e-12, abs_tol=0)
    assert table.labels.to_list() == frame["label"].to_list()
    assert table.excluded_columns == {"logged": "a clock time"}
    assert "'Flows', and not Notes" in caplog.text


def test_a_workbook_is_bounded(tmp_path, monkeypatch):
    with Workbook(tmp_path / "sparse.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("ZZ20000", 1)
    with pytest.raises(UserError, match="spans over 10,000,000 cells"):
        read_table(tmp_path / "sparse.xlsx")
    monkeypatch.setattr("vedette.tables.workbook.MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(UserError, match="decompresses to over"):
        read_table(tmp_path / "sparse.xlsx")


def test_a_corrupt_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "flows.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook")
    with pytest.raises(UserError, match="not a valid xlsx workbook"):
        read_table(tmp_path / "flows.xlsx")


@pytest.mark.parametrize("step", [1, -1])
def test_files_that_differ_only_in_identifiers_combine(write_file, step):
    extended = FRAME.with_columns(peer=pl.lit("10.0.0.1"), sport=40_000, n=pl.int_range(pl.len()))
    paths = [write_file(FRAME.write_csv(), "a.csv"), write_file(extended.write_csv(), "b.csv")][::step]
    table = read_table(paths, LABELLED)
    assert (table.features.columns, table.features.height) == (FRAME.columns[:-1], 120)
    assert set(table.excluded_columns) == {"peer", "sport", "n"}
