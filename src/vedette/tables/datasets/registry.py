"""The `DatasetSpec` of each supported public data set."""

import re
from collections import Counter
from pathlib import Path

import polars as pl

from vedette.support.errors import UserError
from vedette.tables.cells import find_column
from vedette.tables.column_roles import ADDRESS, ID, ROW_NUMBER, TIMESTAMP
from vedette.tables.datasets import columns
from vedette.tables.datasets.spec import PACKET_CONTENT, DatasetSpec

_KDD_FAMILIES = {
    "normal": "normal",
    "anomaly": "anomaly",
    "DoS": "dos back land neptune pod smurf teardrop apache2 mailbomb processtable udpstorm",
    "Probe": "probe ipsweep nmap portsweep satan mscan saint",
    "U2R": "u2r buffer_overflow loadmodule perl rootkit httptunnel ps sqlattack xterm",
}
_AWID_CLASSES = {
    "flooding": "amok authentication_request beacon cts deauthentication disassociation power_saving probe_request "
    "probe_response rts",
    "impersonation": "cafe_latte evil_twin hirte",
    "injection": "arp chop_chop fragmentation",
}


def _group_attacks(column: str, groups: dict[str, str], default_group: str | None = None) -> pl.Expr:
    """Map the attack names in `column` to their group; `groups` lists each group's names, separated by spaces.

    An unlisted attack gets `default_group`, or keeps its name if that is None.
    """
    group_by_attack = {attack: group for group, attacks in groups.items() for attack in attacks.split()}
    attack = pl.col(column).cast(pl.String).str.strip_chars(" .").str.to_lowercase()
    default = attack if default_group is None else pl.when(~attack.is_in(["", "?", "-"])).then(pl.lit(default_group))
    return attack.replace_strict(group_by_attack, default=default, return_dtype=pl.String)


def _prepare_nsl_kdd(frame: pl.DataFrame, path: Path, counts: Counter[str]) -> pl.DataFrame:
    """Add the attack `family`. Every attack that `_KDD_FAMILIES` does not list is R2L."""
    label_names = (find_column(frame.columns, name) for name in ("attack", "label", "labels", "class"))
    column = next((name for name in label_names if name and frame[name].dtype == pl.String), None)
    return frame.with_columns(family=_group_attacks(column, _KDD_FAMILIES, "R2L")) if column else frame


def _prepare_awid(frame: pl.DataFrame, path: Path, counts: Counter[str]) -> pl.DataFrame:
    """Copy `class` to `attack`, and replace the ATK files' attack names in `class` with their groups."""
    if "class" not in frame.columns:
        return frame
    return frame.with_columns(_group_attacks("class", _AWID_CLASSES).alias("class"), attack=pl.col("class"))


def _prepare_edge_iiotset(frame: pl.DataFrame, path: Path, counts: Counter[str]) -> pl.DataFrame:
    """Count the rows with shifted cells, and unify the two names of the fingerprinting class."""
    if "frame.time" in frame.columns:
        has_time = frame["frame.time"].cast(pl.String).str.contains(":", literal=True)
        counts["rows whose cells the publisher shifted, read as they stand"] += int((~has_time).sum())
    if frame.schema.get("Attack_type") != pl.String:
        return frame
    return frame.with_columns(pl.col("Attack_type").replace("OS_Fingerprinting", "Fingerprinting"))


def _prepare_n_baiot(frame: pl.DataFrame, path: Path, counts: Counter[str]) -> pl.DataFrame:
    """Add `label`, `attack` and `device` from `path`: `DEVICE/mirai_attacks/udp.csv` or `1.mirai.udp.csv`."""
    stem = re.sub(r"(\.(csv|gz|zst|zip|parquet))+$", "", path.name.lower())
    directory = path.absolute().parent
    botnet = re.search("gafgyt|mirai", stem) or re.fullmatch(
        "(gafgyt|mirai)(?=_attacks$)_attacks", directory.name.lower()
    )
    traffic_match = re.search(
        r"(?<![a-z])(combo|junk|scan|tcp|udpplain|udp|ack|syn|abnormal|normal|benign)(?![a-z])", stem
    )
    if traffic_match is None or find_column(frame.columns, "label"):
        return frame
    label = {"normal": "benign", "abnormal": "attack"}.get(traffic_match[0], traffic_match[0])
    family = botnet[0].removesuffix("_attacks") if botnet else None
    prefix = re.sub("gafgyt|mirai|^test", "", stem[: traffic_match.start()]).strip("._- ")
    return frame.with_columns(
        label=pl.lit(f"{family}_{label}" if family and label != "benign" else label),
        attack=pl.lit("benign" if label == "benign" else "attack"),
        device=pl.lit(prefix or (directory.parent if directory.name.lower().endswith("_attacks") else directory).name),
    )


def _prepare_iot_23(frame: pl.DataFrame, path: Path, counts: Counter[str]) -> pl.DataFrame:
    """Fill a missing `detailed-label` from `label`, and add the `scenario` that `path` names."""
    if "detailedlabel" in frame.columns:
        frame = frame.rename({"detailedlabel": "detailed-label"})
    if {"label", "detailed-label"} <= set(frame.columns):
        detail = pl.col("detailed-label").cast(pl.String)
        frame = frame.with_columns(detail.replace("-", None).fill_null(pl.col("label")))
    scenarios = re.findall(r"CTU-[A-Za-z-]+-\d+-\d+", str(path.absolute()))
    return frame.with_columns(scenario=pl.lit(scenarios[-1] if scenarios else path.name))


_SPECS = (
    DatasetSpec(
        "edge-iiotset",
        "Edge-IIoTset",
        "Ferrag et al., https://www.kaggle.com/datasets/mohamedamineferrag/edgeiiotset-cyber-security-dataset-of-iot-iiot",
        row_count=157_800,
        class_count=15,
        file_patterns=(
            r"ml-edgeiiot-dataset\.csv",
            r"dnn-edgeiiot-dataset\.csv",
            r"edge-?iiotset/sample\.csv",
            r"[^/]*_attack\.csv|normal traffic/[^/]+/[^/]+\.csv",
        ),
        required_columns=("tcp.dstport", "mqtt.len"),
        label_columns=("Attack_type", "Attack_label"),
        categorical_columns=(
            *("http.request.method", "http.referer", "http.request.version", "dns.qry.name.len"),
            *("mqtt.conack.flags", "mqtt.protoname", "mqtt.topic"),
        ),
        leaking_columns={
            **dict.fromkeys(("arp.dst.proto_ipv4", "arp.src.proto_ipv4"), ADDRESS),
            **dict.fromkeys(("tcp.payload", "tcp.options", "mqtt.msg", "http.file_data"), PACKET_CONTENT),
            **dict.fromkeys(("http.request.full_uri", "http.request.uri.query"), PACKET_CONTENT),
        },
        presence_columns=(
            *("icmp.checksum", "icmp.seq_le", "icmp.transmit_timestamp", "tcp.checksum", "tcp.ack_raw"),
            *("udp.stream", "mbtcp.trans_id"),
        ),
        prepare=_prepare_edge_iiotset,
    ),
    DatasetSpec(
        "n-baiot",
        "N-BaIoT",
        "Meidan et al., https://archive.ics.uci.edu/dataset/442",
        row_count=7_062_606,
        class_count=11,
        file_patterns=(
            r"(?<!/raw/)benign_traffic\.csv|(gafgyt|mirai)_attacks/\w+\.csv",
            r"\d+\.(benign|(gafgyt|mirai)\.\w+)\.csv",
            r"client-\d+/(test_|ab)?normal\.csv",
            r"n-?baiot/raw/\w+\.csv",
        ),
        required_columns=("MI_dir_L5_weight",),
        label_columns=("label", "attack"),
        headerless_columns=(columns.N_BAIOT,),
        leaking_columns={
            name: "a jitter statistic, which holds Unix times" for name in columns.N_BAIOT if "_jit_" in name
        },
        metadata_columns={"device": "the device that was recorded"},
        prepare=_prepare_n_baiot,
    ),
    DatasetSpec(
        "iotid20",
        "IoTID20",
        "Ullah and Mahmoud, https://sites.google.com/view/iot-network-intrusion-dataset",
        row_count=625_783,
        class_count=5,
        file_patterns=(r"iot[ _]network[ _]intrusion[ _]dataset\.csv|iotid20\.csv", r"iotid20/sample\.csv"),
        required_columns=("Flow_Duration",),
        label_columns=("Cat", "Label", "Sub_Cat"),
    ),
    DatasetSpec(
        "iot-23",
        "IoT-23",
        "Garcia, Parmisano and Erquiaga, https://www.stratosphereips.org/datasets-iot23",
        row_count=325_000_000,
        class_count=None,
        file_patterns=(r"conn\.log\.labeled", r"ctu-[^/]*-labeled\.csv", r"ctu-[^/]*conn\.log\.labeled"),
        required_columns=("conn_state", "orig_pkts"),
        label_columns=("detailed-label", "label"),
        categorical_columns=("proto", "service", "conn_state", "history"),
        leaking_columns={"tunnel_parents": ID},
        metadata_columns={"scenario": "the scenario that was recorded"},
        prepare=_prepare_iot_23,
    ),
    DatasetSpec(
        "awid",
        "AWID",
        "Kolias et al., on request at https://icsdweb.aegean.gr/awid",
        row_count=2_371_218,
        class_count=4,
        file_patterns=(r"awid-cls-r-t(rn|st)(/1|\.csv)", r"awid-atk-r-t(rn|st)(/1|\.csv)", r"awid/sample\.csv"),
        required_columns=("wlan.fc.type_subtype",),
        label_columns=("class", "attack"),
        test_file_pattern=r"awid-(cls|atk)-r-tst(/1|\.csv)",
        headerless_columns=(columns.AWID,),
        leaking_columns={
            **dict.fromkeys(("radiotap.mactime", "wlan_mgt.fixed.timestamp"), TIMESTAMP),
            **dict.fromkeys(("wlan_mgt.fixed.current_ap", "wlan_mgt.ssid"), ADDRESS),
            **dict.fromkeys(
                ("wlan.seq", "wlan_mgt.fixed.sequence", "wlan.tkip.extiv", "wlan.ccmp.extiv"), "a frame counter"
            ),
            **dict.fromkeys(("wlan.wep.iv", "wlan.wep.icv"), PACKET_CONTENT),
        },
        prepare=_prepare_awid,
    ),
    DatasetSpec(
        "wustl-iiot-2021",
        "WUSTL-IIoT-2021",
        "Zolanvari et al., https://www.cse.wustl.edu/~jain/iiot2/index.html",
        row_count=1_194_464,
        class_count=5,
        file_patterns=(r"wustl_iiot_2021\.csv", r"wustl-iiot-2021/sample\.csv"),
        required_columns=("SrcPkts", "SAppBytes"),
        label_columns=("Traffic", "Target"),
        leaking_columns={"IdleTime": TIMESTAMP},
    ),
    DatasetSpec(
        "nsl-kdd",
        "NSL-KDD",
        "Tavallaee et al., https://www.unb.ca/cic/datasets/nsl.html",
        row_count=148_517,
        class_count=5,
        file_patterns=(r"kdd(train|test)\+\.txt", r"kdd(train|test)\+\.csv"),
        required_columns=("protocol_type", "dst_host_srv_count"),
        label_columns=("family", "attack", "label", "labels", "class"),
        test_file_pattern=r"kddtest(\+|-21)\.(txt|csv)",
        headerless_columns=((*columns.NSL_KDD, "attack", "difficulty"), (*columns.NSL_KDD, "attack"), columns.NSL_KDD),
        metadata_columns=dict.fromkeys(("difficulty", "difficulty_level", "level"), "a score derived from the label"),
        prepare=_prepare_nsl_kdd,
    ),
    DatasetSpec(
        "bot-iot",
        "BoT-IoT",
        "Koroniotis et al., https://research.unsw.edu.au/projects/bot-iot-dataset",
        row_count=3_668_522,
        class_count=5,
        file_patterns=(
            r"unsw_2018_iot_botnet_final_10_best\.csv",
            r"unsw_2018_iot_botnet_final_10_best_t\w+\.csv",
            r"unsw_2018_iot_botnet_full5pc_\d+\.csv",
            r"unsw_2018_iot_botnet_dataset_\d+\.csv",
            r"bot-?iot/(sample|raw)/\w+\.csv",
        ),
        required_columns=("srate", "drate"),
        label_columns=("category", "subcategory", "attack"),
        test_file_pattern=r"unsw_2018_iot_botnet_final_10_best_testing\.csv",
        headerless_columns=(columns.BOT_IOT,),
        metadata_columns=dict.fromkeys(("dir", "srcid", "record"), "a field that only the raw Argus exports have"),
        leaking_columns={"seq": ROW_NUMBER, **dict.fromkeys(("soui", "doui", "sco", "dco"), ADDRESS)},
    ),
    DatasetSpec(
        "rt-iot2022",
        "RT-IoT2022",
        "Sharmila and Nagapadma, https://archive.ics.uci.edu/dataset/942",
        row_count=123_117,
        class_count=12,
        file_patterns=(r"rt_iot2022(\.csv)?",),
        required_columns=("fwd_pkts_tot",),
        label_columns=("Attack_type",),
        benign=("Thing_Speak", "MQTT_Publish", "Wipro_bulb", "Amazon-Alexa"),
        leaking_columns={"no": ROW_NUMBER, "id": ROW_NUMBER},
    ),
    DatasetSpec(
        "wustl-ehms",
        "WUSTL-EHMS-2020",
        "Hady et al., https://www.cse.wustl.edu/~jain/ehms/index.html",
        row_count=16_318,
        class_count=3,
        file_patterns=(r"wustl-ehms-2020_with_attacks_categories\.csv", r"wustl-ehms-2020\.csv"),
        required_columns=("SrcLoad", "SpO2"),
        label_columns=("Attack Category", "Label"),
        leaking_columns={"Packet_num": ROW_NUMBER},
    ),
)
DATASETS = {spec.name: spec for spec in _SPECS}


def get_dataset(name: str) -> DatasetSpec:
    """Return the data set with `name` as its name or title, ignoring case and punctuation."""
    key = re.sub(r"[\W_]", "", name.lower())
    for spec in _SPECS:
        if key in (re.sub(r"\W", "", alias.lower()) for alias in (spec.name, spec.title)):
            return spec
    raise UserError(f"There is no data set '{name}'. Give --dataset one of: {', '.join(DATASETS)}.")
