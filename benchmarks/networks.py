"""Speed of the networks on NSL-KDD: FedAvg against Flower's simulation, and CNN and LSTM epochs against PyTorch.

FedAvg is timed as whole processes. Vedette's reads the table, scales it and masks every sum; Flower's receives scaled
arrays. Epochs are timed in-process, after a few warm-up batches on both sides.
"""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness import (
    WORK_DIRECTORY,
    create_argument_parser,
    install_peer_python,
    print_result,
    time_command,
    time_interleaved,
)
from benchmarks.public import load_prepared_table, split_train_test
from vedette.federation.simulation import get_local_sites, simulate_federation
from vedette.learn.encoding import Encoding, fit_encoding
from vedette.learn.fit import start_run
from vedette.learn.networks.architecture import Architecture
from vedette.learn.networks.minibatch import TrainingConfig, train_on_rows
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import EncodedRows, get_training_rows

DATA_FILES_DIRECTORY = WORK_DIRECTORY / "networks"
PEER_SCRIPT = Path(__file__).with_name("networks_peer.py")
FLEETS = ((9, 10), (100, 3))
DROPOUT = 0.2
EPOCHS = {
    "CNN, 16 and 16 filters of 3": (30_000, {"kind": "cnn", "hidden": (128,), "filters": (16, 16), "kernel": 3}),
    "CNN, 32 and 64 filters of 5, pooled": (
        10_000,
        {"kind": "cnn", "hidden": (128,) * 3, "filters": (32, 64), "kernel": 5, "pooling": "average"},
    ),
    "LSTM, 64 units, 8 steps": (60_000, {"kind": "lstm", "hidden": (64,), "lstm_inputs": 16}),
    "LSTM, 64 and 64 units, 122 steps": (3_000, {"kind": "lstm", "hidden": (64, 64), "lstm_inputs": 1}),
}

VEDETTE_SCRIPT = """
import sys, vedette
from vedette.learn.networks.options import TEXTBOOK
directory, sites, rounds = sys.argv[1], *map(int, sys.argv[2:])
options = dict(TEXTBOOK, method="dnn", rounds=rounds, holdout=0)
trained = vedette.train(f"{directory}/train.parquet", label="label", sites=sites, **options)
print(vedette.evaluate(f"{directory}/test.parquet", trained)["accuracy"])
"""


def write_workload(scale: float) -> tuple[Encoding, EncodedRows]:
    """Write 80% of KDDTrain+ for training and 20% for testing, as Parquet and as scaled arrays."""
    table, test = split_train_test(load_prepared_table("NSL-KDD"), 0)
    table = table.take(np.random.default_rng(0).permutation(len(table))[: round(len(table) * scale)])
    federation = simulate_federation({"all": table})
    schema = start_run(federation, TrainingOptions(holdout=0)).schema
    encoding = fit_encoding(federation, schema)
    DATA_FILES_DIRECTORY.mkdir(exist_ok=True)
    for name, part in (("train", table), ("test", test)):
        part.features.with_columns(label=part.labels).write_parquet(DATA_FILES_DIRECTORY / f"{name}.parquet")
        np.save(DATA_FILES_DIRECTORY / f"{name}-x.npy", encoding.transform(schema.encode_features(part.features)))
        np.save(DATA_FILES_DIRECTORY / f"{name}-y.npy", schema.encode_labels(part.labels).astype(np.int64))
    return encoding, get_training_rows(get_local_sites(federation)[0])


def time_epoch(architecture: Architecture, encoding: Encoding, rows: EncodedRows) -> float:
    rng, config = np.random.default_rng(0), TrainingConfig("classification", dropout=DROPOUT)
    weights, _ = train_on_rows(
        architecture,
        config,
        architecture.initialize_weights(rng),
        encoding,
        rows.take(np.arange(min(300, len(rows)))),
        rng,
    )
    started = time.perf_counter()
    train_on_rows(architecture, config, weights, encoding, rows, rng)
    return time.perf_counter() - started


def main() -> None:
    options = create_argument_parser(__doc__)
    options.add_argument("--only", choices=("fedavg", "epochs"), help="run only this benchmark")
    arguments = options.parse_args()
    python = install_peer_python("flower", "torch==2.16.0", "flwr[simulation]==1.42.0", "ray==2.55.1")
    encoding, rows = write_workload(arguments.scale)
    for sites, rounds in FLEETS if arguments.only != "epochs" else ():
        commands = [
            (*program, DATA_FILES_DIRECTORY, sites, rounds)
            for program in ((sys.executable, "-c", VEDETTE_SCRIPT), (python, PEER_SCRIPT, "fedavg"))
        ]
        vedette_timing, peer_timing = time_interleaved(commands, arguments.runs)
        accuracy = " and ".join(f"{float(timing.output.split()[-1]):.2%}" for timing in (vedette_timing, peer_timing))
        print_result(
            f"FedAvg, {sites} sites, {rounds} rounds", vedette_timing, "Flower", peer_timing, f"accuracy {accuracy}"
        )
    for name, (count, sizes) in EPOCHS.items() if arguments.only != "fedavg" else ():
        architecture = Architecture(inputs=encoding.width, classes=int(rows.y.max()) + 1, **sizes)
        epoch_rows = rows.take(np.arange(round(count * arguments.scale)))
        peer = (
            python,
            PEER_SCRIPT,
            "epoch",
            DATA_FILES_DIRECTORY,
            len(epoch_rows),
            json.dumps(asdict(architecture) | {"dropout": DROPOUT}),
        )
        timings = [
            (time_epoch(architecture, encoding, epoch_rows), float(time_command(peer).output))
            for _ in range(arguments.runs)
        ]
        seconds, peer_seconds = map(median, zip(*timings, strict=True))
        print_result(f"An epoch of {len(epoch_rows):,} rows, {name}", seconds, "PyTorch", peer_seconds)


if __name__ == "__main__":
    main()
