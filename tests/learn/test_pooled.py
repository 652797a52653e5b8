"""The scikit-learn baselines."""

import numpy as np
import pytest

from tests.samples import create_sample_table
from vedette.federation.simulation import simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.methods import POOLED_METHODS
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError


@pytest.mark.parametrize("classes", [("normal", "dos"), ("normal", "dos", "scan")])
@pytest.mark.parametrize("method", POOLED_METHODS)
def test_a_pooled_method_learns_separable_classes_and_is_not_shareable(method, classes):
    model = fit_model(simulate_federation({"all": create_sample_table(400, classes)}), TrainingOptions(method=method))
    test_table = create_sample_table(90, classes, seed=1)
    probabilities = model.predict_probabilities(model.schema.encode_features(test_table.features))
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.argmax(axis=1) == model.schema.encode_labels(test_table.labels)).mean() > 0.85
    assert not model.is_shareable


def test_a_pooled_method_refuses_several_sites():
    with pytest.raises(UserError, match="needs all rows in one place"):
        fit_model(simulate_federation(partition_table(create_sample_table(), sites=3)), TrainingOptions(method="knn"))
