"""The papers' pooled reference methods, from scikit-learn. They need all rows at one site, and are never stored."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from vedette.federation.simulation import get_pooled_site
from vedette.learn.encoding import Encoding, fit_encoding
from vedette.learn.metrics import compute_confusion_matrix
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun
from vedette.learn.selection.fitness import KNN_NEIGHBOURS
from vedette.support.errors import UserError

CLUSTERS_PER_CLASS = 4
MLP_EPOCHS = 100
_BLOCK_ROWS = 1 << 15


class _LinearSVM(LinearSVC):
    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        """Return a softmax of the margins. It ranks rows, but is not calibrated."""
        margins = self.decision_function(x)
        margins = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        exponentials = np.exp(margins - margins.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)


class _KMeansClassifier:
    """k-means as a classifier: a row gets the class distribution of the training rows in its cluster."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def fit(self, x: np.ndarray, y: np.ndarray) -> _KMeansClassifier:
        self.classes_, labels = np.unique(y, return_inverse=True)
        cluster_count = min(CLUSTERS_PER_CLASS * len(self.classes_), len(x))
        self._kmeans = MiniBatchKMeans(cluster_count, n_init=3, random_state=self._seed).fit(x)
        counts = compute_confusion_matrix(self._kmeans.labels_, labels, cluster_count)[:, : len(self.classes_)] + 1e-6
        self._cluster_probabilities = counts / counts.sum(axis=1, keepdims=True)
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return self._cluster_probabilities[self._kmeans.predict(x)]


@dataclass(frozen=True)
class PooledClassifier:
    encoding: Encoding
    estimator: Any
    class_count: int
    kind: str = "pooled"

    def predict_probabilities(self, x: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(x), self.class_count))
        for start in range(0, len(x), _BLOCK_ROWS):
            inputs = self.encoding.transform(x[start : start + _BLOCK_ROWS])
            probabilities[start : start + _BLOCK_ROWS, self.estimator.classes_] = self.estimator.predict_proba(inputs)
        return probabilities


def _create_estimator(run: TrainingRun, row_count: int) -> Any:
    options, seed = run.options, run.options.hub_seed
    return {
        "svm": _LinearSVM(dual=False, random_state=seed),
        "naive-bayes": GaussianNB(var_smoothing=1e-3),
        "decision-tree": DecisionTreeClassifier(criterion="entropy", random_state=seed),
        "mlp": MLPClassifier(options.hidden or (100,), max_iter=options.rounds or MLP_EPOCHS, random_state=seed),
        "random-forest": RandomForestClassifier(random_state=seed),
        "knn": KNeighborsClassifier(min(KNN_NEIGHBOURS, row_count), algorithm="brute"),
        "kmeans": _KMeansClassifier(seed),
    }[options.method]


def train_pooled_classifier(run: TrainingRun) -> PooledClassifier:
    """Fit the estimator that `run.options.method` names. Raise `UserError` unless the run has one simulated site."""
    method = run.options.method
    if (site := get_pooled_site(run.federation)) is None:
        raise UserError(
            f"--method {method} needs all rows in one place, so it cannot train across sites. "
            "Leave out --sites and --site, or choose a federated method such as forest."
        )
    rows = get_training_rows(site).select_labelled()
    encoding = fit_encoding(run.federation, run.schema, run.options.scaling or "min-max")
    inputs = encoding.transform(rows.x)
    if not inputs.size or not np.ptp(inputs, axis=0).any():
        raise UserError(f"--method {method} has nothing to learn from: no column varies in the training rows.")
    # An MLP's batches are so small that BLAS threads spend ten times longer synchronising than computing.
    with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return PooledClassifier(
            encoding, _create_estimator(run, len(rows)).fit(inputs, rows.y), len(run.schema.classes)
        )
