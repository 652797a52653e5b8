"""FedAvg with a CNN and an LSTM on Edge-IIoTset."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from vedette.learn.networks.options import TEXTBOOK
from vedette.studies.exhibits import Exhibit, TrialColumns, build_table, format_percent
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
from vedette.studies.prepare import (
    DatasetSplit,
    drop_columns,
    drop_duplicates,
    drop_incomplete_rows,
    sample_stratified,
    split_randomly,
)
from vedette.studies.report.plots import plot_bars, plot_lines, plot_roc_curves
from vedette.studies.report.sections import build_class_table
from vedette.studies.results import (
    TrialResult,
    TrialResults,
    format_arrangement,
    format_method,
    format_trial,
    get_round_accuracies,
)
from vedette.support.plurals import format_count
from vedette.tables.table import Table

DROPPED_COLUMNS = (
    *("tcp.payload", "tcp.options", "tcp.len", "tcp.flags.ack", "tcp.flags", "tcp.connection.rst"),
    *("tcp.connection.fin", "tcp.checksum", "tcp.ack_raw", "tcp.ack", "arp.dst.proto_ipv4", "ip.dst_host"),
    *("ip.src_host", "frame.time"),
)
NETWORKS = {
    "cnn": {"filters": (16, 32), "kernel": 5, "pooling": "average", "hidden": (120, 120, 120), "dropout": 0.1},
    "lstm": {"hidden": (40, 40), "lstm_inputs": 4, "dropout": 0.3},
}
TRAINING_OPTIONS = TEXTBOOK | {"learning_rate": 0.01, "l2": 1e-5, "balance": "smote"}
NON_IID_SPLIT = "dirichlet:0.3"


def _get_budget_sizes(budget: ComputeBudget) -> tuple[int | None, int, int]:
    """Return the maximum row count (None for all), the rounds and the local epochs."""
    return budget.select_value((600, 2, 1), (12_500, 10, 2), (None, 50, 20))


def prepare_split(table: Table, case: DatasetCase, budget: ComputeBudget, rng: np.random.Generator) -> DatasetSplit:
    table = table if case.is_audited else drop_incomplete_rows(drop_duplicates(table))
    table = sample_stratified(drop_columns(table, DROPPED_COLUMNS), _get_budget_sizes(budget)[0], rng)
    return split_randomly(table, 0.2, rng, audited=case.is_audited)


def iter_trials(budget: ComputeBudget) -> Iterator[Trial]:
    _, rounds, epochs = _get_budget_sizes(budget)
    for case in build_cases("edge-iiotset"):
        for method, network in NETWORKS.items():
            options = TRAINING_OPTIONS | network | {"rounds": rounds, "local_epochs": epochs}
            base_trial = Trial(case, method, options, site_count=3, selection=SelectionConfig("rfe"), tracking="sites")
            for site_count, split in product(budget.select_value([3], [3, 9, 15], [3, 9, 15]), ("iid", NON_IID_SPLIT)):
                yield base_trial.derive_trial(site_count=site_count, split=split)
            yield from build_counterparts(base_trial)
        yield from iter_reference_trials(case, site_count=3)


def _format_best_worst_global(result: TrialResult, round_index: int) -> str:
    entry = result["history"][round_index]
    site_accuracies = [metrics["test"]["accuracy"] or 0.0 for metrics in entry["sites"].values() if "test" in metrics]
    return " / ".join(map(format_percent, (max(site_accuracies), min(site_accuracies), entry["test"]["accuracy"])))


def build_exhibits(results: TrialResults) -> Iterator[Exhibit | None]:
    networks = results.filter_by(method=tuple(NETWORKS))
    federated = networks.filter_by(arrangement="federated")
    by_protocol = results.group_by(lambda result: result["protocol"].title())
    sampling_note = "Under a reduced budget, each round is scored on a part of the test rows."
    for protocol, group in federated.group_by(lambda result: result["protocol"]).items():
        columns: TrialColumns = {
            "Network": format_method,
            "Sites": format_arrangement,
            "After round 1": partial(_format_best_worst_global, round_index=0),
            f"After round {len(group[0]['history'])}": partial(_format_best_worst_global, round_index=-1),
        }
        note = (
            f"Accuracy in percent, of the best site's own model / the worst site's / the global model. {sampling_note}"
        )
        yield build_table(
            f"Best site, worst site and global model: {protocol}", group, columns, note, text_column_count=2
        )
    yield build_class_table(
        "Pooled training, class by class: paper", networks.filter_by(protocol=PAPER, arrangement="pooled")
    )
    panels = networks.group_by(lambda result: f"{format_method(result)}, {result['protocol']}")
    learning_curves = {
        name: {format_arrangement(result): get_round_accuracies(result) for result in group}
        for name, group in panels.items()
    }
    yield plot_lines("Learning curves", learning_curves, "Round", "Accuracy, %", sampling_note)
    rocs = {
        name: {
            format_trial(result): result.get("roc", ()) for result in group.filter_by(sites=3, arrangement="federated")
        }
        for name, group in by_protocol.items()
    }
    yield plot_roc_curves("ROC: any attack against normal rows", rocs)
    times = {
        name: {
            split: {f"{result['sites']} sites": result["costs"]["cpu_seconds"] for result in subset}
            for split, subset in splits
        }
        for name, group in federated.filter_by(protocol=PAPER).group_by(format_method).items()
        if (splits := group.group_by(lambda result: result["split"]).items())
    }
    note = "All sites and the hub together, with the scoring of each round. A network's first trial also compiles it."
    yield plot_bars("Training time by the number of sites", times, "CPU seconds", note, scale=1)


def _describe_budget(budget: ComputeBudget) -> str:
    rows, rounds, epochs = _get_budget_sizes(budget)
    description = (
        f"{f'about {rows:,}' if rows else 'all'} rows, and {format_count(rounds, 'round')} of "
        f"{format_count(epochs, 'local epoch')}."
    )
    return description if budget.name == "full" else f"{description} The paper has 157,800 rows, and 50 rounds of 20."


def _build_claim(description: str, accuracy: float, method: str, site_count: int, split: str = "iid") -> Claim:
    criteria = {"method": method, "sites": site_count, "split": split, "arrangement": ("pooled", "federated")}
    return Claim(description, "edge-iiotset", accuracy, criteria)


STUDY = Study(
    "FedAvg with a CNN and an LSTM on Edge-IIoTset",
    "A Federated Learning-Based Approach for Improving Intrusion Detection in Industrial Internet of Things Networks",
    prepare_split,
    iter_trials,
    _describe_budget,
    claims=(
        _build_claim("LSTM, 3 sites", 0.9237, "lstm", 3),
        _build_claim("LSTM, 3 sites, non-IID", 0.9187, "lstm", 3, NON_IID_SPLIT),
        _build_claim("LSTM, pooled", 0.9392, "lstm", 1),
        _build_claim("CNN, 3 sites", 0.9127, "cnn", 3),
        _build_claim("CNN, 3 sites, non-IID", 0.9058, "cnn", 3, NON_IID_SPLIT),
    ),
    build_exhibits=build_exhibits,
    choices=(
        "The abstract's 92.49% is the best site's own model. We compare with the global model's figures in Table 5.",
        "Its 93.92% pooled does not fit its own Table 4, whose recalls, weighted by Table 2's test rows, give 77% for "
        "the LSTM and 76% for the CNN. We compare with 93.92% all the same.",
        "The paper gives ranges for its networks, and we take small sizes: convolutions of 16 and 32 filters, three "
        "dense layers of 120 and dropout 0.1; two LSTM layers of 40 units, which read four inputs at each step.",
        "It names no optimiser or strength of L2. We use Adam at 0.01, its lowest rate, and 0.00001.",
        "Recursive elimination has no stated model or count. A small forest ranks the columns, and half of them stay.",
        "Its test counts show no synthetic rows, so SMOTE runs on each site's training rows. It at most doubles them.",
        "Non-IID is not defined. Each class is split over the sites by a Dirichlet distribution with alpha 0.3.",
        "Equation 8 misprints recall. We use TP / (TP + FN).",
    ),
)
