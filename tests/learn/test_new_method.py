"""A method that follows the recipe in docs/architecture.md works everywhere after its two registrations."""

import numpy as np
import pytest

import vedette
from tests.samples import create_sample_table, create_serializing_federation, create_traffic_frame
from vedette.federation.messages import SitePolicy
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.methods import CLASSIFIERS, METHODS, LazyImport
from vedette.learn.options import TrainingOptions


@pytest.fixture(autouse=True)
def register_method(monkeypatch):
    monkeypatch.setitem(METHODS, "centroids", LazyImport("tests.learn.centroids:train_centroids"))
    monkeypatch.setitem(CLASSIFIERS, "centroids", LazyImport("tests.learn.centroids:CentroidClassifier"))


def test_the_public_api_trains_stores_and_evaluates_it(tmp_path):
    trained = vedette.train(create_traffic_frame(), tmp_path, label="label", method="centroids", sites=3)
    assert trained.report["method"] == vedette.load_model(tmp_path).classifier.kind == "centroids"
    assert trained.holdout["accuracy"] > 0.9
    assert vedette.evaluate(create_traffic_frame(seed=1), tmp_path)["accuracy"] > 0.9


def test_masked_sites_under_the_default_policy_give_the_pooled_model():
    table, options = create_sample_table(), TrainingOptions(method="centroids")
    federated = fit_model(create_serializing_federation(partition_table(table, sites=3), SitePolicy()), options)
    pooled = fit_model(simulate_federation({"all": table}), options)
    assert federated.training["masked"]
    np.testing.assert_allclose(federated.classifier.centroids, pooled.classifier.centroids)


def test_training_continues_after_a_dropout():
    conduct = {"site-2": Conduct(failure=1, failing="sum_class_rows")}
    federation = simulate_federation(partition_table(create_sample_table(), sites=4), conduct=conduct)
    report = fit_model(federation, TrainingOptions(method="centroids")).training
    assert list(report["left_out"]) == ["site-2"]
    assert report["holdout"]["accuracy"] > 0.9
