"""Shared benchmark code: timing whole processes, installing peers in isolation, and printing results.

Workloads, peers and results are cached under `$VEDETTE_BENCH`, by default `.bench/` in the source directory.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("VEDETTE_DATA", ROOT.parent / "shared" / "data")).resolve()
WORK_DIRECTORY = Path(os.environ.get("VEDETTE_BENCH", ROOT / ".bench")).resolve()
VEDETTE = str(Path(sys.executable).with_name("vedette"))

Command = Sequence[object]

# Linux starts a child's peak memory at its parent's, so a minimal intermediate process spawns the command.
_MEASURE_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every speed benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each command; the median counts")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the workloads")
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    return parser


def time_command(command: Command) -> Timing:
    """Run `command` and return its wall time, CPU time and peak memory. Exit if it fails."""
    arguments = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as result_file:
        process = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE_SCRIPT, result_file.name, *arguments], capture_output=True, text=True
        )
        if process.returncode:
            sys.exit(f"{' '.join(arguments)} failed:\n{process.stderr[-3000:]}")
        seconds, cpu_seconds, megabytes = map(float, result_file.read().split())
    return Timing(seconds, cpu_seconds, megabytes, process.stdout)


def time_interleaved(commands: Sequence[Command], runs: int) -> list[Timing]:
    """Return each command's median over `runs` interleaved runs, after one untimed run that fills Vedette's cache."""
    for command in commands:
        if str(command[0]) in (VEDETTE, sys.executable):
            time_command(command)
    timings_by_run = [[time_command(command) for command in commands] for _ in range(runs)]
    return [
        Timing(*(median(timing[field] for timing in timings) for field in range(3)), timings[-1].output)  # type: ignore[call-arg]
        for timings in zip(*timings_by_run, strict=True)
    ]


def install_peer_python(name: str, *packages: str) -> Path:
    """Return the interpreter of the virtual environment `name`, after installing `packages` in it."""
    directory = WORK_DIRECTORY / "peers" / name
    python, marker = directory / "bin" / "python", directory / "packages.json"
    if not marker.exists() or json.loads(marker.read_text()) != list(packages):
        print(f"Installing {name} in {directory}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        marker.write_text(json.dumps(packages))
    return python


def install_peer_program(program: str, package: str) -> str:
    """Return the path of `program`. If it is not installed, unpack the Debian `package` in the work directory."""
    directory = WORK_DIRECTORY / "peers" / package
    search_path = os.pathsep.join(
        [os.environ["PATH"], "/usr/sbin", str(directory / "usr/sbin"), str(directory / "usr/bin")]
    )
    if not shutil.which(program, path=search_path) and shutil.which("apt-get"):
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=directory, check=False)
        for archive in directory.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, directory], check=True)
    return shutil.which(program, path=search_path) or sys.exit(f"This benchmark needs {program}. Install {package}.")


def print_result(
    job: str, vedette_timing: Timing | float, peer: str = "", peer_timing: Timing | float | None = None, note: str = ""
) -> None:
    """Print `job`, Vedette's time, the peer's time and their ratio. A float timing is in seconds."""

    def format_timing(timing: Timing | float) -> tuple[float, str]:
        if isinstance(timing, Timing):
            return timing.seconds, f"{timing.seconds:.2f} s, {timing.megabytes:,.0f} MB"
        return timing, f"{timing:.3g} s"

    seconds, parts = format_timing(vedette_timing)[0], [f"Vedette {format_timing(vedette_timing)[1]}"]
    if peer_timing is not None:
        parts += [
            f"{peer} {format_timing(peer_timing)[1]}",
            f"{format_timing(peer_timing)[0] / seconds:.1f} times as fast",
        ]
    print(f"{job}: " + "; ".join([*parts, note] if note else parts), flush=True)
