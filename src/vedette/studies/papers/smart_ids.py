"""A DNN, a CNN and an LSTM, federated over nine devices, on IoTID20, IoT-23 and N-BaIoT."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vedette.federation.simulation import Conduct
from vedette.learn.networks.options import TEXTBOOK
from vedette.studies.exhibits import (
    Exhibit,
    TrialColumns,
    build_pivot_table,
    build_table,
    format_percent,
    format_scores,
)
from vedette.studies.plan import (
    PAPER,
    Claim,
    ComputeBudget,
    DatasetCase,
    SelectionConfig,
    Study,
    Trial,
    build_cases,
    build_counterparts,
    iter_reference_trials,
)
from vedette.studies.prepare import DatasetSplit, binarize_labels, drop_duplicates, sample_stratified, split_randomly
from vedette.studies.report.plots import plot_bars, plot_lines
from vedette.studies.results import (
    TrialResult,
    TrialResults,
    format_case,
    format_dataset,
    format_method,
    get_round_accuracies,
)
from vedette.support.plurals import format_count
from vedette.tables.table import Table

DATASETS = ("iotid20", "iot-23", "n-baiot")
NETWORKS: dict[str, dict[str, Any]] = {
    "dnn": {"hidden": (128,)},
    "cnn": {"filters": (16, 16), "kernel": 3},
    "lstm": {"hidden": (128,)},
}
SITE_COUNT = 9
TRAINING_OPTIONS = TEXTBOOK | {"dropout": 0.2, "site_share": 3 / SITE_COUNT}
UNRELIABLE_CONDUCT = (*[Conduct(availability=0.7)] * 7, *[Conduct(seconds=5)] * 2)


def _get_budget_sizes(budget: ComputeBudget) -> tuple[int | None, int, int]:
    """Return the maximum row count (None for all), the rounds and the local epochs."""
    return budget.select_value((600, 2, 1), (30_000, 10, 5), (None, 10, 5))


def prepare_split(table: Table, case: DatasetCase, budget: ComputeBudget, rng: np.random.Generator) -> DatasetSplit:
    table = sample_stratified(table if case.is_audited else drop_duplicates(table), _get_budget_sizes(budget)[0], rng)
    split = split_randomly(binarize_labels(table), 0.1, rng, audited=case.is_audited)
    has_devices = "device" in table.metadata.columns and table.metadata["device"].n_unique() == SITE_COUNT
    return replace(split, site_column="device" if has_devices else None)


def _iter_extension_trials(dnn: Trial) -> Iterator[Trial]:
    """Yield variants of `dnn` for the features that the paper describes but does not evaluate."""
    yield dnn.derive_trial({"aggregate": "fedprox"}, setting="FedProx")
    yield dnn.derive_trial(setting="pre-trained at the hub", hub_fraction=0.1)
    yield dnn.derive_trial({"round_deadline": 3}, setting="unreliable sites", conduct=UNRELIABLE_CONDUCT)
    yield dnn.derive_trial({"target": 0.99}, setting="stopping at 99%")


def iter_trials(budget: ComputeBudget) -> Iterator[Trial]:
    _, rounds, epochs = _get_budget_sizes(budget)
    training, selection = TRAINING_OPTIONS | {"rounds": rounds, "local_epochs": epochs}, SelectionConfig("correlation")
    for case in build_cases(*budget.select_value(DATASETS[:1], DATASETS, DATASETS)):
        for method, network in NETWORKS.items():
            trial = Trial(
                case, method, training | network, site_count=SITE_COUNT, selection=selection, tracking="sites"
            )
            yield trial
            if method == "dnn" or budget.name == "full":
                yield from build_counterparts(trial)
            if method == "dnn" and case.is_audited:
                yield from _iter_extension_trials(trial.derive_trial(tracking="model"))
        yield from iter_reference_trials(case, SITE_COUNT)


def _get_attack_metrics(result: TrialResult) -> dict[str, float]:
    attack = result["per_class"]["attack"]
    metrics = {"Precision": attack["precision"], "Recall": attack["recall"], "F1": attack["f1"]}
    return {"Accuracy": result["accuracy"]} | {name: value for name, value in metrics.items() if value is not None}


def build_exhibits(results: TrialResults) -> Iterator[Exhibit | None]:
    standard = results.filter_by(setting="", arrangement="federated")
    networks = standard.filter_by(method=tuple(NETWORKS))
    yield build_pivot_table(
        "Three models on three data sets",
        TrialResults([*standard, *results.filter_by(method="majority")]),
        format_case,
        format_method,
    )
    metrics = {
        name: {format_method(result): _get_attack_metrics(result) for result in group}
        for name, group in networks.group_by(format_case).items()
    }
    yield plot_bars(
        "The global models compared", metrics, "%", "Precision, recall and F1 are the attack class's.", decimals=2
    )
    rounds = {
        name: {format_method(result): get_round_accuracies(result) for result in group}
        for name, group in networks.group_by(format_case).items()
    }
    yield plot_lines("The global model, round by round", rounds, "Round", "Accuracy, %")
    sites = {
        f"{format_method(result)}, {format_dataset(result)}": {
            site: get_round_accuracies(result, site)
            for site in sorted({site for entry in result["history"] for site in entry["sites"]})
        }
        for result in networks.filter_by(protocol=PAPER)
    }
    note = "Each site's own model on the test rows, in the rounds for which it was chosen. Paper protocol."
    yield plot_lines("Each site, round by round", sites, "Round", "Accuracy, %", note, column_count=3)
    columns: TrialColumns = {
        "Data": format_dataset,
        "DNN": lambda result: result["setting"] or "FedAvg",
        "Rounds": lambda result: str(len(result["history"])),
        "Late replies": lambda result: str(sum(len(entry.get("missing", ())) for entry in result["history"])),
        "Accuracy after round 1": lambda result: format_percent(get_round_accuracies(result).get(1)),
        "Accuracy / macro-F1": format_scores,
    }
    note = "Audited. Of the unreliable sites, seven are available 70% of the time, and two always miss the deadline."
    extended = results.filter_by(method="dnn", arrangement="federated", protocol="audited")
    yield build_table("What the paper describes and does not measure", extended, columns, note, text_column_count=2)


def _describe_budget(budget: ComputeBudget) -> str:
    rows, rounds, epochs = _get_budget_sizes(budget)
    amount = f"about {rows:,} rows of a data set at most" if rows else "up to 200,000 rows of each class"
    caveat = "" if budget.name == "full" else " Only the DNN also runs pooled and at each site alone."
    return (
        f"{amount}, and {format_count(rounds, 'round')} of {format_count(epochs, 'local epoch')} (the paper "
        f"has 10 of 5).{caveat}"
    )


STUDY = Study(
    "A federated DNN, CNN and LSTM on IoTID20, IoT-23 and N-BaIoT",
    "Fenanir and Semchedine, 2023",
    prepare_split,
    iter_trials,
    _describe_budget,
    claims=tuple(
        Claim(method.upper(), dataset, 0.99, {"method": method, "setting": "", "arrangement": "federated"})
        for dataset in DATASETS
        for method in reversed(NETWORKS)
    ),
    build_exhibits=build_exhibits,
    choices=(
        "The text gives only 'up to 99%', so every model on every data set is set beside that figure.",
        "It names no column to drop, so the paper protocol keeps addresses and times, and drops duplicate rows.",
        "It names no way to select features. We keep the half that correlate most with the class.",
        "Its text has 5 local epochs and its table 10. We take 5.",
        "It gives no filter count or sequence. The CNN has 16 filters a layer; the LSTM reads 16 inputs at each step.",
        "The test tenth is drawn at random, as the files are sorted by class. Columns are scaled by z-score.",
        "N-BaIoT's nine devices are the nine sites if the files name them. Otherwise rows are assigned at random.",
    ),
    max_class_rows=200_000,
)
