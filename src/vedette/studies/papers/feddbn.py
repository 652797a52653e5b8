"""FEDDBN-IDS: a federated deep belief network on AWID, and on NSL-KDD."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from vedette.learn.methods import POOLED_METHODS
from vedette.learn.networks.options import TEXTBOOK
from vedette.studies.plan import (
    Claim,
    ComputeBudget,
    DatasetCase,
    Study,
    Trial,
    build_cases,
    build_counterparts,
    iter_reference_trials,
)
from vedette.studies.prepare import (
    DatasetSplit,
    binarize_labels,
    drop_training_duplicates,
    encode_ordinal,
    sample_stratified,
    split_by_file,
    split_with_published_test,
    undersample_majority,
)
from vedette.studies.report.feddbn import (
    BALANCED,
    FEDAVG,
    FEDDBN,
    HUB_ONLY,
    PARTICIPATION_OPTIONS,
    SITE_TUNED,
    build_exhibits,
)
from vedette.support.plurals import format_count
from vedette.tables.table import Table

DATASETS = ("awid", "nsl-kdd")
SITE_COUNT = 10
TRAINING_OPTIONS = TEXTBOOK | {"optimiser": "sgd", "learning_rate": 0.8, "hidden": (64, 32)}
HUB_FRACTION, HUB_EPOCHS = 0.1, 20


def _get_budget_sizes(budget: ComputeBudget) -> tuple[int | None, int, int]:
    """Return the maximum row count (None for all), the rounds, and the number of runs per site count."""
    return budget.select_value((600, 2, 1), (12_500, 20, 1), (None, 20, 20))


def prepare_split(table: Table, case: DatasetCase, budget: ComputeBudget, rng: np.random.Generator) -> DatasetSplit:
    table = table if case.is_audited else encode_ordinal(table)
    table, rows = binarize_labels(table) if case.variant else table, _get_budget_sizes(budget)[0]
    train, test = split_by_file(table, "-tst/?")
    if test is None:
        split = split_with_published_test(table, rows, 0.2, rng, audited=case.is_audited)
    else:
        split = DatasetSplit(
            sample_stratified(train, rows, rng),
            sample_stratified(drop_training_duplicates(test, train) if case.is_audited else test, rows, rng),
        )
    return replace(split, balanced=undersample_majority(split.train, rng))


def _iter_grid_trials(feddbn: Trial, fedavg: Trial, budget: ComputeBudget) -> Iterator[Trial]:
    """Yield the paper's further experiments: site counts, participation, asynchrony, the GAN and balancing."""
    site_counts = budget.select_value((2,), (2, 4, 8, 16, 32, 64), (2, 4, 8, 16, 32, 64))
    for (setting, participation), site_count, run_index in product(
        PARTICIPATION_OPTIONS.items(), site_counts, range(_get_budget_sizes(budget)[2])
    ):
        if budget.name == "full" or not participation or site_count == 8:
            yield feddbn.derive_trial(
                participation, setting=setting, site_count=site_count, run_index=run_index, tracking=""
            )
    yield feddbn.derive_trial({"asynchronous": True}, setting="asynchronous", tracking="")
    adam = {"optimiser": "adam", "learning_rate": 0.003}
    yield fedavg.derive_trial(adam, method="gan", setting="discriminator", tracking="")
    for balance in ("smote", "generator"):
        yield fedavg.derive_trial(
            adam | {"balance": balance}, method="dnn", setting=f"balanced by {balance}", tracking=""
        )
    yield fedavg.derive_trial(adam, method="dnn", setting="not balanced", tracking="")


def iter_trials(budget: ComputeBudget) -> Iterator[Trial]:
    training = TRAINING_OPTIONS | {"rounds": _get_budget_sizes(budget)[1]}
    datasets = budget.select_value(DATASETS[:1], DATASETS, DATASETS)
    for case in build_cases(*datasets):
        base_trial = Trial(case, "dbn", training, site_count=SITE_COUNT, split=BALANCED, tracking="model")
        with_attention = base_trial.derive_trial({"aggregate": "attention"})
        feddbn = with_attention.derive_trial({"server_epochs": HUB_EPOCHS}, setting=FEDDBN, hub_fraction=HUB_FRACTION)
        fedavg = base_trial.derive_trial({"pretrain_rounds": 0}, setting=FEDAVG)
        for trial, scenario in product((feddbn, fedavg), ("balanced", "basic", "mixed")):
            yield trial.derive_trial(split=f"entropy:{scenario}")
        site_tuned = with_attention.derive_trial({"pretrain_rounds": 2}, setting=SITE_TUNED)
        yield from (site_tuned, site_tuned.derive_trial(split="entropy:basic"))
        hub_options = {"rounds": 1, "local_epochs": HUB_EPOCHS}
        yield fedavg.derive_trial(
            hub_options,
            setting=HUB_ONLY,
            site_count=1,
            split="iid",
            hub_fraction=HUB_FRACTION,
            is_hub_only=True,
            tracking="",
        )
        yield from build_counterparts(site_tuned.derive_trial(setting=""))
        yield from (Trial(case, method) for method in POOLED_METHODS)
        if not case.is_audited or budget.name == "full":
            yield from _iter_grid_trials(feddbn, fedavg, budget)
        yield from iter_reference_trials(case, SITE_COUNT)
        binary_case = replace(case, variant="binary")
        yield from (
            feddbn.derive_trial(case=binary_case, tracking=""),
            fedavg.derive_trial(case=binary_case, tracking=""),
        )
        yield from iter_reference_trials(binary_case, SITE_COUNT)


def _describe_budget(budget: ComputeBudget) -> str:
    rows, rounds, runs = _get_budget_sizes(budget)
    description = (
        f"{f'about {rows:,} rows of a data set at most' if rows else 'all rows'}, {format_count(rounds, 'round')}"
    )
    if budget.name == "full":
        return f"{description}, and {format_count(runs, 'run')} for each number of sites."
    return (
        f"{description} (the paper has 20), and one run for each number of sites (it has 20), under its protocol only."
    )


STUDY = Study(
    "A federated deep belief network on AWID and NSL-KDD",
    "FEDDBN-IDS: federated deep belief network-based wireless network intrusion detection system",
    prepare_split,
    iter_trials,
    _describe_budget,
    claims=tuple(
        Claim(setting, dataset, claim if dataset == "awid" else None, {"setting": setting, "split": BALANCED})
        for dataset in DATASETS
        for setting, claim in ((FEDDBN, 0.99), (FEDAVG, 0.98))
    ),
    build_exhibits=build_exhibits,
    choices=(
        "The abstract claims 88-98% and the results 98-99.5%. We take the conclusion's 99%, and 98% for FedAvg.",
        "NSL-KDD is our addition, as a second test of the method. It, and an AWID sample with no test file, are split "
        "80/20 at random. The test rows are never undersampled.",
        "No layer sizes or optimiser are given. The RBMs have 64 and 32 units, trained by plain gradient descent.",
        "We keep its learning rate of 0.8. Where a site has one batch of rows, FedAvg then oscillates between rounds.",
        "Its 'round size' of 8 is not explained. A site makes one pass over its rows in each round.",
        "The hub holds a tenth of the training rows. After each round it fine-tunes a copy on them for 20 epochs.",
        "FedAvg trains the same network on every site's labels, without pre-training, and the hub holds no rows.",
        "CMFL's threshold is not given. We take 0.45.",
        "The basic scenario splits classes by a Dirichlet draw with alpha 0.3, in place of each device's traffic.",
        "Energy needs a meter, so we report CPU seconds. Memory is what the rows and the weights take.",
    ),
)
