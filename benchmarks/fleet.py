"""Time, traffic and memory of `hub train` on a fleet of local processes, with non-IID partitions of NSL-KDD.

The sites connect through a relay that counts bytes and can add delay. They share this machine's cores, so separate
gateways are faster. The watching gateway needs root, to create network namespaces.
"""

import gzip
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import (
    DATA_DIRECTORY,
    VEDETTE,
    WORK_DIRECTORY,
    create_argument_parser,
    print_result,
    time_command,
)
from tests.fleet.fleets import HUB, LocalFleet, find_free_port, partition_lines
from tests.fleet.relay import DOWN, UP, Relay
from tests.namespaces import create_host_pair
from vedette.synthetic.packets import write_pcap
from vedette.synthetic.sites import generate_traffic

DELAY_S = 0.1


@contextmanager
def track_peak_memory(fleet: LocalFleet) -> Iterator[dict[str, float]]:
    """Yield each service's peak memory in MB during the block, sampled at 10 Hz."""
    peak_megabytes, stop = dict.fromkeys(fleet.processes, 0.0), threading.Event()

    def sample_memory() -> None:
        while not stop.wait(0.1):
            for name in peak_megabytes:
                with suppress(psutil.NoSuchProcess):
                    peak_megabytes[name] = max(peak_megabytes[name], fleet.get_memory_mb(name))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak_megabytes
    finally:
        stop.set()
        sampler.join()


def build_training_command(fleet: LocalFleet) -> list[object]:
    return [VEDETTE, "hub", "train", fleet.hub_directory, "--seed", 0]


def benchmark_real_sites(directory: Path, lines: list[str], site_count: int, delays: list[float], runs: int) -> None:
    with closing(Relay(find_free_port())) as relay, closing(LocalFleet(directory, port=relay.port)) as fleet:
        fleet.start_hub("--listen", f"127.0.0.1:{relay.hub_port}")
        sites = [f"site{number}" for number in range(site_count)]
        for site, part in zip(sites, partition_lines(lines, site_count), strict=True):
            (directory / f"{site}.txt").write_text(part)
            fleet.join_site(site)
            fleet.start_site(site, "--data", directory / f"{site}.txt", "--dataset", "nsl-kdd")
        fleet.wait_for_status(*sites, online=True)
        for delay in delays:
            relay.delay_s, before, seconds = delay, dict(relay.byte_counts), []
            for _ in range(runs):
                fleet.wait_until_idle(*sites)  # So that each run pays for starting the sites' work, as a real one does.
                seconds.append(time_command(build_training_command(fleet)).seconds)
            up, down = (
                (relay.byte_counts[direction] - before[direction]) / runs / site_count / 1e6 for direction in (UP, DOWN)
            )
            link = f", {delay * 1000:.0f} ms of delay each way" if delay else ""
            note = f"{up:.1f} MB up and {down:.1f} MB down per site"
            print_result(f"hub train, {len(lines):,} rows, {site_count} real sites{link}", median(seconds), note=note)
        relay.delay_s = 0
        with track_peak_memory(
            fleet
        ) as peak_megabytes:  # In a run of its own, because sampling takes time from the sites.
            time_command(build_training_command(fleet))
        hub = peak_megabytes.pop(HUB)
        print(
            f"memory in that training: the hub {hub:,.0f} MB; the largest site {max(peak_megabytes.values()):,.0f} MB"
        )


def benchmark_watching_gateway(directory: Path) -> None:
    """Measure one gateway with a baseline and the fleet's model on an idle link, and while it trains."""
    if os.geteuid() != 0:
        print("A watching gateway: not measured, as making network namespaces needs root")
        return
    directory.mkdir()
    quiet = write_pcap(directory / "quiet.pcap", generate_traffic("waterworks", 1_700_000_000, 3600)[0])
    time_command([VEDETTE, "train", quiet, "--out", directory / "gateway"])
    time_command([VEDETTE, "watch", quiet, "--model", directory / "gateway"])  # Fills the compile cache.
    with create_host_pair() as (hub_host, gateway_host), closing(LocalFleet(directory, host=hub_host.address)) as fleet:
        fleet.join_site("gateway", "[policy]\nmin_sites = 1\n")
        with hub_host.enter_namespace():
            fleet.start_hub()
        with gateway_host.enter_namespace():
            fleet.start_site("gateway", "--interface", gateway_host.interface, "--data", quiet)
        fleet.wait_for_status("gateway", online=True)
        with track_peak_memory(fleet) as peak_megabytes:
            time_command(build_training_command(fleet))
        fleet.wait_for_line("gateway", "Now watching with a new model")
        fleet.wait_until_idle("gateway")
        before = fleet.get_cpu_seconds("gateway")
        time.sleep(10)
        print(
            f"memory of a watching gateway, all its processes: idle {fleet.get_memory_mb('gateway'):,.0f} MB "
            f"({(fleet.get_cpu_seconds('gateway') - before) / 10:.1%} of a core); "
            f"in training {peak_megabytes['gateway']:,.0f} MB",
            flush=True,
        )


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    with gzip.open(DATA_DIRECTORY / "tables/nsl-kdd/KDDTrain+.txt.gz", "rt") as file:
        lines = file.readlines()
    lines = lines[: int(len(lines) * options.scale)]
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as temporary_directory:
        directory, table = Path(temporary_directory), Path(temporary_directory, "all.txt")
        table.write_text("".join(lines))
        simulation_command = [
            VEDETTE,
            "train",
            table,
            "--dataset",
            "nsl-kdd",
            "--out",
            directory / "simulated",
            "--alone",
            0,
        ]
        time_command([*simulation_command, "--sites", 3])  # Fills the compile cache.
        benchmark_real_sites(directory / "three", lines, 3, [0, DELAY_S], options.runs)
        benchmark_real_sites(directory / "ten", lines, 10, [0], 1)
        benchmark_watching_gateway(directory / "watching")
        site_count = max(int(1000 * options.scale), 10)
        for masks in ("--no-masks", "--masks"):
            print_result(
                f"train {masks}, {len(lines):,} rows, {site_count:,} simulated sites",
                time_command([*simulation_command, "--sites", site_count, masks]),
            )


if __name__ == "__main__":
    main()
