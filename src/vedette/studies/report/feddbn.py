"""The tables and plots of the FEDDBN-IDS study, whose trials are in `papers.feddbn`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vedette.learn.methods import POOLED_METHODS
from vedette.studies.exhibits import (
    MISSING_CELL,
    Exhibit,
    ReportTable,
    TrialColumns,
    build_pivot_table,
    build_table,
    format_number,
    format_percent,
)
from vedette.studies.report.plots import plot_bars, plot_lines
from vedette.studies.results import (
    TrialResult,
    TrialResults,
    format_case,
    format_method,
    format_trial,
    get_round_accuracies,
)

FEDDBN, FEDAVG, SITE_TUNED, HUB_ONLY = "FEDDBN", "FedAvg", "tuned at the sites", "the hub's rows alone"
BALANCED = "entropy:balanced"
PARTICIPATION_OPTIONS: dict[str, dict[str, Any]] = {
    "all sites a round": {},
    "half a round": {"site_share": 0.5},
    "any number a round": {"choose": "any-number"},
}
ACCURACY_TOLERANCE = 0.005
"""A round reaches a target accuracy if it is at most this far below it."""


def _get_scenario(result: TrialResult) -> str:
    return result["split"].removeprefix("entropy:")


def count_rounds_to_accuracy(result: TrialResult, target: float) -> int | None:
    """Return the first round whose test accuracy reaches `target`, or None."""
    accuracies = get_round_accuracies(result)
    return next((number for number, accuracy in accuracies.items() if accuracy >= target - ACCURACY_TOLERANCE), None)


def _build_rounds_table(results: TrialResults) -> ReportTable | None:
    rows = []
    for fedavg in results.filter_by(setting=FEDAVG, variant=""):
        target = max(get_round_accuracies(fedavg).values())
        fedavg_rounds = count_rounds_to_accuracy(fedavg, target) or 1
        row = [format_case(fedavg), _get_scenario(fedavg), format_percent(target), str(fedavg_rounds)]
        same_split = results.filter_by(
            dataset=fedavg["dataset"], protocol=fedavg["protocol"], variant="", split=fedavg["split"]
        )
        for setting in (FEDDBN, SITE_TUNED):
            if (competitor := same_split.find_first(setting=setting)) is None:
                row.append(MISSING_CELL)
            elif round_count := count_rounds_to_accuracy(competitor, target):
                row.append(f"{round_count} ({round_count / fedavg_rounds - 1:+.0%})")
            else:
                row.append("never")
        rows.append(row)
    note = (
        "The paper claims up to 70% fewer. The goal is FedAvg's best accuracy in any round, less half a point. "
        "FEDDBN's hub trains on labelled rows of its own in every round, which costs no communication. "
        "'Tuned at the sites' has its pre-training and attention without those rows; both its stages count."
    )
    header = ["Data", "Scenario", "FedAvg's best, %", FEDAVG, FEDDBN, SITE_TUNED.capitalize()]
    return ReportTable("Rounds to reach FedAvg's accuracy", header, rows, note, text_column_count=2) if rows else None


def _compute_mean_recalls(results: TrialResults) -> dict[str, dict[int, float]]:
    """Return the mean recall over the runs, by class name and site count."""
    recalls: dict[str, dict[int, float]] = {}
    for group in results.group_by(lambda result: str(result["sites"])).values():
        for name, metrics in group[0]["per_class"].items():
            if metrics["support"]:
                values = np.array([result["per_class"][name]["recall"] for result in group])
                recalls.setdefault(name, {})[group[0]["sites"]] = float(values.mean())
    return recalls


def _build_cost_table(results: TrialResults) -> ReportTable | None:
    columns: TrialColumns = {
        "Data": format_case,
        "Method": lambda result: result["setting"] or format_method(result),
        "Sent and received, kB": lambda result: format_number((result["bytes_up"] + result["bytes_down"]) / 1e3, 0),
        "Site data, kB": lambda result: format_number(result["costs"]["site_row_bytes"] / 1e3, 0),
        "Data-to-traffic ratio": lambda result: format_number(
            result["costs"]["site_row_bytes"] / (result["bytes_up"] + result["bytes_down"]), 2
        ),
        "Weights, kB": lambda result: (
            format_number(result["model_bytes"] / 1e3, 0) if "model_bytes" in result else MISSING_CELL
        ),
        "Hub data, kB": lambda result: format_number(result["costs"]["hub_row_bytes"] / 1e3, 0),
        "CPU time per site, s": lambda result: format_number(result["costs"]["sites_cpu_seconds"] / result["sites"], 2),
        "Hub CPU time, s": lambda result: format_number(
            result["costs"]["cpu_seconds"] - result["costs"]["sites_cpu_seconds"], 2
        ),
    }
    note = (
        "Bytes are those of the busiest site, over the whole run. The paper claims a data-to-traffic ratio of 3.8. "
        "CPU time is a proxy for energy, and includes compilation in a first trial."
    )
    return build_table("Traffic, memory and CPU time", results, columns, note, text_column_count=2)


def build_exhibits(results: TrialResults) -> Iterator[Exhibit | None]:
    competitors = results.filter_by(setting=(FEDDBN, FEDAVG, SITE_TUNED, HUB_ONLY))
    multiclass = results.filter_by(variant="")
    note = "Ten sites, in the balanced scenario. The hub's rows alone show what the sites add to FEDDBN."
    yield build_pivot_table(
        "FEDDBN against FedAvg",
        competitors.filter_by(split=(BALANCED, "iid")),
        format_case,
        lambda result: result["setting"],
        note,
    )
    yield _build_rounds_table(results)
    by_case = competitors.filter_by(variant="", split=(BALANCED, "entropy:basic")).group_by(format_case)
    learning_curves = {
        name: {f"{result['setting']}, {_get_scenario(result)}": get_round_accuracies(result) for result in group}
        for name, group in by_case.items()
    }
    yield plot_lines("Learning curves", learning_curves, "Round", "Accuracy, %")
    scenarios = multiclass.filter_by(setting=(FEDDBN, FEDAVG))
    note = "The paper reports that up to 50% is lost on heterogeneous data."
    yield build_pivot_table(
        "The three scenarios",
        scenarios,
        lambda result: f"{format_case(result)}: {result['setting']}",
        _get_scenario,
        note,
    )
    columns: TrialColumns = {
        "Data": format_case,
        "Scenario": _get_scenario,
        "Sites": lambda result: str(len(result["site_rows"])),
        "Rows at a site": lambda result: f"{min(result['site_rows']):,} to {max(result['site_rows']):,}",
        "Entropy": lambda result: f"{min(result['site_entropy']):.2f} to {max(result['site_entropy']):.2f}",
    }
    yield build_table(
        "The scenarios' sites", scenarios.filter_by(setting=FEDAVG, protocol="paper"), columns, text_column_count=2
    )

    federated = TrialResults([*scenarios.filter_by(split=BALANCED), *multiclass.filter_by(method="forest")])
    compared = TrialResults(
        [*federated, *multiclass.filter_by(method=("dbn", *POOLED_METHODS), arrangement="pooled", setting="")]
    )
    by_label = {
        name: {result["setting"] or format_method(result): result for result in group}
        for name, group in compared.group_by(format_case).items()
    }
    accuracy = {
        name: {"Accuracy": {label: result["accuracy"] for label, result in group.items()}}
        for name, group in by_label.items()
    }
    yield plot_bars(
        "Against pooled methods", accuracy, "Accuracy, %", "FEDDBN, FedAvg and the default forest are federated."
    )
    times = {
        name: {"Time": {label: result["costs"]["cpu_seconds"] for label, result in group.items()}}
        for name, group in by_label.items()
    }
    yield plot_bars(
        "Training times", times, "CPU seconds", "A network's first trial also compiles it.", scale=1, decimals=2
    )

    by_site_count = multiclass.filter_by(setting=next(iter(PARTICIPATION_OPTIONS))).group_by(format_case)
    recalls = {name: _compute_mean_recalls(group) for name, group in by_site_count.items()}
    yield plot_lines(
        "Each class by the number of sites", recalls, "Sites", "Recall, %", "FEDDBN, mean of the runs.", log_axis="x"
    )
    participation = multiclass.filter_by(setting=tuple(PARTICIPATION_OPTIONS), sites=8, run=0)
    yield build_pivot_table(
        "All, half or any number of eight sites", participation, format_case, lambda result: result["setting"]
    )
    extensions = TrialResults(
        [*multiclass.filter_by(setting="asynchronous"), *multiclass.filter_by(method=("gan", "dnn"))]
    )
    yield build_pivot_table(
        "Asynchronous updates, the discriminator and the generator", extensions, format_trial, format_case
    )
    yield _build_cost_table(federated.filter_by(protocol="paper"))
