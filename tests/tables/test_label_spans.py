"""Label files, and captures and flow records as training input."""

import re
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import vedette
from tests.tables.samples import make_flow_table
from vedette import UserError
from vedette.meter.features import FEATURE_NAMES, FEATURE_VERSION
from vedette.synthetic.packets import Host, build_udp, write_pcap
from vedette.tables.label_spans import read_spans
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

HEADER, START = "start,end,address,label\n", 1_706_794_200  # 2024-02-01 13:30 UTC.
HOSTS = [Host("10.0.0.1"), Host("10.0.0.2"), Host("10.0.1.3"), Host("fd00::4")]


@pytest.fixture
def capture(tmp_path):
    """One packet from each host, 100 s apart."""
    servers = [*[Host("10.9.9.9")] * 3, Host("fd00::9")]
    packets = [(START + 100 * n, build_udp(host, servers[n], 40000, 123, b"x")) for n, host in enumerate(HOSTS)]
    return write_pcap(tmp_path / "a.pcap", packets)


@pytest.mark.parametrize(
    "time",
    [
        *("1706794200", "1706794200.0", "1706794200000", "1706794200000000000", "1.7067942E+09", '"1,706,794,200"'),
        *("2024-02-01T13:30:00Z", "2024-02-01 13:30", "2024-02-01T14:30:00+01:00", "2024-02-01 08:30:00 -0500"),
        *("2024-02-01 13:30:00 UTC", "2024/2/1 13:30:00", "01.02.2024 13:30", "1 Feb 2024 13:30:00"),
        '"Feb  1, 2024 13:30:00.000000000 UTC"',
    ],
)
def test_timestamp_formats(write_file, time):
    [span] = read_spans(write_file(f"{HEADER}{time},{time},10.0.0.1,scan\n"), Counter())
    assert span.start == span.end == START


@pytest.mark.parametrize(
    "text",
    [
        "1706794200.5,1706794260,10.0.0.1,scan",
        "2024-02-01T13:30:00.5Z,2024-02-01T13:31:00Z,10.0.0.1,scan\n",
        "\ufeffAttacks;;;\r\n Start ;END;Address;Label\r\n;;;\r\n1706794200,5;1706794260; 10.0.0.1 ; scan\r\n",
        "Label,Note,IP,Start time,End time\nscan,by nmap,10.0.0.1,1706794200.5,1706794260\n",
    ],
)
def test_label_file_variants(write_file, text):
    expected = read_spans(write_file(HEADER + "1706794200.5,1706794260,10.0.0.1,scan\n", "clean.csv"), Counter())
    assert read_spans(write_file(text), Counter()) == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, 999, "10.0.0.2", "scan")], ["benign", "scan", "benign", "benign"]),
        ([(50, 200, "10.9.9.9", "scan")], ["benign", "scan", "scan", "benign"]),
        ([(0, 999, HOSTS[2].mac.upper().replace(":", "-"), "scan")], ["benign", "benign", "scan", "benign"]),
        ([(0, 999, "10.0.0.0/24", "scan"), (0, 999, "FD00:0::4", "Scan ")], ["Scan", "Scan", "benign", "Scan"]),
        ([(0, 0, "*", "IGNORE"), (0, 999, "*", "dos"), (300, 300, "*", "Normal")], ["dos", "dos", "benign"]),
    ],
)
def test_which_records_a_row_labels(write_file, capture, rows, expected):
    text = HEADER + "".join(f"{START + start},{START + end},{address},{label}\n" for start, end, address, label in rows)
    table = read_table(capture, ReadOptions(labels=write_file(text)))
    assert table.labels.to_list() == expected
    assert (len(table.records), table.benign, table.read_options.labels) == (len(expected), ("benign",), None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            HEADER + "01/02/2024 13:30,01/02/2024 13:40,10.0.0.1,scan",
            "row 1 of the labels: '01/02/2024 13:30' may have",
        ),
        (HEADER + "1.70679E+09,1.70679E+09,10.0.0.1,scan", "rounded by a spreadsheet"),
        (HEADER + "45323.56,45323.57,10.0.0.1,scan", "traffic, which runs from 2024-02-01T13:30:00Z"),
        (HEADER + "9,5,10.0.0.1,scan", "ends (5) before it starts (9)"),
        (HEADER + "5,9,plc1,scan", "'plc1' is not an address"),
        (HEADER + "5,9,10.0.0.1,", "has no label"),
        (HEADER + "0,2000000000,*,ignore", "ignore every record"),
        ("start,end,label\n5,9,scan", "no column 'address'"),
    ],
)
def test_an_invalid_label_file_is_refused_with_the_cause(write_file, capture, text, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read_table(capture, ReadOptions(labels=write_file(text)))


def test_labels_in_another_zone_get_a_warning(write_file, capture, caplog):
    table = read_table(
        capture, ReadOptions(labels=write_file(HEADER + "2024-02-01 14:30,2024-02-01 14:40,10.0.0.1,scan"))
    )
    assert set(table.labels) == {"benign"}
    assert "without a zone are read as UTC" in caplog.text


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
def test_written_flow_records_read_as_their_capture(write_file, capture, tmp_path, name):
    vedette.flows(capture, out=tmp_path / name)
    read_options = ReadOptions(labels=write_file(f"{HEADER}{START},{START},10.0.0.1,scan"))
    table, expected = read_table(tmp_path / name, read_options), read_table(capture, read_options)
    assert_frame_equal(table.features, expected.features, check_exact=True)
    assert (tuple(table.features.columns), table.feature_version) == (FEATURE_NAMES, FEATURE_VERSION)
    assert table.records.identity.tolist() == expected.records.identity.tolist()
    assert table.labels.to_list() == expected.labels.to_list()


def test_incompatible_inputs_and_options_are_refused(write_file, capture):
    labels, records = write_file(HEADER, "labels.csv"), read_table(capture).records.to_frame()
    for inputs, options, cause in [
        (records.with_columns(feature_version=pl.lit(0)), {}, "feature version 0"),
        ([capture, labels], {}, "a label file goes after --labels"),
        (capture, {"label": "class"}, "Use --labels FILE"),
        (capture, {"dataset": "awid"}, "names a layout of tables"),
        (make_flow_table(), {"labels": labels}, "is a table. Use --label"),
    ]:
        with pytest.raises(UserError, match=cause):
            read_table(inputs, ReadOptions(**options))
