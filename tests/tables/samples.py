"""Small synthetic tables and logs for the readers' tests and fuzz targets."""

import json

import numpy as np
import polars as pl

ZEEK_TYPES = {
    "ts": "time",
    "uid": "string",
    "id.orig_h": "addr",
    "id.orig_p": "port",
    "id.resp_h": "addr",
    "id.resp_p": "port",
    "proto": "enum",
    "duration": "interval",
    "orig_bytes": "count",
    "resp_bytes": "count",
    "conn_state": "string",
    "history": "string",
    "orig_pkts": "count",
    "orig_ip_bytes": "count",
    "resp_pkts": "count",
    "resp_ip_bytes": "count",
}


def make_flow_table(row_count=60, seed=0):
    """Return a labelled table with no identifier columns."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "dst_port": rng.choice([80, 502, 1883], row_count),
            "proto": rng.choice(["tcp", "udp"], row_count),
            "duration": rng.uniform(0, 30, row_count).round(3),
            "bytes": rng.integers(2_000_000, size=row_count),
            "label": np.resize(["normal", "déni", "normal", "scan"], row_count),
        }
    )


def make_connection(index=0, overrides=()):
    """Return line `index` of a conn.log as a dict, with `overrides` applied."""
    values = (1.7e9 + index, f"C{index}", "10.0.0.1", 40000 + index % 9999, "10.0.0.2", 502, "tcp", 0.5, 12, 29)
    return dict(zip(ZEEK_TYPES, (*values, "SF", "ShADadFf", 5, 220, 4, 197), strict=True)) | dict(overrides)


def format_zeek_header(names):
    types = [ZEEK_TYPES.get(name, "string") for name in names]
    return "#separator \\x09\n#unset_field\t-\n#path\tconn\n#fields\t{}\n#types\t{}\n".format(
        "\t".join(names), "\t".join(types)
    )


def format_zeek_lines(rows, names=ZEEK_TYPES):
    return "".join("\t".join("-" if row[name] is None else str(row[name]) for name in names) + "\n" for row in rows)


def format_zeek_log(rows, names=None):
    names = list(names or rows[0])
    return format_zeek_header(names) + format_zeek_lines(rows, names) + "#close\t2023-11-14-23-00-00\n"


def format_json_log(rows):
    return "".join(json.dumps({key: value for key, value in row.items() if value is not None}) + "\n" for row in rows)


def make_eve_flow(**overrides):
    """Return the flow of `make_connection()` as a Suricata EVE event."""
    sizes = {"pkts_toserver": 5, "pkts_toclient": 4, "bytes_toserver": 290, "bytes_toclient": 253}
    times = {"start": "2023-11-14T23:13:20.000000+0100", "end": "2023-11-14T23:13:20.500000+0100"}
    endpoints = {"src_ip": "10.0.0.1", "src_port": 40000, "dest_ip": "10.0.0.2", "dest_port": 502, "proto": "TCP"}
    tcp = {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}
    return {"timestamp": times["end"], "event_type": "flow", **endpoints, "flow": sizes | times, "tcp": tcp} | overrides
