"""Scoring and recording of each round. Only validation rows can end a run; hold-out and test rows are just reported."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vedette.federation.hub import SiteDropoutError
from vedette.learn.holdout import scale_repeated_counts
from vedette.learn.metrics import compute_confusion_matrix, summarise_confusion
from vedette.learn.networks.predict import Network
from vedette.learn.networks.steps import score_network
from vedette.learn.report import ModelScores, RoundReport
from vedette.learn.rounds.aggregation import cap_row_counts
from vedette.learn.rounds.loop import RoundResult
from vedette.learn.rows import EncodedRows
from vedette.learn.run import TrainingRun
from vedette.learn.schema import Schema
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.tables.table import Table


def encode_labelled_rows(schema: Schema, table: Table, source_name: str) -> EncodedRows:
    """Return the encoded rows of `table` whose class is in `schema`. `source_name` names the table in errors."""
    y = np.empty(0, np.int32) if table.labels is None else schema.encode_labels(table.labels)
    if not (y >= 0).any():
        raise UserError(
            f"The rows given as {source_name} have none of the sites' classes ({format_list(schema.classes)})."
        )
    return EncodedRows(schema.encode_features(table.features), y, np.zeros(len(y), np.uint64)).select_labelled()


@dataclass
class HistoryRecorder:
    run: TrainingRun
    network: Network
    """Supplies the architecture and the encoding. Its weights are ignored."""

    @cached_property
    def _test_rows(self) -> EncodedRows:
        return encode_labelled_rows(self.run.schema, self.run.options.evaluate_on, "evaluate_on")

    def _compute_scores(self, confusion: np.ndarray) -> ModelScores:
        summary = summarise_confusion(confusion.clip(0), self.run.schema.classes)
        return {"accuracy": summary["accuracy"], "macro_f1": summary["macro_f1"]}

    def _score_test_rows(self, weights: np.ndarray) -> ModelScores:
        predicted = replace(self.network, weights=weights).predict_probabilities(self._test_rows.x).argmax(axis=1)
        return self._compute_scores(
            compute_confusion_matrix(self._test_rows.y, predicted, len(self.run.schema.classes))
        )

    def _merge_strata(self, reply: Arrays) -> np.ndarray:
        return reply["confusion"] + scale_repeated_counts(reply["repeated"], self.run.options.holdout)

    def _collect_confusions(
        self, result: RoundResult, weights: np.ndarray, *, validation: bool
    ) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
        """Score `weights` at the sites, on the `validation` rows or else the hold-out.

        Returns the total confusion matrix, or None if it is unavailable, and the per-site matrices if they are allowed.
        """
        federation, options = self.run.federation, self.run.options
        arguments: dict[str, Any] = {
            "weights": weights,
            "classes": len(self.run.schema.classes),
            "validation": validation,
        }
        allows_each = all(metadata.policy.allow_each for metadata in federation.site_metadata.values())
        if not (options.find_unmasked_option() or (allows_each and options.per_site and not validation)):
            try:
                return self._merge_strata(federation.sum(score_network, **arguments)), {}
            except SiteDropoutError:
                return None, {}
        absent = {*result.missing, *self.run.notes.get("screened", ())}
        sites = [site for site in federation.sites if site not in absent]
        replies = federation.each(score_network, sites=sites, deadline=options.round_deadline, **arguments)
        counts = {site: {name: array.clip(0).astype(float) for name, array in reply.items()} for site, reply in replies}
        if not counts:
            return None, {}
        confusions = np.stack([counts[site]["confusion"] for site in sorted(counts)])
        if options.screen and validation:  # Otherwise, one site could end the run with inflated counts.
            rows = np.maximum(confusions.sum(axis=(1, 2)), 1)
            confusions *= (cap_row_counts(rows) / rows)[:, None, None]
        repeated = np.sum([reply["repeated"] for reply in counts.values()], axis=0)
        total = {"confusion": confusions.sum(axis=0), "repeated": repeated}
        return self._merge_strata(total), {site: self._merge_strata(reply) for site, reply in counts.items()}

    def has_reached_target(self, result: RoundResult, weights: np.ndarray) -> bool:
        """Return whether `weights` reach the `target` accuracy, and set `result.validation_accuracy`."""
        options = self.run.options
        if options.target is None:
            return False
        confusion = (
            result.confusion if options.asynchronous else self._collect_confusions(result, weights, validation=True)[0]
        )
        result.validation_accuracy = None if confusion is None else self._compute_scores(confusion)["accuracy"]
        return result.validation_accuracy is not None and result.validation_accuracy >= options.target

    def record_round(self, stage: str, result: RoundResult, weights: np.ndarray | None) -> None:
        """Append `result` to the run's history, with the scores of the classifier `weights` unless that is None."""
        options = self.run.options
        entry = RoundReport(
            stage=stage, round=result.number, loss=result.loss, seconds=result.seconds, complete=not result.missing
        )
        if result.is_abandoned:
            entry["abandoned"] = True
        if result.missing:
            entry["missing"] = result.missing
        if result.excluded:
            entry["left_out"] = result.excluded
        if result.validation_accuracy is not None:
            entry["validation_accuracy"] = result.validation_accuracy
        if len(set(result.requested_sites)) < len(self.run.federation.sites):
            entry["asked"] = sorted(set(result.requested_sites))
        sites = {site: metrics.copy() for site, metrics in result.site_metrics.items()}
        if weights is not None and options.holdout:
            total, site_confusions = self._collect_confusions(result, weights, validation=False)
            entry.update(ModelScores(accuracy=None, macro_f1=None) if total is None else self._compute_scores(total))
            for site, confusion in site_confusions.items():
                sites.setdefault(site, {}).update(self._compute_scores(confusion))
        if weights is not None and options.evaluate_on is not None:
            entry["test"] = self._score_test_rows(weights)
            if weights is result.weights:
                for site, local_weights in result.local_weights.items():
                    sites[site]["test"] = self._score_test_rows(local_weights)
        if sites and options.per_site:
            entry["sites"] = dict(sorted(sites.items()))
        self.run.history.append(entry)
