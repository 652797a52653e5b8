"""Decide whether a site adopts a model from its hub, by testing it on the site's own rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vedette.learn.model import Model
from vedette.support.errors import UserError
from vedette.support.plurals import format_count
from vedette.tables.table import Table

MIN_HOLDOUT_ROWS = 20
"""A class with fewer held-out rows is tested on all its rows."""
NOVELTY_LIMIT_FACTOR = 5
"""Multiplies the false alarm limit for a model without a classifier.

A novelty detector flags a fraction of benign rows by design, and its findings must accumulate before they alert.
"""
MIN_INCIDENT_BUDGET = 2
"""A new model may add this many false incidents, or one for each day of the site's traffic if that is more."""

type IncidentCounter = Callable[[Model | None], int]
"""Returns the number of incidents that a watch with this model raises on the site's benign traffic."""


@dataclass(frozen=True)
class AdoptionLimits:
    false_alarms: float = 0.02
    """The maximum fraction of the site's benign test rows that a new model may predict as attacks."""
    recall_drop: float = 0.05
    """The maximum decrease in the detection rate of any attack class that the site has."""


class AdoptionDecision(NamedTuple):
    is_adopted: bool
    reason: str


def _predict_attacks(model: Model, table: Table) -> np.ndarray:
    """Return which rows of `table` the model predicts as attacks."""
    x = model.schema.encode_features(table.features)
    if model.classifier is not None:
        return ~model.schema.is_benign[model.predict_probabilities(x).argmax(axis=1)]
    assert model.novelty is not None
    return model.novelty.compute_scores(x) > model.novelty.threshold


def _select_test_rows(table: Table, is_held_out: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a mask of the benign test rows, and a mask of the test rows of each attack class."""

    def prefer_held_out(mask: np.ndarray) -> np.ndarray:
        return mask & is_held_out if (mask & is_held_out).sum() >= MIN_HOLDOUT_ROWS else mask

    if (labels := table.labels) is None:
        return prefer_held_out(np.ones(len(table), bool)), {}
    attacks = sorted(set(labels.unique().drop_nulls()) - set(table.benign))
    is_benign = labels.is_in(table.benign).fill_null(False).to_numpy()
    return prefer_held_out(is_benign), {name: prefer_held_out(labels.eq_missing(name).to_numpy()) for name in attacks}


def decide_adoption(
    new_model: Model,
    current_model: Model | None,
    table: Table | None,
    limits: AdoptionLimits,
    count_incidents: IncidentCounter | None = None,
) -> AdoptionDecision:
    """Adopt `new_model` unless it exceeds `limits` on `table`, the site's rows.

    It does not have to improve on `current_model`, so a site with only benign rows still gains the other sites' attack
    classes. With `count_incidents`, it must also stay within the budget of false incidents.
    """
    if table is None or not len(table):
        return AdoptionDecision(True, "this site has no rows to test it on")
    try:
        if new_model.feature_version != table.feature_version:
            raise UserError("It was trained on another kind of input, or another version of the flow features.")
        new_alarms = _predict_attacks(new_model, table)
    except UserError as error:
        return AdoptionDecision(False, f"it cannot read this site's rows. {error}".removesuffix("."))
    try:
        current_alarms = None if current_model is None else _predict_attacks(current_model, table)
    except UserError:
        current_alarms = None
    is_benign, attack_masks = _select_test_rows(
        table, new_model.is_held_out(new_model.schema.encode_features(table.features))
    )

    false_alarm_count, benign_count = int(new_alarms[is_benign].sum()), int(is_benign.sum())
    max_false_alarm_rate = limits.false_alarms * (NOVELTY_LIMIT_FACTOR if new_model.classifier is None else 1)
    summary = f"it calls {false_alarm_count:,} of {format_count(benign_count, 'benign row')} an attack"
    # Up to two false alarms are not significant, and a model with no more than the current one is no regression.
    if false_alarm_count > max(
        max_false_alarm_rate * benign_count, 2, 0 if current_alarms is None else current_alarms[is_benign].sum()
    ):
        return AdoptionDecision(False, f"{summary}, over the budget of {max_false_alarm_rate:.1%}")
    if current_alarms is not None:
        for name, is_tested in attack_masks.items():
            old_recall, new_recall = current_alarms[is_tested].mean(), new_alarms[is_tested].mean()
            if old_recall - new_recall > limits.recall_drop:
                reason = f"it finds {new_recall:.0%} of this site's '{name}' rows"
                return AdoptionDecision(False, f"{reason}, and the model in use {old_recall:.0%}")
    if count_incidents and table.records is not None:
        new_count = count_incidents(new_model)
        current_count = count_incidents(None if current_alarms is None else current_model)
        budget = max(MIN_INCIDENT_BUDGET, len(np.unique(table.records["start"] // 3600)) // 24)
        comparison = f"raises {format_count(new_count, 'incident')} on this site's benign traffic"
        comparison += f", against {current_count:,} now"
        if new_count > current_count + budget:
            return AdoptionDecision(False, f"it {comparison}, over the budget of {budget:,} more")
        summary += f", {comparison}"
    return AdoptionDecision(True, f"{summary}, and loses no attack of this site's")
