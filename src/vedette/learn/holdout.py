"""A model's results on the hold-out of all sites, from summed counts.

The estimate has two strata. Unseen rows are held out with all their copies, by their hash. Heavy hitters are always
training rows, and count with the hold-out fraction of their copies, as they would in a random sample of the rows.
"""

from collections.abc import Callable

import numpy as np

from vedette.federation.hub import Federation, SiteDropoutError
from vedette.federation.simulation import get_pooled_site
from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, compute_once, register_step
from vedette.learn.intervals import GROUP_COUNT, compute_intervals
from vedette.learn.metrics import compute_confusion_matrix, compute_rates, count_outcomes, summarise_confusion
from vedette.learn.model import Model
from vedette.learn.report import HoldoutResults
from vedette.learn.rows import SiteRows, get_holdout_rows, round_holdout_fraction
from vedette.support.bundle import Arrays
from vedette.support.messages import log

type Predictor = Callable[[np.ndarray], np.ndarray]
"""Maps rows of all the schema's columns to class probabilities."""


def get_holdout_spec(classes: int, **_: object) -> ReplySpec:
    """Describe the result of `score_holdout` for a model with `classes` classes."""
    matrix = ArraySpec(np.int64, (classes, classes))
    return {"confusion": matrix, "repeated": matrix}


def _predict_classes(predict: Predictor, x: np.ndarray) -> np.ndarray:
    return predict(x).argmax(axis=1) if len(x) else np.empty(0, np.int64)


def _score_repeated_rows(site: SiteContext, predict: Predictor, class_count: int) -> np.ndarray:
    state = site.state[SiteRows]
    rows, copies = state.repeated, state.repeated_copies
    return compute_confusion_matrix(rows.y, _predict_classes(predict, rows.x), class_count, copies).astype(np.int64)


def score_holdout(site: SiteContext, predict: Predictor, class_count: int) -> Arrays:
    """Return the confusion matrices of the site's unseen rows, and of all copies of its heavy hitters."""
    rows = get_holdout_rows(site).select_labelled()
    confusion = compute_confusion_matrix(rows.y, _predict_classes(predict, rows.x), class_count)
    return {"confusion": confusion, "repeated": _score_repeated_rows(site, predict, class_count)}


def scale_repeated_counts(counts: np.ndarray, holdout_fraction: float) -> np.ndarray:
    """Return how many of these copies of heavy hitters a random hold-out of `holdout_fraction` would contain."""
    return np.rint(counts * round_holdout_fraction(holdout_fraction)).astype(np.int64)


def _score_model(site: SiteContext, model: Model) -> Arrays:
    """Return the arrays of `score_holdout`, and `count_outcomes` of the unseen rows in each hash group."""
    rows, is_benign = get_holdout_rows(site).select_labelled(), model.schema.is_benign
    class_count, predicted = len(is_benign), _predict_classes(model.predict_probabilities, rows.x)
    groups = (rows.hashes >> np.uint64(32)) % np.uint64(GROUP_COUNT)
    masks = (groups == group for group in range(GROUP_COUNT))
    confusions = (compute_confusion_matrix(rows.y[mask], predicted[mask], class_count) for mask in masks)
    return {
        "confusion": compute_confusion_matrix(rows.y, predicted, class_count),
        "repeated": _score_repeated_rows(site, model.predict_probabilities, class_count),
        "groups": np.stack([count_outcomes(confusion, is_benign) for confusion in confusions]),
    }


def load_model_array(model_bytes: np.ndarray) -> Model:
    """Return the model in `model_bytes`, a model file as a uint8 array, which is how a step receives it."""
    return Model.from_bytes(model_bytes.tobytes())


def _get_evaluation_spec(class_count: int, **_: object) -> ReplySpec:
    return get_holdout_spec(class_count) | {"groups": ArraySpec(np.int64, (GROUP_COUNT, 4, class_count))}


@register_step(_get_evaluation_spec)
def evaluate_holdout(site: SiteContext, *, model_bytes: np.ndarray, class_count: int) -> Arrays:
    """Score the model on the site's hold-out. `class_count` only sizes the reply."""
    return _score_model(site, compute_once(load_model_array, model_bytes))


def _is_consistent(total: Arrays, is_benign: np.ndarray) -> bool:
    groups = total["groups"]
    return (
        all((counts >= 0).all() for counts in total.values())
        and np.array_equal(groups.sum(axis=0), count_outcomes(total["confusion"], is_benign))
        # Correct predictions cannot exceed the true rows or the predictions, nor alarms the true rows.
        and bool((groups[:, [0, 0, 3]] <= groups[:, [1, 2, 1]]).all())
    )


def compute_holdout_results(federation: Federation, model: Model, holdout_fraction: float) -> HoldoutResults | None:
    """Return the results of `model`, or None if the counts are inconsistent or a site drops out.

    The sum is not retried after a dropout, because the difference of the two totals would be that site's counts.
    """
    classes, is_benign = model.schema.classes, model.schema.is_benign
    if site := get_pooled_site(federation):  # The pooled methods' classifiers cannot be serialized.
        total = _score_model(site, model)
    else:
        blob = Model(model.schema, model.classifier, selected_columns=model.selected_columns).to_bytes()
        try:
            total = federation.sum(
                evaluate_holdout, model_bytes=np.frombuffer(blob, np.uint8), class_count=len(classes)
            )
        except SiteDropoutError as dropout:
            log.warning("The model is complete, but has no hold-out results. %s", dropout)
            return None
    if not _is_consistent(total, is_benign):
        log.warning("The hold-out results are omitted: their counts are inconsistent, so a site's reply is false.")
        return None
    unseen, repeated = total["confusion"], scale_repeated_counts(total["repeated"], holdout_fraction)
    metrics = summarise_confusion(unseen + repeated, classes, model.schema.benign)
    for name, row_count in zip(classes, repeated.sum(axis=1).tolist(), strict=True):
        metrics["per_class"][name]["repeated_rows"] = row_count
    return {
        **metrics,
        "intervals": compute_intervals(total["groups"], count_outcomes(repeated, is_benign), is_benign),
        "repeated_rows": int(repeated.sum()),
        "unseen": {"rows": int(unseen.sum()), **compute_rates(count_outcomes(unseen, is_benign), is_benign)},
    }
