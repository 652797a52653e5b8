"""Each common variant of a CSV file reads like the clean file, or is refused with the cause."""

import gzip
import io
import re
import zipfile
from compression import zstd

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.tables.samples import make_flow_table
from vedette import UserError
from vedette.tables.files import MAX_LINE_BYTES, open_as_utf8
from vedette.tables.layout import MAX_COLUMNS
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

FRAME, LABELLED = make_flow_table(), ReadOptions(label="label")
CLEAN = FRAME.write_csv()
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def reformat_column(column, format_cell, **options):
    return FRAME.with_columns(pl.Series(column, map(format_cell, FRAME[column]))).write_csv(**options)


def build_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": FRAME.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": reformat_column("duration", lambda n: str(n).replace(".", ",")),
    "thousands by commas": reformat_column("bytes", "{:,}".format),
    "thousands by points": reformat_column(
        "bytes", lambda n: f"{n:,}".replace(",", "."), separator=";", decimal_comma=True
    ),
    "thousands by spaces": reformat_column("bytes", lambda n: f"{n:,}".replace(",", "\xa0")),
    "hex": reformat_column("dst_port", "0x{:04X}".format),
    "E notation": reformat_column("duration", "{:.6E}".format),
    "E notation with commas": reformat_column("duration", lambda n: f"{n:.6E}".replace(".", ","), separator=";"),
    "all quoted": FRAME.write_csv(quote_style="always"),
    "quoted after spaces": FRAME.write_csv(quote_style="non_numeric").replace(",", ", "),
    "padded": CLEAN.replace(",", " , "),
    "upper-case categories": reformat_column("proto", str.upper),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Latin-1": CLEAN.encode("latin-1"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Flows, week 3\n\n" + CLEAN,
    "padded title": "Flows of week 3,,,,\nExported:,2024-02-01,,,\n,,,,\n" + CLEAN,
    "sep= line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# a, b, c, d, e\n" + CLEAN + "# the end\n",
    "commented header": "# " + CLEAN,
    "units": HEADER + ",,s,B,\n" + "".join(LINES),
    "empty rows": HEADER + "\n" + ",,,,\n".join(LINES) + "  \n\n",
    "separator after each line": CLEAN.replace("\n", ",\n"),
    "separator after each row": HEADER + "".join(LINES).replace("\n", ",\n"),
    "joined with cat": HEADER + "".join(LINES[:30]) + HEADER + "".join(LINES[30:]),
    "totals": CLEAN + "Total,,12.5,99,\n",
    "R's row names": HEADER + "".join(f'"{number}",{line}' for number, line in enumerate(LINES, 1)),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "zip": build_zip(table=CLEAN),
}


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(write_file, request, variant, blocks):
    if blocks == "many":
        request.getfixturevalue("small_blocks")
    table = read_table(write_file(VARIANTS[variant]), LABELLED)
    assert_frame_equal(table.features, FRAME.drop("label").cast({pl.Int64: pl.Float64}))
    assert table.labels.to_list() == FRAME["label"].to_list()


@pytest.mark.parametrize(
    ("variant", "expected_counts"),
    [
        ("empty rows", {"empty rows skipped": 62}),
        ("joined with cat", {"repeated headers skipped": 1}),
        ("totals", {"summary rows skipped": 1}),
        ("CRLF", {}),
    ],
)
def test_no_row_is_dropped_without_a_count(write_file, variant, expected_counts):
    assert read_table(write_file(VARIANTS[variant]), LABELLED).read_counts == expected_counts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("head_bytes", range(100, 112))
def test_the_encoding_sample_may_end_within_a_character(write_file, monkeypatch, encoding, head_bytes):
    monkeypatch.setattr("vedette.tables.files.HEAD_BYTES", head_bytes)
    text = "€€€\n" * 100
    with open_as_utf8(write_file(text.encode(encoding))) as stream:
        assert stream.read().decode() == text


@pytest.mark.parametrize("name", ["戒榔逛沮戒榔", "Нибу", "déni"])
def test_valid_utf_8_is_never_detected_as_another_encoding(write_file, name):
    text = (
        make_flow_table(90)
        .with_columns(pl.col("label").replace("normal", name), rssi=pl.lit("\N{MINUS SIGN}60"))
        .write_csv()
    )
    table = read_table(write_file(text), LABELLED)
    assert (table.labels[0], table.features["rssi"][0]) == (name, -60)


@pytest.mark.parametrize(
    ("cells", "expected", "guess"),
    [
        (["1.234.567", "12.345"], [1_234_567, 12_345], None),
        (["0.5", "12.345"], [0.5, 12.345], None),
        (["610", *["1.610"] * 5], [610, *[1610] * 5], "'1.610' was read as thousands"),
        (["1.610", "12.000"], [1.61, 12], "'1.610' was read as a fraction"),
        (["1,610", "12"], [1.61, 12], "'1,610' was read as a fraction"),
    ],
)
def test_a_guess_at_the_decimal_mark_is_reported(write_file, cells, expected, guess):
    table = read_table(write_file("size;proto\n" + "".join(f"{cell};tcp\n" for cell in cells)))
    assert table.features["size"].to_list() == expected
    assert [guess in note for note in table.read_counts] == ([True] if guess else [])


@pytest.mark.parametrize(("first", "is_units"), [("s,B", True), ("-,", True), ("?,", False), ("-,-", False)])
def test_a_first_row_of_missing_values_is_not_a_units_row(write_file, first, is_units):
    assert len(read_table(write_file(f"duration,size\n{first}\n1,2\n3,4\n"))) == 3 - is_units


def test_numbers_with_units_are_reported(write_file):
    [note] = read_table(write_file(reformat_column("duration", "{} ms".format)), LABELLED).read_counts
    assert note.startswith("cells of 'duration' read as categories")


def test_a_short_row_is_kept_and_counted(write_file):
    table = read_table(write_file(CLEAN + "80,tcp"), LABELLED)
    assert table.features.row(-1) == (80, "tcp", None, None)
    assert (
        table.read_counts["short rows, whose last cells were read as missing"]
        == table.read_counts["rows without a label"]
        == 1
    )


def test_quotes_within_cells_do_not_merge_rows(write_file):
    table = read_table(write_file('size,part\n1,5" pipe\n2,valve\n3,6" pipe\n'))
    assert table.features["part"].to_list() == ['5" pipe', "valve", '6" pipe']


def test_columns_of_one_name_are_both_kept(write_file):
    assert read_table(write_file("rate,Rate,,rate\n1,2,3,4\n")).features.columns == [
        "rate",
        "Rate_2",
        "unnamed_3",
        "rate_3",
    ]


def test_names_that_polars_would_interpret_as_selectors(write_file):
    assert read_table(write_file("*,^a$,b\n1,2,3\n")).features.row(0) == (1, 2, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        ("".join(LINES), "line 1: expected column names"),
        (CLEAN + "80,tcp,1,5,100,normal\n", "line 62: 6 cells, but the header names 5"),
        (CLEAN + '80,"tcp,1,100,normal\n' + LINES[0], "line 62: a quote is not closed"),
        (CLEAN + '"', "line 62: a quote is not closed"),
        ("size\tlabel\n1,234\ta\n", "line 2: the comma in '1,234' may be a decimal mark"),
        (gzip.compress(CLEAN.encode())[:-30], "truncated"),
        (zstd.compress(CLEAN.encode())[:-30], "truncated"),
        (build_zip(a=CLEAN, b=CLEAN), "archive of 2 files"),
        (build_zip(**{"[Content_Types].xml": ""}), "Save the sheet as CSV"),
        (bytes(range(256)), "is not a capture"),
        ('[{"a": 1}]', "one JSON array"),
        ('{"a": 1}\n', "neither a Zeek conn.log nor"),
        (b"PAR1 and no more", "not a complete Parquet file"),
        ("a," * MAX_COLUMNS + "a\n", "over 10,000 columns"),
        ("a,b\n1," + "x" * 2 * MAX_LINE_BYTES, "line of over 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_refusal_names_the_cause(write_file, small_blocks, content, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read_table(write_file(content))


@given(
    st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;"\n ', max_size=8)), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_a_polars_csv_round_trips(tmp_path_factory, rows, separator):
    frame = pl.DataFrame([(number, f"x{text}x") for number, text in rows], ["size", "service"], orient="row")
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame.write_csv(path, separator=separator)
    assert_frame_equal(read_table(path).features, frame, check_exact=True)
