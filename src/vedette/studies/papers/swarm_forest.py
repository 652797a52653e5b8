"""Feature selection by particle swarm and by Bat, on WUSTL-IIoT-2021, and on WUSTL-EHMS and NSL-KDD."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from vedette.studies.exhibits import Exhibit, TrialColumns, build_pivot_table, build_table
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
    cap_class_sizes,
    drop_columns,
    encode_ordinal,
    sample_stratified,
    split_by_file,
    split_randomly,
    split_with_published_test,
)
from vedette.studies.report.plots import plot_confusions, plot_lines
from vedette.studies.results import TrialResult, TrialResults, format_case, format_dataset, format_method
from vedette.tables.table import Table

DATASETS = ("wustl-iiot-2021", "wustl-ehms", "nsl-kdd")
DROPPED_COLUMNS = ("StartTime", "LastTime", "SrcAddr", "DstAddr", "sIpId", "dIpId")
SWARMS = {"PSO": "pso", "Bat": "bat"}
CLASSIFIERS = ("random-forest", "knn", "mlp")
ALL_FEATURES, SITE_COUNT, RESAMPLE_FRACTION = "all features", 5, 0.2


def _get_budget_sizes(budget: ComputeBudget) -> tuple[int | None, int]:
    """Return the maximum row count (None for all) and the number of swarm iterations."""
    return budget.select_value((600, 2), (150_000, 30), (None, 100))


def prepare_split(table: Table, case: DatasetCase, budget: ComputeBudget, rng: np.random.Generator) -> DatasetSplit:
    table, rows = drop_columns(table, DROPPED_COLUMNS), _get_budget_sizes(budget)[0]
    if case.is_audited:
        split = split_with_published_test(table, rows, 0.2, rng, audited=True)
        return replace(split, balanced=cap_class_sizes(split.train, RESAMPLE_FRACTION, rng))
    training, published = split_by_file(encode_ordinal(table), r"kddtest\+")
    split = split_randomly(
        cap_class_sizes(sample_stratified(training, rows, rng), RESAMPLE_FRACTION, rng), 0.2, rng, audited=False
    )
    return replace(split, other_tests={"KDDTest+": published} if published else {})


def iter_trials(budget: ComputeBudget) -> Iterator[Trial]:
    steps = _get_budget_sizes(budget)[1]
    selections = {ALL_FEATURES: None} | {name: SelectionConfig(swarm, steps=steps) for name, swarm in SWARMS.items()}
    for case in build_cases(*budget.select_value(DATASETS[:1], DATASETS, DATASETS)):
        for method, (setting, selection) in product(CLASSIFIERS, selections.items()):
            yield Trial(case, method, setting=setting, selection=selection)
        for name, swarm in SWARMS.items():
            federated = SelectionConfig(swarm, SITE_COUNT, steps=steps)
            yield Trial(case, "random-forest", setting=f"federated {name}", selection=federated)
        _, alone = build_counterparts(
            Trial(case, "random-forest", setting="Bat", site_count=SITE_COUNT, selection=selections["Bat"])
        )
        yield alone
        yield from iter_reference_trials(case, SITE_COUNT)


def _format_selected_features(result: TrialResult) -> str:
    selected = result["selection"]["kept"]
    return f"{len(selected)} of {result['selection']['among']}: {', '.join(selected)}"


def build_exhibits(results: TrialResults) -> Iterator[Exhibit | None]:
    pooled = results.filter_by(method=CLASSIFIERS, arrangement="pooled")
    note = f"A federated swarm sums the k-NN errors of {SITE_COUNT} sites. The classifier is pooled in every column."
    yield build_pivot_table(
        "Each classifier on each subset",
        pooled,
        lambda result: f"{format_case(result)}: {format_method(result)}",
        lambda result: result["setting"],
        note,
    )
    forests = pooled.filter_by(method="random-forest")
    searches = TrialResults(result for result in forests if "selection" in result)
    fitness = {
        name: {result["setting"]: dict(enumerate(result["selection"]["fitness"])) for result in group}
        for name, group in searches.group_by(format_case).items()
    }
    note = "The k-NN's error, plus a penalty per feature. A site has fewer rows, so a federated swarm's is higher."
    yield plot_lines("Convergence", fitness, "Iteration", "Best fitness", note, scale=1)
    columns: TrialColumns = {
        "Data": format_case,
        "Swarm": lambda result: result["setting"],
        "Features": _format_selected_features,
    }
    yield build_table("The chosen features", searches.filter_by(setting=tuple(SWARMS)), columns, text_column_count=3)
    shown = forests.filter_by(protocol=PAPER, setting=(ALL_FEATURES, *SWARMS))
    matrices = {f"{format_dataset(result)}, {result['setting']}": result for result in shown}
    yield plot_confusions(
        "The random forest, under the paper protocol",
        matrices,
    )


def _describe_budget(budget: ComputeBudget) -> str:
    rows, steps = _get_budget_sizes(budget)
    amount = f"about {rows:,} rows of a data set at most" if rows else "all rows"
    return f"{amount}, and {steps} iterations of a swarm of 10."


STUDY = Study(
    "Feature selection by particle swarm and Bat, on WUSTL-IIoT-2021",
    "Gaber et al. 2023, Industrial Internet of Things Intrusion Detection Method Using Machine Learning and "
    "Optimization Techniques",
    prepare_split,
    iter_trials,
    _describe_budget,
    claims=tuple(
        Claim(
            "Bat, random forest",
            dataset,
            0.9999 if dataset == DATASETS[0] else None,
            {"method": "random-forest", "setting": "Bat", "arrangement": "pooled"},
        )
        for dataset in DATASETS
    ),
    build_exhibits=build_exhibits,
    choices=(
        "WUSTL-EHMS and NSL-KDD are our additions, as further tests of the method.",
        "We read the 20% resampling as a cap on each class, which fits the paper's confusion matrices. It never goes "
        "below 50 rows. The paper protocol resamples before the split; the audited one resamples the training rows.",
        "The paper's text, as we have it, lacks the swarm's size and constants. We take 10 members and the usual ones.",
        "Fitness is 0.99 of the k-NN's error and 0.01 of the fraction of features kept, on about 4,000 rows.",
        "Both of the paper's subsets hold IdleTime, which looks like a clock. The audited protocol drops it.",
        "The classifiers are scikit-learn's with their defaults, but for k = 4 and at most 100 epochs of the MLP.",
    ),
)
