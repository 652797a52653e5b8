"""`vedette watch` with a baseline, novelty and attack names, against Argus. It stores incidents and writes EVE.

The detector has learned from the quiet real captures and from labelled attacks, so the mix keeps raising incidents.
"""

import json
import tempfile
from pathlib import Path

import polars as pl

import vedette
from benchmarks import workloads
from benchmarks.harness import (
    DATA_DIRECTORY,
    VEDETTE,
    WORK_DIRECTORY,
    Timing,
    create_argument_parser,
    print_result,
    time_command,
    time_interleaved,
)
from benchmarks.packets import build_argus_command, format_rate
from benchmarks.scenarios import BENIGN_CAPTURES, SCENARIOS, read_labelled_attacks, read_labelled_records
from vedette.synthetic import messages
from vedette.synthetic.packets import Host, TcpConnection, add_timestamps, write_pcap

DEVICE_COUNT, DEVICES_PER_MASTER, POLL_COUNT = 10_000, 100, 10


def train_all_detectors(directory: Path) -> None:
    quiet = [
        *(scenario / "learn.pcap.gz" for scenario in SCENARIOS),
        *(DATA_DIRECTORY / name for name in BENIGN_CAPTURES),
    ]
    vedette.train(pl.concat([*map(read_labelled_records, quiet), read_labelled_attacks()]), directory)


def build_watch_command(capture: Path, detector: Path) -> list[object]:
    """Return a command that watches with a fresh copy of `detector`, because stored incidents cost less."""
    script = 'rm -rf "$2" && cp -r "$1" "$2" && exec "$0" watch "$3" --model "$2" --eve "$2/eve.json" --json'
    return ["sh", "-c", script, VEDETTE, detector, detector.with_suffix(".copy"), capture]


def write_large_plant(path: Path, devices: int, start: float) -> Path:
    """Synthetic: masters that each poll their devices once a minute."""
    units = [Host(f"10.{1 + number // 250}.0.{1 + number % 250}") for number in range(devices)]
    masters = [Host(f"10.0.{number // 250}.{1 + number % 250}") for number in range(devices // DEVICES_PER_MASTER + 1)]
    connections = [
        TcpConnection(masters[n // DEVICES_PER_MASTER], unit, 40_000 + n % 20_000, 502) for n, unit in enumerate(units)
    ]
    request, response = messages.build_modbus_read(0, 8), messages.build_modbus_response(8)
    frames = (
        frame
        for _ in range(POLL_COUNT)
        for link in connections
        for frame in (link.send_request(request), link.send_reply(response))
    )
    return write_pcap(path, add_timestamps(frames, start, 30 / devices))


def _format_outcome(timing: Timing) -> str:
    return f"{format_rate(timing)}, {json.loads(timing.output)['incident_count']:,} incidents"


def main() -> None:
    arguments = create_argument_parser(__doc__).parse_args()

    def scale_count(count: int) -> int:
        return max(int(count * arguments.scale), 1)

    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as temporary_name:
        temporary_directory = Path(temporary_name)
        train_all_detectors(detector := temporary_directory / "detector")
        for name, workload, packets in (
            ("mixed real traffic", workloads.build_mixed, scale_count(20_000_000)),
            ("synthetic one-packet flows", workloads.build_flood, scale_count(1_000_000)),
        ):
            capture = workload(packets)
            vedette_timing, peer_timing = time_interleaved(
                [build_watch_command(capture, detector), build_argus_command(capture, temporary_directory / "argus")],
                arguments.runs,
            )
            print_result(
                f"watch, {packets:,} packets of {name}",
                vedette_timing,
                "Argus",
                peer_timing,
                _format_outcome(vedette_timing),
            )
        vedette_timing = time_command(build_watch_command(workloads.build_flood(scale_count(10_000_000)), detector))
        print_result(
            f"watch, {scale_count(10_000_000):,} packets of the same",
            vedette_timing,
            note=_format_outcome(vedette_timing),
        )
        print_result(
            "watch, a tiny capture",
            *time_interleaved([build_watch_command(workloads.build_modbus(100), detector)], arguments.runs),
        )

        devices, plant = scale_count(DEVICE_COUNT), temporary_directory / "plant"
        quiet, today = (
            write_large_plant(temporary_directory / f"{day}.pcap", devices, workloads.START + 86_400 * day)
            for day in (0, 1)
        )
        training_timing, vedette_timing = time_interleaved(
            [[VEDETTE, "train", quiet, "--out", plant], build_watch_command(today, plant)], arguments.runs
        )
        print_result(f"train, {devices:,} synthetic devices", training_timing)
        print_result(f"watch, {devices:,} synthetic devices", vedette_timing, note=_format_outcome(vedette_timing))


if __name__ == "__main__":
    main()
