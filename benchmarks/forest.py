"""Speed of `train` and `predict` against default XGBoost, and the cost of masking. --wide times other table shapes.

The million rows are semi-synthetic: NSL-KDD resampled with jitter on its numeric columns, because the forest merges
duplicate rows at no cost. The other shapes are synthetic.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import VEDETTE, WORK_DIRECTORY, create_argument_parser, print_result, time_interleaved
from benchmarks.public import build_xgboost_command, compute_macro_f1, load_prepared_table, to_labelled_frame

MODEL_DIRECTORY = WORK_DIRECTORY / "forest-model"


def resample_with_jitter(row_count: int, seed: int = 0) -> pl.DataFrame:
    rng, source = np.random.default_rng(seed), to_labelled_frame(load_prepared_table("NSL-KDD"))
    frame = source[rng.integers(len(source), size=row_count)]
    for column in source.select(pl.selectors.float()):
        values = frame[column.name] * (rng.uniform(0.9, 1.1, row_count) if column.n_unique() > 20 else 1)
        is_integer = (column == column.round()).all()
        frame = frame.with_columns(values.round().cast(pl.Int64) if is_integer else values.round(2))
    return frame


def binarize_labels(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(label=pl.when(label="normal").then("label").otherwise(pl.lit("attack")))


def generate_clusters(row_count: int, columns: int = 40, classes: int = 5, text_column_count: int = 0) -> pl.DataFrame:
    """Return overlapping Gaussian clusters. The first `text_column_count` columns are high-cardinality text."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=row_count)
    frame = pl.DataFrame((rng.normal(size=(classes, columns))[y] + rng.normal(size=(row_count, columns))).round(3))
    text_columns = [pl.format("v{}", pl.col(name)).alias(name) for name in frame.columns[:text_column_count]]
    return frame.with_columns(*text_columns, label=pl.format("class {}", pl.Series(y)))


def get_cached_table(name: str, row_count: int, generate: Callable[[int], pl.DataFrame]) -> Path:
    if not (path := WORK_DIRECTORY / f"forest-{row_count}-{name}.csv").exists():
        generate(row_count).write_csv(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def build_training_command(table: Path, *options: object, sites: int = 9) -> list[object]:
    return [VEDETTE, "train", table, "--label", "label", "--out", MODEL_DIRECTORY, "--sites", sites, *options]


def compare_with_xgboost(
    name: str, row_count: int, transform: Callable[[pl.DataFrame], pl.DataFrame], runs: int
) -> None:
    table = get_cached_table(name, row_count, lambda row_count: transform(resample_with_jitter(row_count)))
    test_table = get_cached_table(
        f"{name}-fresh", row_count, lambda row_count: transform(resample_with_jitter(row_count, seed=1))
    )
    booster, output_paths = (
        WORK_DIRECTORY / "forest-model.ubj",
        [WORK_DIRECTORY / f"forest-{name_suffix}.csv" for name_suffix in ("ours", "theirs")],
    )
    timing, peer_timing = time_interleaved(
        [build_training_command(table, "--no-masks"), [*build_xgboost_command(), "train", table, booster]], runs
    )
    print_result(f"train, {row_count:,} rows, {name}, 9 sites, masks off", timing, "XGBoost", peer_timing)
    predict_command = [VEDETTE, "predict", test_table, "--model", MODEL_DIRECTORY, "--out", output_paths[0]]
    timing, peer_timing = time_interleaved(
        [predict_command, [*build_xgboost_command(), "predict", test_table, booster, output_paths[1]]], runs
    )
    truth = pl.read_csv(test_table, columns=["label"])["label"].to_numpy()
    scores = [compute_macro_f1(truth, pl.read_csv(out)["prediction"].to_numpy()) for out in output_paths]
    note = "macro-F1 {:.1f} and {:.1f}".format(*scores)
    print_result(f"predict, {row_count:,} rows, {name}", timing, "XGBoost", peer_timing, note)


def measure_masking_cost(name: str, runs: int) -> None:
    table = get_cached_table(name, 0, lambda _: to_labelled_frame(load_prepared_table(name)))
    masked, plain = time_interleaved(
        [build_training_command(table, "--alone", 0, m) for m in ("--masks", "--no-masks")], runs
    )
    note = f"{masked.seconds / plain.seconds:.2f} times as long as without"
    print_result(f"train, {name}, 9 sites, masks on", masked, note=note)


def benchmark_other_shapes(row_count: int, runs: int) -> None:
    default_table = get_cached_table("clouds", row_count, generate_clusters)
    jobs = {
        "40 columns, 5 classes": build_training_command(default_table),
        "pooled": build_training_command(default_table, sites=1),
        "ten times the rows": build_training_command(get_cached_table("clouds", 10 * row_count, generate_clusters)),
        "1,000 sites, masks off": build_training_command(default_table, "--no-masks", sites=1000),
        "50 classes": build_training_command(
            get_cached_table("classes", row_count, lambda row_count: generate_clusters(row_count, classes=50))
        ),
        "400 columns": build_training_command(
            get_cached_table("wide", row_count, lambda row_count: generate_clusters(row_count, columns=400))
        ),
        "20 text columns": build_training_command(
            get_cached_table("texts", row_count, lambda row_count: generate_clusters(row_count, text_column_count=20))
        ),
    }
    for name, command in jobs.items():
        print_result(
            f"train, {row_count:,} synthetic rows, {name}", *time_interleaved([[*command, "--alone", 0]], runs)
        )


def main() -> None:
    options = create_argument_parser(__doc__)
    options.add_argument("--wide", action="store_true", help="time many sites, classes and columns instead")
    arguments = options.parse_args()
    if arguments.wide:
        benchmark_other_shapes(int(100_000 * arguments.scale), arguments.runs)
        return
    compare_with_xgboost("5 classes", int(1_000_000 * arguments.scale), lambda frame: frame, arguments.runs)
    compare_with_xgboost("2 classes", int(1_000_000 * arguments.scale), binarize_labels, arguments.runs)
    for name in ("NSL-KDD", "WUSTL-EHMS"):
        measure_masking_cost(name, arguments.runs)


if __name__ == "__main__":
    main()
