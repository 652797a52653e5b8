import subprocess
import sys

import numpy as np
import pytest

from tests.forests import make_cluster_table, make_table, train_model
from vedette.learn.forest.predict import PROBABILITY_SCALE, Forest
from vedette.learn.model import Model


@pytest.fixture(scope="module")
def model():
    return train_model(make_cluster_table(separation=2, classes=("normal", "dos", "scan", "worm")))


@pytest.fixture(scope="module")
def x(model):
    return model.schema.encode_features(make_cluster_table(600, seed=1).features)


def find_leaf(forest, node, row):
    while forest.left[node]:
        column = forest.column[node]
        value = forest.fill_values[column] if np.isnan(row[column]) else row[column]
        if forest.categorical[column]:
            value = forest.ranks[forest.categorical[:column].sum(), int(row[column])]
        node = forest.left[node] + (value >= forest.threshold[node])
    return node


def test_probabilities_are_the_mean_of_the_leaves(model, x):
    forest = model.classifier
    votes = np.array(
        [
            forest.class_probabilities[[find_leaf(forest, tree, row) for tree in range(32)]].sum(axis=0)
            for row in x[-100:]
        ]
    )
    assert np.allclose(forest.predict_probabilities(x)[-100:], votes / votes.sum(axis=1, keepdims=True))


def test_a_prediction_does_not_depend_on_the_batch(model, x):
    assert np.array_equal(
        model.predict_probabilities(np.tile(x, (400, 1))), np.tile(model.predict_probabilities(x), (400, 1))
    )
    assert model.predict_probabilities(x[:0]).shape == (0, 4)


def test_extreme_values_get_a_prediction(model):
    x = np.repeat(np.array([[np.nan], [np.inf], [-3e38], [3e38], [-1]], np.float32), 5, axis=1)
    assert np.allclose(model.predict_probabilities(x).sum(axis=1), 1)


def test_other_columns_are_refused(model, x):
    with pytest.raises(ValueError, match="reads 5 columns"):
        model.predict_probabilities(x[:, :4])


def test_contributions_sum_to_the_probability_minus_the_prior(model, x):
    probabilities = model.predict_probabilities(x)
    classes = probabilities.argmax(axis=1)
    prior = model.classifier.class_probabilities[:32].mean(axis=0) / PROBABILITY_SCALE
    assert np.allclose(
        model.compute_contributions(x, classes).sum(axis=1), probabilities.max(axis=1) - prior[classes], atol=0.01
    )


def test_the_deciding_column_has_the_largest_contribution():
    a, b, c = np.random.default_rng(0).random((3, 2000))
    model = train_model(make_table(np.select([a > 0.9, c > 0.9], ["dos", "scan"], "normal"), a=a, b=b, c=c))
    x = np.array([[0.95, 0.5, 0.5], [0.5, 0.5, 0.95]], np.float32)
    assert list(model.compute_contributions(x, model.predict_probabilities(x).argmax(axis=1)).argmax(axis=1)) == [0, 2]


def test_a_stored_forest_predicts_the_same_and_holds_no_counts(model, x):
    restored = Model.from_bytes(model.to_bytes())
    assert np.array_equal(restored.predict_probabilities(x), model.predict_probabilities(x))
    assert np.abs(restored.classifier.class_probabilities.sum(axis=1, dtype=int) - PROBABILITY_SCALE).max() <= 2


def create_value_setter(value, index=0):
    def change_array(array):
        array = array.copy()
        array[index] = value(array) if callable(value) else value
        return array

    return change_array


@pytest.mark.parametrize(
    ("name", "change_array"),
    [
        ("left", create_value_setter(lambda left: len(left) - 1)),
        ("left", create_value_setter(2**32 - 1)),
        ("left", create_value_setter(40, index=40)),
        ("left", lambda left: left.astype(np.int32)),
        ("column", create_value_setter(5)),
        ("threshold", lambda threshold: threshold[:-1]),
        ("shares", lambda shares: shares[:, :-1]),
        ("shares", create_value_setter(0, index=-1)),
        ("ranks", lambda ranks: ranks[:, :100]),
        ("categorical", np.logical_not),
        ("trees", lambda _: 0),
        ("trees", lambda _: 10**6),
        ("trees", float),
    ],
)
def test_a_corrupt_forest_is_refused(model, name, change_array):
    settings, arrays = model.classifier.export_parameters()
    stored = settings if name in settings else arrays
    stored[name] = change_array(stored[name])
    with pytest.raises(ValueError, match="its forest"):
        Forest.from_parameters(settings, arrays, model.schema)


def test_predicting_imports_no_training_module():
    code = "import sys, vedette.learn.forest.predict; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    forest_modules = {name.rpartition(".")[2] for name in loaded if name.startswith("vedette.learn.forest.")}
    assert forest_modules == {"predict"}
