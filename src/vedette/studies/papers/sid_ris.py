"""SID-RIS: a sparse autoencoder and a cascade network, with risk identification, on NSL-KDD and BoT-IoT."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from vedette.learn.networks.options import TEXTBOOK
from vedette.studies.exhibits import Exhibit, TrialColumns, build_pivot_table, build_table, format_scores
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
from vedette.studies.prepare import DatasetSplit, get_labels, keep_columns, split_with_published_test
from vedette.studies.report.plots import plot_bars, plot_confusions, plot_lines
from vedette.studies.results import TrialResult, TrialResults, format_arrangement, format_case, format_trial
from vedette.tables.table import Table

DATASETS = ("nsl-kdd", "bot-iot")
TEN_BEST_COLUMNS = (
    *("seq", "stddev", "N_IN_Conn_P_SrcIP", "min", "state_number", "mean", "N_IN_Conn_P_DstIP", "drate", "srate"),
    "max",
)
WITH_LABELS, LABEL_COLUMN, SITE_COUNT = "label among the inputs", "the label", 3


def _get_budget_sizes(budget: ComputeBudget) -> tuple[int | None, int]:
    """Return the maximum row count (None for all) and the maximum number of Levenberg-Marquardt steps."""
    return budget.select_value((300, 2), (6_000, 20), (None, 1000))


def prepare_split(table: Table, case: DatasetCase, budget: ComputeBudget, rng: np.random.Generator) -> DatasetSplit:
    if case.dataset == "bot-iot":
        table = keep_columns(
            table, TEN_BEST_COLUMNS if "state_number" in table.features.columns else (*TEN_BEST_COLUMNS, "state")
        )
    if case.variant:
        label_code = get_labels(table).rank("dense").cast(pl.Float64).alias(LABEL_COLUMN)
        table = replace(table, features=table.features.with_columns(label_code))
    split = split_with_published_test(table, _get_budget_sizes(budget)[0], 0.15, rng, audited=case.is_audited)
    return replace(split, forced_columns=(LABEL_COLUMN,) if case.variant else ())


def iter_trials(budget: ComputeBudget) -> Iterator[Trial]:
    options = TEXTBOOK | {"rounds": _get_budget_sizes(budget)[1], "validation": 15 / 85, "scaling": "min-max"}
    options |= budget.select_value({"hidden": (4, 4), "code_units": 5, "pretrain_rounds": 3}, {}, {})
    for case in build_cases(*DATASETS):
        selection = SelectionConfig("cfs", SITE_COUNT, is_binary=True) if case.dataset == "nsl-kdd" else None
        federated = Trial(case, "cascade", options, site_count=SITE_COUNT, selection=selection)
        pooled, alone = build_counterparts(federated)
        yield pooled.derive_trial(records_risk=True)
        if not case.is_audited:
            yield pooled.derive_trial({"log_scale": True, "scaling": "z-score"}, setting="z-scores of logarithms")
            yield Trial(case, "decision-tree", setting="on the same columns", selection=selection)
        if case.is_audited or budget.name == "full":
            yield from (federated, alone)
        yield from iter_reference_trials(case, SITE_COUNT)
        if not case.is_audited:
            with_labels = replace(case, variant=WITH_LABELS)
            yield from (pooled.derive_trial(case=with_labels), *iter_reference_trials(with_labels, SITE_COUNT))


def _get_loss_curves(result: TrialResult) -> dict[str, dict[int, float]]:
    """Return the training loss and the validation loss by Levenberg-Marquardt step."""
    entries = [entry for entry in result["history"] if entry["stage"] == "train"]
    return {
        "Training": {entry["round"]: loss for entry in entries if (loss := entry["loss"])},
        "Validation": {entry["round"]: loss for entry in entries if (loss := entry.get("validation_loss"))},
    }


def build_exhibits(results: TrialResults) -> Iterator[Exhibit | None]:
    cascades = results.filter_by(method="cascade", setting="")
    pooled = cascades.filter_by(arrangement="pooled")
    note = "Every part of the method is a sum, so the federated network is the pooled one, but for rounding."
    yield build_pivot_table("Pooled, federated, and each site alone", cascades, format_case, format_arrangement, note)
    note = (
        "Min-max leaves a wide-ranging column, such as a byte count, near zero in almost every row. "
        "A decision tree needs no scaling, so it shows about how much the columns can tell."
    )
    scaled = results.filter_by(method=("cascade", "decision-tree"), protocol=PAPER, arrangement="pooled", variant="")
    yield build_pivot_table(
        "What the scaling costs",
        scaled,
        format_case,
        lambda result: format_trial(result).removesuffix(", pooled"),
        note,
    )
    with_other_tests = TrialResults(
        result for result in results.filter_by(arrangement=("pooled", "federated")) if result["other_tests"]
    )
    columns: TrialColumns = {
        "Data": format_case,
        "Model": format_trial,
        "Random split": format_scores,
        "KDDTest+": lambda result: format_scores(result["other_tests"]["KDDTest+"]),
    }
    note = "Accuracy / macro-F1, in percent. KDDTest+ holds 17 attacks that the training file lacks."
    yield build_table(
        "The random split against NSL-KDD's own test file", with_other_tests, columns, note, text_column_count=2
    )
    risks = {
        format_case(result): {"Correlation": dict(sorted(result["risk"].items(), key=lambda item: -item[1]))}
        for result in pooled.filter_by(variant="")
    }
    note = "Pearson's correlation with being an attack. A categorical column shows its most correlated value."
    yield plot_bars("Risk identification", risks, "Correlation", note, scale=1, decimals=2)
    steps = {format_case(result): _get_loss_curves(result) for result in pooled}
    yield plot_lines(
        "Levenberg-Marquardt's steps", steps, "Step", "Mean squared error", scale=1, column_count=3, log_axis="y"
    )
    yield plot_confusions(
        "The cascade, under the paper protocol",
        {format_case(result): result for result in pooled.filter_by(protocol=PAPER)},
    )


def _describe_budget(budget: ComputeBudget) -> str:
    rows, steps = _get_budget_sizes(budget)
    description = f"{f'about {rows:,}' if rows else 'all'} rows of a data set, and at most {steps:,} training steps."
    return description if budget.name == "full" else f"{description} The paper has all rows, and up to 1,000 steps."


STUDY = Study(
    "A cascade network with risk identification on NSL-KDD and BoT-IoT",
    "Smart Intrusion Detection with Risk Identification System (SID-RIS)",
    prepare_split,
    iter_trials,
    _describe_budget,
    claims=tuple(
        Claim("Cascade", dataset, accuracy, {"method": "cascade", "setting": "", "arrangement": "pooled"}, variant)
        for dataset, accuracy in zip(DATASETS, (1.0, 0.997), strict=True)
        for variant in ("", WITH_LABELS)
    ),
    build_exhibits=build_exhibits,
    choices=(
        "The text says 25 hidden layers and one output. We read 25 units, and use one output for each class.",
        "Its input counts, 7 for six features and 19 for ten, suggest that labels were among the inputs. The paper "
        "protocol therefore also runs with the class's number as one more input.",
        "CFS selects for attack against normal. It may keep more than the paper's six features.",
        "Where the BoT-IoT files lack N_IN_Conn_P_SrcIP, N_IN_Conn_P_DstIP and state_number, as the sample does, the "
        "other seven of the ten best and state are used. The audited protocol also drops seq, a row number.",
        "Columns are scaled by min-max, as MATLAB's networks do. A missing number becomes its column's mean.",
    ),
)
