"""Reading tables and logs: time beside a bare Polars parse, and memory on the largest public layouts.

Every file is synthetic. The Edge-IIoTset one has that set's 63 columns and 2.2 million rows, with its mixed spellings
and long payloads.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import WORK_DIRECTORY, create_argument_parser, print_result, time_command, time_interleaved
from vedette.tables.datasets.registry import get_dataset
from vedette.tables.datasets.spec import PACKET_CONTENT

READ_SCRIPT = """
import json, sys
from vedette.tables.read import Reading, read_table
print(*read_table(sys.argv[1], Reading(**json.loads(sys.argv[2]))).features.shape, sep=" x ", end="")
"""
PARSE_SCRIPT = (
    "import sys, polars; polars.read_csv(sys.argv[1], separator=sys.argv[2], decimal_comma=sys.argv[2] == ';')"
)
STREAM_SCRIPT = (
    "import sys; from vedette.tables.logs import LogStream; print(sum(map(len, LogStream(sys.argv[1:]))), end='')"
)
CHUNK_ROWS = 100_000

EDGE_COLUMNS = """frame.time ip.src_host ip.dst_host arp.dst.proto_ipv4 arp.opcode arp.hw.size arp.src.proto_ipv4
    icmp.checksum icmp.seq_le icmp.transmit_timestamp icmp.unused http.file_data http.content_length
    http.request.uri.query http.request.method http.referer http.request.full_uri http.request.version http.response
    http.tls_port tcp.ack tcp.ack_raw tcp.checksum tcp.connection.fin tcp.connection.rst tcp.connection.syn
    tcp.connection.synack tcp.dstport tcp.flags tcp.flags.ack tcp.len tcp.options tcp.payload tcp.seq tcp.srcport
    udp.port udp.stream udp.time_delta dns.qry.name dns.qry.name.len dns.qry.qu dns.qry.type dns.retransmission
    dns.retransmit_request dns.retransmit_request_in mqtt.conack.flags mqtt.conflag.cleansess mqtt.conflags
    mqtt.hdrflags mqtt.len mqtt.msg_decoded_as mqtt.msg mqtt.msgtype mqtt.proto_len mqtt.protoname mqtt.topic
    mqtt.topic_len mqtt.ver mbtcp.len mbtcp.trans_id mbtcp.unit_id Attack_label Attack_type"""
rng = np.random.default_rng(0)


def sample_strings(row_count: int, *choices: str) -> pl.Series:
    return pl.Series(choices).gather(rng.integers(len(choices), size=row_count))


def sample_numbered_strings(row_count: int, prefix: str, below: int) -> pl.Series:
    return prefix + pl.Series(rng.integers(below, size=row_count)).cast(pl.String)


def generate_numeric_table(row_count: int, width: int = 40) -> pl.DataFrame:
    values = rng.lognormal(3, 2, (width, row_count))
    columns = {f"f{n}": column.round(4) if n % 2 else column.astype(int) for n, column in enumerate(values)}
    return pl.DataFrame(columns | {"label": sample_strings(row_count, "normal", "dos", "scan")})


def generate_text_table(row_count: int) -> pl.DataFrame:
    return generate_numeric_table(row_count, 10).with_columns(
        sample_numbered_strings(row_count, "topic/", 3**n).alias(f"t{n}") for n in range(1, 11)
    )


def generate_edge_table(row_count: int) -> pl.DataFrame:
    recipe = get_dataset("edge-iiotset")
    columns = {
        name: pl.Series(rng.integers(2**16, size=row_count) * (rng.random(row_count) < 0.2) * 1.0)
        for name in EDGE_COLUMNS.split()
    }
    for name in columns:
        if name in recipe.categorical_columns or recipe.leaking_columns.get(name) == PACKET_CONTENT:
            columns[name] = sample_strings(row_count, "0", "0", "0", "0.0", f"a value of {name}")
        elif name.endswith(("_host", "_ipv4")):
            columns[name] = sample_numbered_strings(row_count, "192.168.0.", 250)
    columns["frame.time"] = sample_numbered_strings(row_count, " 2021 22:14:30.", 10**9)
    columns["tcp.checksum"] = sample_numbered_strings(row_count, "0x0000", 9999)
    columns["tcp.options"] = sample_numbered_strings(row_count, "0101080a", 10**16)
    columns["tcp.payload"] = sample_numbered_strings(row_count, "", 10**9) + sample_strings(
        row_count, "f", "ab" * 20, "cd" * 60, "ef" * 260
    )
    columns["Attack_type"] = sample_strings(row_count, "Normal", "Normal", "DDoS_UDP", "XSS")
    return pl.DataFrame(columns)


def generate_connection_log(row_count: int) -> pl.DataFrame:
    """Return Zeek connection rows of which 99.9% are a port scan, as in IoT-23."""
    is_benign = pl.Series(rng.random(row_count) < 0.001)
    return pl.DataFrame(
        {
            "ts": (1.7e9 + np.sort(rng.uniform(0, 1000, row_count))).round(6),
            "uid": sample_numbered_strings(row_count, "C", 10**17),
            "id.orig_h": sample_numbered_strings(row_count, "10.0.0.", 20),
            "id.orig_p": rng.integers(32768, 61000, row_count),
            "id.resp_h": sample_numbered_strings(row_count, "198.18.", 255)
            + sample_numbered_strings(row_count, ".", 255),
            "id.resp_p": rng.choice([23, 80, 502], row_count),
            "proto": sample_strings(row_count, "tcp"),
            "duration": rng.exponential(1, row_count).round(6),
            "conn_state": sample_strings(row_count, "S0", "REJ", "SF"),
            "history": sample_strings(row_count, "S", "Sr", "ShADadFf"),
            **{
                f"{side}_{what}": rng.integers(999, size=row_count)
                for side in ("orig", "resp")
                for what in ("bytes", "pkts", "ip_bytes")
            },
            "label": is_benign.replace_strict({True: "Benign", False: "Malicious"}),
            "detailed-label": is_benign.replace_strict({True: "-", False: "PortScan"}),
        }
    )


def get_cached_file(name: str, row_count: int, generate: Callable[[int], pl.DataFrame], separator: str = ",") -> Path:
    path = WORK_DIRECTORY / f"tables-{row_count}-{name}"
    if path.exists():
        return path
    with path.with_suffix(".part").open("wb") as file:
        for written_rows in range(0, row_count, CHUNK_ROWS):
            frame = generate(min(CHUNK_ROWS, row_count - written_rows))
            if name.endswith(".json"):
                frame.write_ndjson(file)
                continue
            if name.endswith(".log") and not written_rows:
                types = ["string" if kind == pl.String else "double" for kind in frame.dtypes]
                file.write(
                    "\n".join(
                        ["#separator \\x09", "\t".join(["#fields", *frame.columns]), "\t".join(["#types", *types]), ""]
                    ).encode()
                )
            has_header = not written_rows and name.endswith(".csv")
            frame.write_csv(file, include_header=has_header, separator=separator, decimal_comma=separator == ";")
    return path.with_suffix(".part").rename(path)


def build_read_command(path: Path, **options: object) -> list[object]:
    return [sys.executable, "-c", READ_SCRIPT, path, json.dumps(options)]


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    million = int(1_000_000 * options.scale)
    for job, path, separator in (
        ("Read a CSV of numbers", get_cached_file("numbers.csv", million, generate_numeric_table), ","),
        ("Read a CSV with decimal commas", get_cached_file("commas.csv", million, generate_numeric_table, ";"), ";"),
        ("Read a CSV with text columns", get_cached_file("texts.csv", million, generate_text_table), ","),
        (
            "Read a wide CSV",
            get_cached_file("wide.csv", million // 100, lambda row_count: generate_numeric_table(row_count, 2_000)),
            ",",
        ),
    ):
        commands = [build_read_command(path, label="label"), [sys.executable, "-c", PARSE_SCRIPT, path, separator]]
        vedette_timing, polars_timing = time_interleaved(commands, options.runs)
        print_result(f"{job} ({vedette_timing.output})", vedette_timing, "a bare Polars parse", polars_timing)
    large = get_cached_file("edge.csv", int(2.2 * million), generate_edge_table)
    timing = time_command(build_read_command(large, dataset="edge-iiotset"))
    print_result(f"Prepare Edge-IIoTset's large layout ({timing.output})", timing)
    for row_count in (million, 5 * million):
        timing = time_command(
            build_read_command(
                get_cached_file("conn.log", row_count, generate_connection_log, "\t"),
                dataset="iot-23",
                per_class=10_000,
            )
        )
        print_result(f"Sample 10,000 of each class from a Zeek log of {row_count:,} lines", timing)
    for form, path in (
        ("tab-separated", get_cached_file("conn.log", million, generate_connection_log, "\t")),
        ("JSON", get_cached_file("conn.json", million, generate_connection_log)),
    ):
        [timing] = time_interleaved([[sys.executable, "-c", STREAM_SCRIPT, path]], options.runs)
        print_result(f"Make {int(timing.output):,} flow records from a {form} Zeek log", timing)


if __name__ == "__main__":
    main()
