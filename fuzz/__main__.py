"""Run fuzz targets under atheris. An input that crashes, hangs or takes too much memory is saved in .fuzz/."""

import argparse
import logging
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from fuzz import TARGETS

WORK_DIRECTORY = Path(__file__).parents[1] / ".fuzz"


def run_fuzzer(name: str, seconds: int) -> None:
    import atheris

    # Compiled kernels give no coverage, and Numba cannot compile instrumented code, so their modules stay as they are.
    source = Path(__file__).parents[1] / "src"
    compiled = [file for file in source.rglob("*.py") if re.search(r"vedette\.kernels", file.read_text())]
    exclude = [".".join(file.relative_to(source).with_suffix("").parts) for file in compiled]
    with atheris.instrument_imports(include=["vedette", "fuzz"], exclude=exclude, enable_loader_override=False):
        target = import_module(f"fuzz.{name}")
        logging.disable()
        corpus = WORK_DIRECTORY / name
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target.create_seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
            target.check_input(seed)  # Compile and import before the clock starts.
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=2500", "-print_final_stats=1", "-verbosity=0"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={WORK_DIRECTORY}/{name}-", *limits], target.check_input)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="by default, each in turn")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    if options.target:
        return run_fuzzer(options.target, options.seconds)
    for name in TARGETS:  # libFuzzer ends its process when the time is up.
        print(f"Fuzzing {name}", flush=True)
        subprocess.run([sys.executable, "-m", "fuzz", name, "--seconds", str(options.seconds)], check=True)


main()
