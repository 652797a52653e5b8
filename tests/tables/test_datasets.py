"""The public data sets: the real samples, and synthetic files laid out as the full downloads are."""

import gzip

import pytest

from vedette import UserError
from vedette.tables.datasets import columns
from vedette.tables.datasets.registry import DATASETS, get_dataset
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_for_model, read_table

SAMPLES = {  # Rows, features, classes, benign rows.
    "edge-iiotset": (49_999, 37, 15, 36_024),
    "n-baiot": (54_687, 100, 2, 22_196),
    "iotid20": (6_252, 26, 2, 361),
    "iot-23": (46_662, 15, 7, 17_156),
    "awid": (4_190, 137, 2, 3_854),
    "wustl-iiot-2021": (999, 39, 3, 924),
    "nsl-kdd": (148_517, 41, 5, 77_054),
    "bot-iot": (36_032, 19, 5, 9_514),
    "rt-iot2022": (123_117, 82, 12, 12_507),
    "wustl-ehms": (16_318, 37, 3, 14_272),
}


def count_classes(table):
    return dict(table.labels.value_counts().rows())


@pytest.mark.parametrize("name", DATASETS)
def test_each_sample_has_the_expected_shape_and_classes(data, name):
    table = read_table(data / "tables", ReadOptions(dataset=name), subset="all")
    benign_count = table.labels.is_in(list(table.benign)).sum()
    assert (*table.features.shape, table.labels.n_unique(), benign_count) == SAMPLES[name]
    assert not table.labels.has_nulls()
    assert table.metadata["source_file"].n_unique() == len(get_dataset(name).find_files(data / "tables"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("edge-iiotset", {"MITM": 1229, "Fingerprinting": 1001}),
        ("n-baiot", {"benign": 299, "scan": 299, "udp": 598}),
        ("iot-23", {"Benign": 1923, "C&C": 6706, "DDoS": 14394, "PartOfAHorizontalPortScan": 122}),
        ("bot-iot", {"Normal": 24, "Theft": 118}),
    ],
)
def test_files_in_the_authors_layout(data, name, expected):
    assert count_classes(read_table(data / "tables" / name / "raw", ReadOptions(dataset=name))) == expected


def test_iot_23_reads_identically_as_a_log_and_as_csv(data):
    paths = sorted((data / "tables" / "iot-23").glob("*/*-34-1*"))
    log, table = (read_table(path, ReadOptions(dataset="iot-23")) for path in paths)
    assert log.features.equals(table.features)
    assert log.metadata["scenario"][0] == "CTU-IoT-Malware-Capture-34-1"


def test_edge_iiotset_is_cleaned_unless_read_as_published(data):
    directory, read_options = data / "tables" / "edge-iiotset" / "raw", ReadOptions(dataset="edge-iiotset")
    audited, published = read_table(directory, read_options), read_table(directory, read_options, published=True)
    assert set(audited.features["icmp.checksum"]) == {0, 1}
    assert "0.0" not in audited.features["http.request.version"]
    assert set(published.features["http.request.version"]) >= {"0", "0.0"}
    assert (published.features.width, list(published.excluded_columns)) == (61, ["Attack_label"])
    assert read_for_model(directory, read_options, {"icmp.checksum": False}).features.equals(
        audited.features.select("icmp.checksum")
    )


@pytest.mark.parametrize(
    ("directory", "label", "expected_exclusions"),
    [
        ("wustl-iiot-2021", "Traffic", "StartTime LastTime SrcAddr DstAddr Sport IdleTime sIpId dIpId Target"),
        ("wustl-ehms-2020", "Label", "SrcAddr DstAddr Sport SrcMac DstMac Packet_num Attack_Category"),
        ("bot-iot/sample", "category", "pkSeqID stime saddr sport daddr ltime seq smac dmac attack subcategory"),
        ("iotid20/sample.csv.gz", "Label", "Flow_ID Src_IP Src_Port Dst_IP Timestamp"),
    ],
)
def test_the_general_rules_without_a_dataset_spec(data, directory, label, expected_exclusions):
    table = read_table(data / "tables" / directory, ReadOptions(label=label))
    assert [name.replace(" ", "_") for name in table.excluded_columns] == expected_exclusions.split()


def test_the_built_in_column_names(data):
    tables = data / "tables"
    assert ",".join(columns.N_BAIOT) == (tables / "n-baiot" / "header.csv").read_text().strip()
    assert list(columns.AWID) == (tables / "awid" / "columns.txt").read_text().split()


@pytest.mark.parametrize(
    ("name", "header", "label"),
    [("bot-iot", "header_10best", "category"), ("bot-iot", "header_5pc", "category"), ("iotid20", "header", "Cat")],
)
def test_layouts_of_which_there_is_only_the_header(data, write_file, name, header, label):
    names = (data / "tables" / name / f"{header}.csv").read_text().strip().split(",")
    table = read_table(write_file(";".join(names) + "\n" + ";".join(["1"] * len(names))), ReadOptions(dataset=name))
    assert table.read_options.label == label
    assert not {*names[-3:], "seq", "saddr", "Timestamp"} & {*table.features.columns}


def test_bot_iot_without_a_header(data, write_file):
    path = data / "tables" / "bot-iot" / "sample" / "normal.csv.gz"
    directory = write_file(
        gzip.decompress(path.read_bytes()).split(b"\n", 1)[1], "all/UNSW_2018_IoT_Botnet_Dataset_1.csv"
    ).parent
    assert read_table(directory, ReadOptions(dataset="bot-iot")).features.equals(
        read_table(path, ReadOptions(dataset="bot-iot")).features
    )


@pytest.mark.parametrize(
    ("names", "devices"),
    [
        (
            ("Bell/benign_traffic.csv", "Bell/gafgyt_attacks/udp.csv", "Cam/mirai_attacks/udpplain.csv"),
            ["Bell", "Bell", "Cam"],
        ),
        (("1.benign.csv", "1.gafgyt.udp.csv", "2.mirai.udpplain.csv"), ["1", "1", "2"]),
    ],
)
def test_n_baiot_has_its_classes_and_devices_in_paths(write_file, tmp_path, names, devices):
    for name in (*names, "demonstrate_structure.csv"):
        write_file(",".join(columns.N_BAIOT) + "\n" + ",".join(["1.5"] * 115), name)
    table = read_table(tmp_path, ReadOptions(dataset="n-baiot"))
    assert table.labels.to_list() == ["benign", "gafgyt_udp", "mirai_udpplain"]
    assert table.metadata["device"].to_list() == devices


def test_awid_finds_its_files_named_1(write_file, tmp_path):
    for part, label in (("Trn", "normal"), ("Tst", "cafe_latte")):
        write_file(",".join(["0", "?", *["0x01"] * 152, label]), f"AWID-CLS-R-{part}/1")
    assert read_table(tmp_path, ReadOptions(dataset="AWID"), subset="all").labels.to_list() == [
        "normal",
        "impersonation",
    ]


def test_missing_files_a_wrong_layout_and_an_unknown_name_are_refused(write_file, tmp_path):
    with pytest.raises(UserError, match=r"no files of NSL-KDD. Get them from .*https://"):
        read_table(tmp_path, ReadOptions(dataset="nsl_kdd"))
    with pytest.raises(UserError, match="not laid out as NSL-KDD"):
        read_table(write_file("a,b\n1,2\n"), ReadOptions(dataset="nsl-kdd"))
    with pytest.raises(UserError, match="one of: edge-iiotset"):
        get_dataset("kdd")
