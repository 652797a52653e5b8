"""Run every speed benchmark in turn, each in a process of its own."""

import os
import subprocess
import sys

from benchmarks.harness import DATA_DIRECTORY, create_argument_parser

SPEED_BENCHMARKS = ("packets", "watch", "live", "forest", "networks", "selection", "tables", "console", "fleet")
ROOT_BENCHMARKS = ("live",)


def main() -> None:
    create_argument_parser(__doc__).parse_args()
    if not DATA_DIRECTORY.is_dir():
        sys.exit(f"The workloads are built from the real data, which is not in {DATA_DIRECTORY}. Set VEDETTE_DATA.")
    failed_names = []
    for name in SPEED_BENCHMARKS:
        if name in ROOT_BENCHMARKS and os.geteuid():
            print(f"\n# {name}: left out, since it needs root", flush=True)
            continue
        print(f"\n# {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"These benchmarks failed: {', '.join(failed_names)}")


main()
