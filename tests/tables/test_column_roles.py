"""Identifiers and second labels are excluded, and real features are kept."""

import numpy as np
import polars as pl
import pytest

from tests.tables.samples import make_flow_table
from vedette import UserError
from vedette.tables import column_roles
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table

ROW_COUNT = 400
BASE_FRAME, ROW_INDICES, RNG = make_flow_table(ROW_COUNT), np.arange(ROW_COUNT), np.random.default_rng(1)
SMALL_INTEGERS, IS_ATTACK = RNG.integers(9, size=ROW_COUNT), (BASE_FRAME["label"] != "normal").to_numpy()
CLASS_CODES = BASE_FRAME["label"].rank("dense").to_numpy()


def get_exclusion_reason(name, values, row_count=ROW_COUNT, **options):
    frame = BASE_FRAME.with_columns(pl.Series(name, values)).head(row_count)
    table = read_table(frame, ReadOptions(label="label", **options))
    assert (name in table.features) != (name in table.excluded_columns)
    assert (name in table.metadata) == (name in table.excluded_columns)
    return table.excluded_columns.get(name)


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (
            column_roles.ADDRESS,
            "src_ip,Destination IP,id.orig_h,saddr,SrcMac,IPV4_DST_ADDR,ip.src_host,ip.src,eth.dst,wlan.sa",
        ),
        (column_roles.SOURCE_PORT, "sport,Source Port,id.orig_p,tcp.srcport,L4_SRC_PORT"),
        (column_roles.TIMESTAMP, "ts,Timestamp,stime,LastTime,frame.time,first_seen,FLOW_START_MILLISECONDS,date"),
        (column_roles.ROW_NUMBER, "Unnamed: 0,index,pkSeqID,row_id,frame.number"),
        (column_roles.ID, "uid,Flow ID,session_id,sIpId"),
        (
            column_roles.SECOND_LABEL,
            "Attack_label,attack,attack_cat,detailed-label,is_malicious,Label2,Attack Category",
        ),
    ],
)
def test_a_name_decides_even_in_three_rows(expected, names):
    assert {
        name: get_exclusion_reason(name, SMALL_INTEGERS, row_count=3) for name in names.split(",")
    } == dict.fromkeys(names.split(","), expected)


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        (column_roles.ADDRESS, [f"10.0.0.{n}" for n in SMALL_INTEGERS]),
        (column_roles.ADDRESS, [f"fe80::{n}" for n in SMALL_INTEGERS]),
        (column_roles.ADDRESS, [f"00:11:22:33:44:0{n}" for n in SMALL_INTEGERS]),
        (column_roles.TIMESTAMP, [f"2024-02-01 10:00:0{n}" for n in SMALL_INTEGERS]),
        (column_roles.TIMESTAMP, [f"8/19/2019 12:2{n}" for n in SMALL_INTEGERS]),
        (column_roles.TIMESTAMP, ROW_INDICES.astype("datetime64[ms]")),
        (column_roles.TIMESTAMP, 1.7e9 + RNG.uniform(0, 9e4, ROW_COUNT)),
        (column_roles.TIMESTAMP, 1.7e12 + RNG.integers(9e7, size=ROW_COUNT)),
        (column_roles.ROW_NUMBER, ROW_INDICES + 5000),
        (column_roles.ROW_NUMBER, ROW_INDICES % 100),
        (column_roles.ROW_NUMBER, RNG.permutation(ROW_COUNT)),
        (column_roles.ID, [f"C{n * 7919:x}" for n in ROW_INDICES]),
        (column_roles.SECOND_LABEL, IS_ATTACK),
        (column_roles.SECOND_LABEL, ~IS_ATTACK * 1),
        (column_roles.SECOND_LABEL, CLASS_CODES),
        (column_roles.SECOND_LABEL, BASE_FRAME["label"].str.to_uppercase()),
        (column_roles.SECOND_LABEL, np.where(IS_ATTACK, "bad", "Benign")),
        (column_roles.SECOND_LABEL, np.where(IS_ATTACK, [f"tool{n}" for n in SMALL_INTEGERS], "Normal")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_decides_under_any_name(expected, values):
    assert get_exclusion_reason("spalte", values) == expected


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("column_1", RNG.random(ROW_COUNT), None),
        ("column_1", SMALL_INTEGERS, None),
        ("column_1", RNG.integers(10**6, size=ROW_COUNT), None),
        ("column_1", np.array(["tcp", "udp"])[SMALL_INTEGERS % 2], None),
        ("column_1", ROW_INDICES, column_roles.ROW_NUMBER),
        ("Column1", RNG.permutation(ROW_COUNT), column_roles.ROW_NUMBER),
        ("Column1", np.cumsum(SMALL_INTEGERS + 1), column_roles.ROW_NUMBER),
        ("Unnamed: 0", RNG.random(ROW_COUNT), None),
        ("index", RNG.random(ROW_COUNT), None),
        ("heat_index", RNG.random(ROW_COUNT), None),
    ],
)
def test_values_decide_under_an_ambiguous_name(name, values, expected):
    assert get_exclusion_reason(name, values) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *(
            (name, SMALL_INTEGERS)
            for name in ("Dport", "id.resp_p", "dst_host_count", "IdleTime", "RunTime", "time", "ID")
        ),
        *(
            (name, SMALL_INTEGERS)
            for name in ("unit_id", "type", "target", "ipv6.flow_label", "dst_host_same_src_port_rate")
        ),
        *((name, SMALL_INTEGERS) for name in ("src_ip_bytes", "sTtl", "udp.time_delta", "attack_surface", "SIntPkt")),
        ("Destination Port", ROW_INDICES),
        ("packets", ROW_INDICES),
        ("energy", np.cumsum(SMALL_INTEGERS)),
        ("total_bytes", 1.5e9 + RNG.integers(1e6, size=ROW_COUNT)),
        ("nonce", RNG.integers(2**32, size=ROW_COUNT)),
        ("syn_flag", IS_ATTACK * 1),
        ("service", np.where(IS_ATTACK, "telnet", "mqtt")),
        ("topic", np.where(IS_ATTACK, "a/b", "c/d")),
        ("temperature", CLASS_CODES * 40.5),
        ("empty", [None] * ROW_COUNT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_real_features_are_kept(name, values):
    assert get_exclusion_reason(name, values) is None


def test_a_label_like_name_needs_only_a_one_way_dependency():
    assert (
        get_exclusion_reason("category", np.where(IS_ATTACK, [f"kind{n}" for n in SMALL_INTEGERS], "-"))
        == column_roles.SECOND_LABEL
    )


def test_second_labels_beside_a_label_of_one_class():
    frame = make_flow_table().with_columns(
        label=1, category=pl.lit("DDoS"), subcategory=pl.lit("UDP"), type=pl.lit("camera")
    )
    assert list(read_table(frame).excluded_columns) == ["category", "subcategory"]


def test_content_is_ignored_with_few_rows():
    assert (
        get_exclusion_reason("spalte", ROW_INDICES, row_count=8)
        is get_exclusion_reason("spalte", IS_ATTACK, row_count=8)
        is None
    )


def test_keep_and_drop_override():
    assert get_exclusion_reason("Source Port", SMALL_INTEGERS, keep="source_port") is None
    assert get_exclusion_reason("ttl", SMALL_INTEGERS, drop="TTL") == "named by --drop"


@pytest.mark.parametrize("name", ["label", "Class", "attack_type", "Traffic", "befund"])
def test_an_obvious_label_is_never_a_feature(name, caplog):
    caplog.set_level("INFO", "vedette")
    table = read_table(BASE_FRAME.rename({"label": name}))
    assert table.read_options.label == name
    assert name not in table.features
    assert f"Taking the column '{name}' as the label" in caplog.text


def test_two_label_candidates_require_the_label_option():
    frame = BASE_FRAME.rename({"label": "Attack_type"}).with_columns(Attack_label=IS_ATTACK * 1)
    with pytest.raises(UserError, match="look like labels: Attack_type, Attack_label"):
        read_table(frame)
    assert read_table(frame, ReadOptions(drop="Attack_type,Attack_label")).labels is None


def test_a_table_of_only_identifiers_is_refused():
    with pytest.raises(UserError, match=r"no column to learn from: .*'src_ip' is an address"):
        read_table(pl.DataFrame({"src_ip": ["10.0.0.1"], "label": ["dos"]}))
