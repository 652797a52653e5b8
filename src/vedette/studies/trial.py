"""Runs one trial: feature selection, partitioning over the sites, training, and evaluation on the test rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from vedette.federation.simulation import SimulatedTransport, simulate_federation
from vedette.federation.splits import compute_normalised_entropy, partition_table
from vedette.learn.fit import fit_model, start_run
from vedette.learn.metrics import compute_roc_curve, evaluate_probabilities
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.learn.report import EvaluationMetrics
from vedette.learn.rows import get_training_rows
from vedette.learn.selection.select import select_features
from vedette.studies.plan import REFERENCE_METHODS, DatasetCase, SelectionConfig, Trial
from vedette.studies.prepare import (
    DatasetSplit,
    binarize_labels,
    concat_tables,
    drop_columns,
    get_labels,
    keep_columns,
    sample_stratified,
    split_randomly,
)
from vedette.studies.results import TrialCosts, TrialMetrics, TrialResult, TrialSelection
from vedette.tables.table import Table

ROC_POINTS = 200


class _TestMetrics(EvaluationMetrics, total=False):
    roc: list[list[float]]


def _average_metrics(results: Sequence[Mapping[str, Any]]) -> TrialMetrics:
    """Return the mean of each key of `TrialMetrics` over the `results` in which it is not None."""
    means = {}
    for name in TrialMetrics.__annotations__:
        values = [result[name] for result in results if result[name] is not None]
        means[name] = float(np.mean(values)) if values else None
    return cast(TrialMetrics, means)


@dataclass
class TrialRunner:
    """Runs the trials of one case."""

    case: DatasetCase
    split: DatasetSplit
    seed: int
    max_tracked_rows: int | None
    """The approximate number of test rows on which each round is scored, or None for all."""
    _selections: dict[SelectionConfig, TrialSelection] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[str]:
        tables = (self.split.train, self.split.test, *self.split.other_tests.values())
        return sorted({name for table in tables for name in get_labels(table).unique()})

    def _count_class_rows(self, table: Table) -> np.ndarray:
        return np.array([(get_labels(table) == name).sum() for name in self.classes])

    def _run_selection(self, selection: SelectionConfig, table: Table) -> TrialSelection:
        sites = partition_table(
            binarize_labels(table) if selection.is_binary else table, sites=selection.site_count, seed=self.seed
        )
        options = TrainingOptions(select=selection.method, swarm_steps=selection.steps, holdout=0, seed=self.seed)
        run = start_run(simulate_federation(sites, seed=self.seed), options)
        select_features(run)
        return {**run.notes["selection"], "sites": selection.site_count}

    def _get_selection(self, selection: SelectionConfig, table: Table) -> TrialSelection:
        if selection not in self._selections:
            rows = table if self.case.is_audited else concat_tables(table, self.split.test)
            self._selections[selection] = self._run_selection(selection, drop_columns(rows, self.split.forced_columns))
        return self._selections[selection]

    def _predict_probabilities(self, model: Model | Table, test: Table) -> np.ndarray:
        """Return probabilities over `classes`. If `model` is a table, every row gets that table's class frequencies."""
        probabilities = np.zeros((len(test), len(self.classes)))
        if isinstance(model, Table):
            probabilities[:] = self._count_class_rows(model) / len(model)
        else:
            class_indices = [self.classes.index(name) for name in model.schema.classes]
            probabilities[:, class_indices] = model.predict_probabilities(model.schema.encode_features(test.features))
        return probabilities

    def _evaluate_model(self, model: Model | Table, test: Table) -> _TestMetrics:
        probabilities, benign = self._predict_probabilities(model, test), self.split.train.benign
        true_classes = np.searchsorted(self.classes, get_labels(test).to_list())
        result: _TestMetrics = {**evaluate_probabilities(true_classes, probabilities, self.classes, benign)}
        is_attack = ~np.isin(self.classes, benign)
        if 0 < is_attack[true_classes].sum() < len(true_classes):
            curve = np.array(compute_roc_curve(is_attack[true_classes], probabilities[:, is_attack].sum(axis=1)))
            indices = np.searchsorted(curve.sum(axis=0), np.linspace(0, 2, ROC_POINTS))
            result["roc"] = curve[:, np.unique(indices)].round(5).tolist()
        return result

    def _partition_rows(self, trial: Trial, table: Table) -> tuple[dict[str, Table], Table | None]:
        """Return each site's table by name, and the hub's table or None."""
        hub, seed = None, self.seed + trial.run_index
        if trial.hub_fraction:
            parts = split_randomly(table, trial.hub_fraction, np.random.default_rng(seed), audited=False)
            table, hub = (parts.test, None) if trial.is_hub_only else (parts.train, parts.test)
        if self.split.site_column and trial.site_count > 1:
            return partition_table(table, column=self.split.site_column), hub
        return partition_table(table, sites=min(trial.site_count, len(table)), split=trial.split, seed=seed), hub

    def _train_model(
        self, trial: Trial, sites: dict[str, Table], hub: Table | None, costs: TrialCosts
    ) -> Model | Table:
        """Train on `sites` and add to `costs`.

        For `majority`, or one site with one class, return the training table.
        """
        first_table = next(iter(sites.values()))
        if trial.method == "majority" or (len(sites) == 1 and get_labels(first_table).n_unique() == 1):
            return first_table
        seed, options = self.seed + trial.run_index, {"holdout": 0, "novelty": False, **trial.options}
        if trial.tracking:
            tracked_rows = sample_stratified(self.split.test, self.max_tracked_rows, np.random.default_rng(self.seed))
            options |= {"evaluate_on": tracked_rows, "evaluate_sites": trial.tracking == "sites"}
        # No paper uses secure aggregation. It would not change the metrics, but it would change the costs.
        federation = simulate_federation(
            sites, seed=seed, masks=False, conduct=dict(zip(sites, trial.conduct, strict=False))
        )
        start_time = time.process_time()
        model = fit_model(federation, TrainingOptions(method=trial.method, seed=seed, **options), hub)
        assert isinstance(federation.transport, SimulatedTransport)
        costs["cpu_seconds"] += time.process_time() - start_time
        costs["sites_cpu_seconds"] += federation.transport.cpu_seconds
        row_bytes = (get_training_rows(worker.site).x.nbytes for worker in federation.transport.workers.values())
        costs["site_row_bytes"] = max(costs["site_row_bytes"], *row_bytes)
        costs["hub_row_bytes"] = 4 * len(hub) * hub.features.width if hub else 0
        return model

    def run_trial(self, trial: Trial) -> tuple[TrialResult, TrialCosts]:
        """Return the trial's entry in `results.json`, which is deterministic, and its costs."""
        table = self.split.train if trial.method in REFERENCE_METHODS else self.split.balanced or self.split.train
        selection, risk = None, None
        if trial.selection:
            selection = self._get_selection(trial.selection, table)
            table = keep_columns(table, [*selection["kept"], *self.split.forced_columns])
        if trial.records_risk:
            risk = self._run_selection(SelectionConfig("correlation", trial.site_count), table)["with_attack"]
        sites, hub = self._partition_rows(trial, table)
        costs = TrialCosts(cpu_seconds=0.0, sites_cpu_seconds=0.0, site_row_bytes=0.0, hub_row_bytes=0.0)
        groups = [{name: rows} for name, rows in sites.items()] if trial.is_local_only else [sites]
        models = [self._train_model(trial, group, hub, costs) for group in groups]
        model_metrics = [self._evaluate_model(model, self.split.test) for model in models]
        result: TrialResult = {
            "dataset": trial.case.dataset,
            "protocol": trial.case.protocol,
            "variant": trial.case.variant,
            "method": trial.method,
            "setting": trial.setting,
            "arrangement": trial.arrangement,
            "sites": trial.site_count,
            "split": trial.split,
            "run": trial.run_index,
            "options": dict(trial.options),
            "features": table.features.width,
            "site_rows": [len(rows) for rows in sites.values()],
            "site_entropy": [abs(compute_normalised_entropy(self._count_class_rows(rows))) for rows in sites.values()],
            "history": [],
            **_average_metrics(model_metrics),
            "other_tests": {
                name: _average_metrics([self._evaluate_model(model, test) for model in models])
                for name, test in self.split.other_tests.items()
            },
            "warnings": [],
        }
        if trial.is_local_only:
            by_site = zip(sites, model_metrics, strict=True)
            result["each_site"] = {site: _average_metrics([metrics]) for site, metrics in by_site}
        else:
            result = cast(TrialResult, {**result, **model_metrics[0], **_get_training_details(models[0])})
        if selection is not None:
            result["selection"] = selection
        if risk is not None:
            result["risk"] = risk
        return result, costs


def _get_training_details(model: Model | Table) -> dict[str, object]:
    """Return the entries of the training report that `TrialResult` has, and the size of a network's weights."""
    if isinstance(model, Table):
        return {}
    keys = ("history", "round_trips", "bytes_up", "bytes_down", "balancing")
    details = {name: value for name, value in model.training.items() if name in keys}
    weights = getattr(model.classifier, "weights", None)
    return details if weights is None else details | {"model_bytes": weights.nbytes}
