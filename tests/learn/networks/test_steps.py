"""A site validates the networks and training configs that a hub requests."""

import numpy as np
import pytest

from tests.networks import SMALL_OPTIONS, make_site_tables
from tests.samples import create_serializing_federation
from vedette.federation.hub import SiteDropoutError
from vedette.learn.fit import start_run
from vedette.learn.networks.architecture import ARCHITECTURE_SCHEMA
from vedette.learn.networks.steps import compute_logit_offsets, set_up_network, train_locally
from vedette.learn.networks.train import prepare_network
from vedette.learn.options import TrainingOptions


@pytest.fixture
def prepared_network():
    federation = create_serializing_federation(make_site_tables(1))
    return federation, prepare_network(start_run(federation, TrainingOptions(**SMALL_OPTIONS)))[0]


@pytest.mark.parametrize(
    "sizes",
    [
        {"hidden": [4096] * 8},
        {"hidden": [1] * 1000},
        {"hidden": [-1]},
        {"kind": "transformer"},
        {"inputs": 10**6, "hidden": [1]},
        {"kind": "cnn", "filters": [2], "kernel": 10**6},
        {"kind": "cascade", "hidden": [500, 500]},
    ],
)
def test_an_oversized_or_invalid_architecture_is_refused(prepared_network, sizes):
    federation, network = prepared_network
    architecture = ARCHITECTURE_SCHEMA.encode(network.architecture) | sizes
    arguments = {"architecture": architecture, "validation_fractions": np.zeros(3), "fleet_counts": None}
    with pytest.raises(SiteDropoutError, match="will not build"):
        federation.sum(set_up_network, **arguments, **network.encoding.to_arrays())


@pytest.mark.parametrize(
    "configs",
    [
        [{"objective": "classification", "epochs": 10**9}],
        [{"objective": "classification", "batch_size": 10**9}],
        [{"objective": "unknown"}],
        [{"objective": "adversarial"}],
        [{"objective": "classification"}] * 3,
        [],
    ],
)
def test_an_unbounded_or_invalid_training_config_is_refused(prepared_network, configs):
    federation, network = prepared_network
    arguments = {"request_id": 0, "learning_rate_scale": 1, "resample": False, "reference_signs": None}
    with pytest.raises(SiteDropoutError, match="will not build"):
        federation.sum(train_locally, weights=network.weights, configs=configs, **arguments)


def test_logit_offsets_are_zero_for_a_balanced_site_and_negative_for_absent_classes():
    np.testing.assert_allclose(compute_logit_offsets(np.array([5, 5]), np.array([100, 100])), 0, atol=1e-12)
    present, absent = compute_logit_offsets(np.array([10, 0]), np.array([100, 100]))
    assert absent < -2 < 0 < present
