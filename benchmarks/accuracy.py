"""Macro-F1 of a method on nine non-IID sites, against default XGBoost on the pooled rows. Prints a Markdown table.

Both get the same 80% of each table. Vedette reserves its default hold-out from those rows; XGBoost trains on all.
"""

import argparse
import hashlib

import numpy as np
import polars as pl

import vedette
from benchmarks.harness import WORK_DIRECTORY, time_command
from benchmarks.public import (
    LARGE_SOURCES,
    SOURCES,
    build_xgboost_command,
    compute_macro_f1,
    load_prepared_table,
    split_train_test,
    to_labelled_frame,
)
from vedette.support.messages import suppress_logging


def predict_with_xgboost(training: pl.DataFrame, test: pl.DataFrame) -> pl.Series:
    """Return XGBoost's predictions for `test`, cached by a hash of both tables."""
    digest = hashlib.sha256((training.write_csv() + test.write_csv()).encode()).hexdigest()[:16]
    directory = WORK_DIRECTORY / "accuracy"
    directory.mkdir(parents=True, exist_ok=True)
    if not (out := directory / f"{digest}.csv").exists():
        rows, model = directory / "rows.parquet", directory / "model.ubj"
        training.write_parquet(rows)
        time_command([*build_xgboost_command(), "train", rows, model])
        test.write_parquet(rows)
        time_command([*build_xgboost_command(), "predict", rows, model, out])
    return pl.read_csv(out, infer_schema=False)["prediction"]


def compare_with_xgboost(name: str, method: str, seed_count: int) -> np.ndarray:
    """Return one row per seed: the method's macro-F1, XGBoost's, the round trips, and the megabytes sent per site."""
    table, results = load_prepared_table(name), []
    for seed in range(seed_count):
        training, test = map(to_labelled_frame, split_train_test(table, seed))
        with suppress_logging():
            trained = vedette.train(
                training,
                label="label",
                benign=table.benign,
                sites=9,
                split="dirichlet:0.1",
                method=method,
                seed=seed,
                alone=0,
            )
            method_results = vedette.predict(test, trained)["prediction"]
        scores = [
            compute_macro_f1(test["label"].to_numpy(), predictions.to_numpy())
            for predictions in (method_results, predict_with_xgboost(training, test))
        ]
        results.append([*scores, trained.report["round_trips"], trained.report["bytes_up"] / 1e6])
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=SOURCES | LARGE_SOURCES, default=list(SOURCES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", choices=["forest", "boosted"], default="forest")
    arguments = parser.parse_args()
    print(f"| Table | {arguments.method.title()} | XGBoost | Difference | Most round trips | Most MB from a site |")
    print("|---|" + "--:|" * 5)
    for name in arguments.tables:
        method_results, peer_results, round_trips, megabytes = compare_with_xgboost(
            name, arguments.method, arguments.seeds
        ).T
        print(
            f"| {name} | {method_results.mean():.1f} | {peer_results.mean():.1f} "
            f"| {(method_results - peer_results).mean():+.1f} "
            f"| {round_trips.max():.0f} | {megabytes.max():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
