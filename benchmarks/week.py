"""Memory and disk use of `vedette site run` after each day of a synthetic week.

A site process reads the packets from a pipe at full speed. The first day is its learning period. Every later day has
three attacks and ends with `hub train`, whose model the site adopts while it watches. The record store is limited to
`STORE_MB`, so that it fills within the week.
"""

import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import vedette
from benchmarks.harness import VEDETTE, WORK_DIRECTORY, create_argument_parser, time_command
from tests.fleet.fleets import LocalFleet, PacketPipe
from vedette.storage.record_store import RECORDS_FILE
from vedette.synthetic.packets import TimedFrame, write_pcap
from vedette.synthetic.sites import generate_traffic

SITE, START, HOUR_S = "waterworks", 1_700_000_000, 3600
STORE_MB = 16
DISTINCT_HOURS = 5
"""Generating packets takes far longer than watching them, so the benign hours repeat."""
ATTACKS = (("port scan", "visitor", "plc1"), ("syn flood", "visitor", "server"), ("modbus write", "laptop", "plc2"))


@cache
def _generate_traffic(seed: int, attacked: bool) -> list[TimedFrame]:
    return generate_traffic(SITE, START, HOUR_S, attacks=ATTACKS if attacked else (), seed=seed)[0]


def generate_hour(number: int) -> list[TimedFrame]:
    attacked = number > 24 and number % 24 == 12
    return [
        (time + number * HOUR_S, frame)
        for time, frame in _generate_traffic(number if attacked else number % DISTINCT_HOURS, attacked)
    ]


def measure_megabytes(directory: Path, pattern: str) -> float:
    return sum(file.stat().st_size for file in directory.glob(pattern) if file.is_file()) / 1e6


def main() -> None:
    days = max(round(7 * create_argument_parser(__doc__).parse_args().scale), 2)
    with (
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as temporary_directory,
        closing(LocalFleet(temporary_directory)) as fleet,
    ):
        directory, sample = fleet.directory / SITE, write_pcap(fleet.directory / "sample.pcap", generate_hour(0))
        time_command([VEDETTE, "train", sample, "--out", fleet.directory / "sample"])
        time_command([VEDETTE, "watch", sample, "--model", fleet.directory / "sample"])  # Fills the compile cache.
        fleet.start_hub()
        fleet.join_site(SITE, f"[site]\nstore_megabytes = {STORE_MB}\n[policy]\nmin_sites = 1\n")
        with closing(PacketPipe(fleet, SITE)) as feed:
            fleet.start_site(SITE, "--watch", feed.path)
            for day in range(1, days + 1):
                for number in range(24 * (day - 1), 24 * day):
                    feed.write_packets(generate_hour(number))
                time_command([VEDETTE, "hub", "train", fleet.hub_directory, "--wait", "5m"])
                fleet.wait_until_idle(SITE)
                print(
                    f"site run, day {day}: {feed.packet_count:,} packets, "
                    f"{len(vedette.incidents.list(directory))} incidents, "
                    f"model {fleet.get_site_status(SITE)['model']}; "
                    f"memory {fleet.get_memory_mb(SITE):.0f} MB; disk {measure_megabytes(directory, '**/*'):.1f} MB "
                    f"(records {measure_megabytes(directory, f'{RECORDS_FILE}*'):.1f}, "
                    f"site.db {measure_megabytes(directory, 'site.db*'):.1f}, "
                    f"models {measure_megabytes(directory, '**/*.safetensors'):.1f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
