"""The registry of training methods and stored classifier types. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from vedette.support.errors import require_extra


class LazyImport(NamedTuple):
    """A function or class as `module:name`, and the module of the `studies` extra that it requires, if any."""

    target: str
    required_module: str | None = None

    def import_target(self, feature_name: str) -> Any:
        """Import and return the target. Without the required module, raise a `UserError` that names `feature_name`."""
        if self.required_module:
            require_extra("studies", self.required_module, feature_name)
        return resolve_name(self.target)


NETWORK_METHODS = ("dnn", "cnn", "lstm", "dbn", "gan", "cascade")
POOLED_METHODS = ("svm", "naive-bayes", "decision-tree", "mlp", "random-forest", "knn", "kmeans")

METHODS = {
    "forest": LazyImport("vedette.learn.forest.train:train_forest"),
    "boosted": LazyImport("vedette.learn.boosted.train:train_boosted_trees"),
    **dict.fromkeys(NETWORK_METHODS, LazyImport("vedette.learn.networks.train:train_network", required_module="optax")),
    **dict.fromkeys(
        POOLED_METHODS, LazyImport("vedette.learn.pooled:train_pooled_classifier", required_module="sklearn")
    ),
}
"""By `--method` name: a function from a `TrainingRun` to a `Classifier`."""

CLASSIFIERS = {
    "forest": LazyImport("vedette.learn.forest.predict:Forest"),
    "boosted": LazyImport("vedette.learn.boosted.predict:BoostedTrees"),
    "network": LazyImport("vedette.learn.networks.predict:Network", required_module="jax"),
}
"""The classifier types that a model file can store, by their `kind`."""
