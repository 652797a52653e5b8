import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from vedette.learn.metrics import compute_roc_curve, evaluate_probabilities, summarise_confusion

CLASSES = ["dos", "normal", "scan", "worm"]


@given(st.integers(0, 1000))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.integers(0, 4, 60), range(4))
    weights = rng.integers(1, 6, (64, 4)) + 2 * np.eye(4)[labels]  # Few distinct values, so scores tie.
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    precision, recall, f1, support = oracle.precision_recall_fscore_support(labels, predicted, average=None)
    expected = {
        "accuracy": oracle.accuracy_score(labels, predicted),
        "macro_f1": f1.mean(),
        "g_mean": recall.prod() ** 0.25,
        "detection_rate": oracle.recall_score(labels != 1, predicted != 1),
        "false_alarm_rate": 1 - recall[1],
        "roc_auc": oracle.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "pr_auc": oracle.average_precision_score(np.eye(4)[labels], probabilities),
        "log_loss": oracle.log_loss(labels, probabilities),
    }
    actual = evaluate_probabilities(labels, probabilities, CLASSES, ["normal"])
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert actual["confusion"] == oracle.confusion_matrix(labels, predicted).tolist()
    assert np.allclose([list(c.values()) for c in actual["per_class"].values()], np.c_[precision, recall, f1, support])
    curve = oracle.roc_curve(labels == 0, probabilities[:, 0], drop_intermediate=False)[:2]
    assert np.allclose(compute_roc_curve(labels == 0, probabilities[:, 0]), curve)


def test_a_class_without_rows_has_no_metrics_and_is_not_averaged():
    results = summarise_confusion(np.diag([5, 5, 0, 0]), CLASSES, ["normal"])
    assert results["macro_f1"] == 1
    assert results["per_class"]["scan"] == {"precision": None, "recall": None, "f1": None, "support": 0}


def test_macro_f1_ignores_a_class_that_is_predicted_but_not_tested():
    confusion = np.diag([49, 50, 0, 0])
    confusion[0, 2] = 1
    assert summarise_confusion(confusion, CLASSES)["macro_f1"] == pytest.approx((98 / 99 + 1) / 2)


def test_an_empty_matrix_has_no_metrics():
    assert summarise_confusion(np.zeros((4, 4), int), CLASSES)["accuracy"] is None
