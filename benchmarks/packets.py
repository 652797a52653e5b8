"""`vedette flows`, as a whole process that writes Parquet, beside Argus on the same capture."""

import json
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import (
    VEDETTE,
    WORK_DIRECTORY,
    Timing,
    create_argument_parser,
    install_peer_program,
    print_result,
    time_command,
    time_interleaved,
)


def build_flows_command(capture: Path, out: Path) -> list[object]:
    return [VEDETTE, "flows", capture, "--out", out, "--json"]


def build_argus_command(capture: Path, out: Path) -> list[object]:
    """Argus with its built-in defaults. It appends to its output, so that is emptied first."""
    return [
        "sh",
        "-c",
        ': > "$2" && exec "$0" -X -r "$1" -w "$2"',
        install_peer_program("argus", "argus-server"),
        capture,
        out,
    ]


def format_rate(timing: Timing) -> str:
    counts = json.loads(timing.output)
    return f"{counts['packets'] / timing.seconds / 1e6:.1f} million packets/s, {counts['flows']:,} records"


def main() -> None:
    options = create_argument_parser(__doc__)
    options.add_argument("--wide", action="store_true", help="time other formats, links and sizes instead")
    arguments = options.parse_args()

    def scale_count(packets: int) -> int:
        return max(int(packets * arguments.scale), 1)

    if arguments.wide:
        against_argus = {"mixed real traffic, pcapng": (workloads.build_mixed_pcapng, 5_000_000)}
        against_argus["synthetic IPv6 MQTT"] = workloads.build_ipv6, 5_000_000
    else:
        against_argus = {
            "mixed real traffic": (workloads.build_mixed, 20_000_000),
            "real Modbus polling": (workloads.build_modbus, 20_000_000),
            "synthetic one-packet flows": (workloads.build_flood, 1_000_000),
        }
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as temporary_directory:
        table = Path(temporary_directory, "flows.parquet")
        for name, (workload, packets) in against_argus.items():
            capture = workload(scale_count(packets))
            vedette_timing, peer_timing = time_interleaved(
                [build_flows_command(capture, table), build_argus_command(capture, Path(temporary_directory, "argus"))],
                arguments.runs,
            )
            print_result(
                f"flows, {scale_count(packets):,} packets of {name}",
                vedette_timing,
                "Argus",
                peer_timing,
                format_rate(vedette_timing),
            )
        if not arguments.wide:
            return
        packet_count = scale_count(5_000_000)
        commands = {
            "mixed real traffic": build_flows_command(workloads.build_mixed(packet_count), table),
            "the same, to CSV": build_flows_command(workloads.build_mixed(packet_count), table.with_suffix(".csv")),
            "the same, gzip": build_flows_command(workloads.build_mixed_gzip(packet_count), table),
            "the same, zstd": build_flows_command(workloads.build_mixed_zstd(packet_count), table),
            "the same, through a pipe": [
                "sh",
                "-c",
                'cat "$0" | "$@"',
                workloads.build_mixed(packet_count),
                *build_flows_command(Path("-"), table),
            ],
            "real 802.11": build_flows_command(workloads.build_wifi(packet_count), table),
            f"{scale_count(5000):,} small files": build_flows_command(
                workloads.build_rotated(scale_count(5000)), table
            ),
            "synthetic one-packet flows": build_flows_command(workloads.build_flood(scale_count(10_000_000)), table),
            "a tiny capture": build_flows_command(workloads.build_modbus(100), table),
        }
        for name, command in commands.items():
            (vedette_timing,) = time_interleaved([command], arguments.runs)
            print_result(f"flows, {name}", vedette_timing, note=format_rate(vedette_timing))
        print_result(
            "flows, first run",
            time_command(["env", f"XDG_CACHE_HOME={temporary_directory}", *commands["a tiny capture"]]),
        )


if __name__ == "__main__":
    main()
