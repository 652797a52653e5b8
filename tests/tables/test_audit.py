import numpy as np
import polars as pl

import vedette
from tests.tables.samples import make_flow_table

FRAME = make_flow_table(400)
IS_ATTACK = (FRAME["label"] != "normal").to_numpy()


def get_columns_by_kind(result):
    return {finding.kind: finding.columns for finding in result.findings}


def test_a_clean_table_has_no_findings(cli, write_file):
    assert "Found no duplicates" in cli("audit", write_file(FRAME.write_csv()), "--label", "label").out


def test_duplicates_conflicts_and_imbalance():
    copies, relabelled = FRAME[[1] * 2000], FRAME[:3].with_columns(label=pl.lit("rare"))
    result = vedette.audit(pl.concat([FRAME, copies, relabelled]).with_row_index("id"), label="label")
    assert (result.rows, result.duplicates, result.conflicts) == (2403, 2000, 2006)
    assert result.classes["déni"] == {"rows": 2100, "distinct_rows": 100}
    assert get_columns_by_kind(result) == {"duplicates": [], "conflict": [], "imbalance": [], "identifier": ["id"]}


def test_label_leakage_is_reported(cli, write_file):
    leaky = FRAME.with_columns(
        ttl=IS_ATTACK * 60 + np.random.default_rng(0).uniform(0, 50, 400),
        flags=np.where(IS_ATTACK, "0.0", "0"),
        window=np.resize(["0", "0.0", "0"], 400),
        jitter=np.where(np.arange(400) % 5, 0.1, 1.5e9 + np.arange(400)),
        Attack_label=IS_ATTACK * 1,
    )
    findings = cli("audit", write_file(leaky.write_csv()), "--label", "label", "--json").json["findings"]
    assert {finding["kind"]: finding["columns"] for finding in findings} == {
        "giveaway": ["ttl"],
        "spelling": ["flags"],
        "second label": ["Attack_label"],
        "constant": ["flags", "window"],
        "clock": ["jitter"],
    }


def test_an_unlabelled_table():
    result = vedette.audit(FRAME.drop("label")[[0, 0, 1]])
    assert (result.label, result.classes, result.duplicates) == (None, {}, 1)


def test_terminal_escapes_in_cells_are_not_printed(cli, write_file):
    assert "\x1b" not in cli("audit", write_file(FRAME.write_csv().replace("scan", "\x1b[2Jscan"))).out


def test_the_known_leaks_of_real_tables(data):
    tables = data / "tables"
    assert get_columns_by_kind(vedette.audit(tables, dataset="wustl-ehms"))["giveaway"] == ["SrcMac"]
    assert "spelling" in get_columns_by_kind(vedette.audit(tables / "edge-iiotset" / "raw", dataset="edge-iiotset"))


def test_the_benign_classes_are_named(cli, write_file):
    path = write_file(FRAME.write_csv().replace("normal", "bulb"))
    assert "name them with --benign" in cli("audit", path).out
    assert vedette.audit(path, benign="bulb").benign == ["bulb"]
