"""Classification metrics. A class is an index into a list of class names; `report` describes the results."""

from collections.abc import Sequence

import numpy as np

from vedette.learn.report import ConfusionMetrics, EvaluationMetrics, OverallRates


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, class_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return row counts, or sums of `weights`, with shape (true classes, predicted classes)."""
    cells = labels.astype(np.int64) * class_count + predicted
    return np.bincount(cells, weights, class_count**2).reshape(class_count, class_count)


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def count_outcomes(confusion: np.ndarray, is_benign: np.ndarray) -> np.ndarray:
    """Return four counts per class: correct predictions, true rows, predictions, and true rows predicted as attacks."""
    alarms = confusion[:, ~is_benign].sum(axis=1)
    return np.stack([np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0), alarms])


def compute_rates(outcomes: np.ndarray, is_benign: np.ndarray) -> OverallRates:
    """Return the overall metrics for `outcomes`, a result of `count_outcomes`.

    Macro-F1 averages over the classes that have true rows, so every model is scored on the same classes. A prediction
    of any other class lowers the recall of the row's true class.
    """
    correct, support, predicted, alarms = outcomes
    is_tested, is_attack = support > 0, ~is_benign
    f1_scores = 2 * correct[is_tested] / (support + predicted)[is_tested]
    detection_rate = _compute_ratio(alarms[is_attack].sum(), support[is_attack].sum())
    return {
        "accuracy": _compute_ratio(correct.sum(), support.sum()),
        "macro_f1": _compute_ratio(f1_scores.sum(), len(f1_scores)),
        "detection_rate": detection_rate if is_benign.any() else None,
        "false_alarm_rate": _compute_ratio(alarms[is_benign].sum(), support[is_benign].sum()),
    }


def summarise_confusion(confusion: np.ndarray, classes: Sequence[str], benign: Sequence[str] = ()) -> ConfusionMetrics:
    """Return the metrics of `confusion`. `classes` names its rows, and `benign` lists those that are not attacks."""
    is_benign = np.isin(classes, benign)
    outcomes = count_outcomes(confusion, is_benign)
    correct, support, predicted, _ = outcomes
    f1_scores = 2 * correct / np.maximum(support + predicted, 1)
    recalls = correct[support > 0] / support[support > 0]
    return {
        "rows": int(support.sum()),
        **compute_rates(outcomes, is_benign),
        "g_mean": float(np.prod(recalls ** (1 / len(recalls)))) if len(recalls) else None,
        "per_class": {
            name: {
                "precision": _compute_ratio(correct[index], predicted[index]),
                "recall": _compute_ratio(correct[index], support[index]),
                "f1": float(f1_scores[index]) if support[index] else None,
                "support": int(support[index]),
            }
            for index, name in enumerate(classes)
        },
        "classes": list(classes),
        "confusion": confusion.tolist(),
    }


def _count_positives_by_score(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and false positive counts with each distinct score as the threshold, in descending order."""
    order = np.argsort(-scores)
    last_indices = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true_positives = np.cumsum(is_positive[order])[last_indices]
    return true_positives, last_indices + 1 - true_positives


def compute_roc_curve(is_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false-positive and true-positive rates. `is_positive` must contain both values."""
    true_positives, false_positives = _count_positives_by_score(is_positive, scores)
    return np.append(0, false_positives / false_positives[-1]), np.append(0, true_positives / true_positives[-1])


def compute_curve_areas(is_positive: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the area under the ROC curve and the average precision. `is_positive` must contain both values."""
    true_positives, false_positives = _count_positives_by_score(is_positive, scores)
    area = np.trapezoid(np.append(0, true_positives), np.append(0, false_positives))
    precisions = true_positives / (true_positives + false_positives)
    average_precision = np.diff(true_positives, prepend=0) @ precisions / true_positives[-1]
    return float(area / true_positives[-1] / false_positives[-1]), float(average_precision)


def evaluate_probabilities(
    labels: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], benign: Sequence[str] = ()
) -> EvaluationMetrics:
    """Return `summarise_confusion` with the log loss, and with the mean one-versus-rest curve areas."""
    confusion = compute_confusion_matrix(labels, probabilities.argmax(axis=1), len(classes))
    roc_auc = pr_auc = None
    if len(tested_classes := np.unique(labels)) > 1:
        areas = [compute_curve_areas(labels == index, probabilities[:, index]) for index in tested_classes]
        roc_auc, pr_auc = np.mean(areas, axis=0).tolist()
    true_class_probabilities = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return {
        **summarise_confusion(confusion, classes, benign),
        "roc_auc": roc_auc,
        "pr_auc": pr_auc,
        "log_loss": _compute_ratio(-np.log(true_class_probabilities.clip(1e-15, 1)).sum(), len(labels)),
    }
