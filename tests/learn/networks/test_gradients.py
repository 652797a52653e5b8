"""Gradients and optimisers, compared with finite differences, NumPy, SciPy and an exact likelihood."""

from itertools import islice, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares, rosen, rosen_der
from scipy.signal import correlate
from scipy.special import expit, logsumexp

from tests.networks import SMALL_OPTIONS, make_site_tables, train_model
from tests.samples import create_sample_table
from vedette.federation.simulation import get_local_sites, simulate_federation
from vedette.learn.encoding import Encoding
from vedette.learn.fit import start_run
from vedette.learn.networks import autoencoder
from vedette.learn.networks.architecture import Architecture
from vedette.learn.networks.equations import assemble_normal_equations
from vedette.learn.networks.layers import HashRng, apply_cascade, apply_convolution, compute_logits
from vedette.learn.networks.lstm import apply_lstm
from vedette.learn.networks.minibatch import TrainingConfig, train_on_rows
from vedette.learn.networks.objectives import OBJECTIVES, Minibatch
from vedette.learn.networks.optimisers import iter_levenberg_marquardt, iter_scaled_conjugate_gradient
from vedette.learn.networks.options import TEXTBOOK
from vedette.learn.networks.train import get_cosine_scale, prepare_network
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import EncodedRows, get_training_rows


def estimate_derivative(function, point, direction, step=1e-6):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def pool_training_rows(federation, encoding):
    rows = [get_training_rows(site) for site in get_local_sites(federation)]
    return encoding.transform(np.concatenate([r.x for r in rows])), np.concatenate([r.y for r in rows])


@pytest.mark.parametrize(
    ("architecture", "objective"),
    [
        (Architecture("dnn", 7, 3, (5, 4)), "classification"),
        (Architecture("cnn", 7, 3, (4,), filters=(3, 2), kernel=4, pooling="average"), "classification"),
        (Architecture("lstm", 7, 3, (4, 3), lstm_inputs=2), "classification"),
        (Architecture("dbn", 7, 3, (5, 4)), "reconstruction"),
    ],
    ids=lambda value: getattr(value, "kind", value),
)
def test_gradients_match_finite_differences(architecture, objective):
    rng = np.random.default_rng(0)
    x, y, vector = rng.random((6, 7)), np.arange(6) % 3, rng.normal(0, 0.6, architecture.weight_count)

    @jax.jit
    @jax.value_and_grad
    def compute_loss(weights):
        batch = Minibatch(x, y, np.zeros(3), HashRng(jnp.uint32(1)), 0.2)
        return OBJECTIVES[objective](architecture, weights, batch)[0].mean()

    with jax.enable_x64():
        gradient = architecture.pack_weights(compute_loss(architecture.unpack_weights(vector))[1])
        numeric = [
            estimate_derivative(lambda v: float(compute_loss(architecture.unpack_weights(v))[0]), vector, axis)
            for axis in np.eye(architecture.weight_count)
        ]
    assert np.abs(gradient).max() > 1e-3
    np.testing.assert_allclose(gradient, numeric, atol=1e-8)


def test_the_lstm_follows_the_peephole_equations():
    rng = np.random.default_rng(0)
    matrix, bias, peepholes, x = (rng.normal(size=shape) for shape in ((5, 12), 12, 9, (4, 6, 2)))
    h = c = np.zeros((6, 3))
    for inputs in x:
        i, f, g, o = np.split(np.hstack([inputs, h]) @ matrix + bias, 4, axis=1)
        c = expit(f + peepholes[3:6] * c) * c + expit(i + peepholes[:3] * c) * np.tanh(g)
        h = expit(o + peepholes[6:] * c) * np.tanh(c)
    np.testing.assert_allclose(jax.jit(apply_lstm)(matrix, bias, peepholes, x)[-1], h, atol=1e-5)


def test_the_convolution_agrees_with_scipy():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 9, 1)), rng.normal(size=(5, 2))
    actual = jax.jit(lambda: apply_convolution({"c": kernel.reshape(10, 1), "c.bias": np.zeros(1)}, "c", x, 5))()
    expected = sum(correlate(x[channel, :, 0], kernel[:, channel], "same") for channel in range(2))
    np.testing.assert_allclose(actual[0, :, 0], expected, atol=1e-5)


def test_hash_rng_is_uniform_and_uncorrelated():
    def draw_twice(seed):
        rng = HashRng(seed)
        return jnp.stack([rng.draw_uniform((100, 128)), rng.draw_uniform((100, 128))])

    samples = np.concatenate([jax.jit(draw_twice)(np.uint32(seed)) for seed in (0, 1)])
    assert np.histogram(samples, 10, (0, 1))[0] == pytest.approx(samples.size / 10, rel=0.05)
    shifted = [*samples, np.roll(samples[0], 1, axis=0), np.roll(samples[0], 1, axis=1)]
    assert np.abs(np.corrcoef(np.reshape(shifted, (6, -1))) - np.eye(6)).max() < 0.04


def test_fedavg_with_one_full_batch_is_a_pooled_gradient_step():
    tables = {
        "a": create_sample_table(20, ("normal",)),
        "b": create_sample_table(150, ("dos", "scan")),
        "c": create_sample_table(64),
    }
    options = TEXTBOOK | {"optimiser": "sgd", "learning_rate": 0.5, "batch": 150, "rounds": 1, "holdout": 0}
    federation = simulate_federation(tables)
    initial, _ = prepare_network(start_run(federation, TrainingOptions(**SMALL_OPTIONS | options)))
    architecture, (x, y) = initial.architecture, pool_training_rows(federation, initial.encoding)
    gradient = jax.jit(
        jax.grad(lambda w: -jax.nn.log_softmax(compute_logits(architecture, w, x))[np.arange(len(y)), y].mean())
    )
    expected = initial.weights - 0.5 * architecture.pack_weights(gradient(architecture.unpack_weights(initial.weights)))
    np.testing.assert_allclose(train_model(tables, **options).classifier.weights, expected, atol=1e-6)


@pytest.mark.parametrize("round_count", [20, 10_000])
def test_cosine_decay_starts_at_one_and_never_reaches_zero(round_count):
    indices = np.array([0, round_count // 2, round_count - 1])
    scales = [get_cosine_scale(int(index), round_count) for index in indices]
    np.testing.assert_allclose(scales, np.cos(indices / round_count * np.pi / 2) ** 2, rtol=1e-6)


def test_contrastive_divergence_increases_the_exact_likelihood():
    architecture, rng = Architecture("dbn", 6, 2, (4,)), np.random.default_rng(0)
    patterns = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]], bool)
    x = (patterns[rng.integers(2, size=500)] ^ (rng.random((500, 6)) < 0.05)).astype(np.float32)
    empty = np.empty(0, int)
    identity_encoding = Encoding(
        np.arange(6), np.array(False), np.zeros(6), np.ones(6), empty, empty, empty, np.zeros(6)
    )

    def compute_likelihood(vector):
        """Return the mean log likelihood of `x`, by enumerating all states of the ten units."""
        w = architecture.unpack_weights(vector)
        visible, hidden = (np.array(list(product((0, 1), repeat=n))) for n in (6, 4))
        energy = -(visible @ w["dense0"] + w["dense0.bias"]) @ hidden.T - (visible @ w["dense0.visible"])[:, None]
        return (logsumexp(-energy, axis=1) - logsumexp(-energy))[(x @ 2 ** np.arange(5, -1, -1)).astype(int)].mean()

    vectors, rows = [architecture.initialize_weights(rng)], EncodedRows(x, np.full(500, -1), np.zeros(500, np.uint64))
    config = TrainingConfig("contrastive", epochs=3, learning_rate=0.02)
    for _ in range(4):
        vectors.append(train_on_rows(architecture, config, vectors[-1], identity_encoding, rows, rng)[0])
    likelihoods = list(map(compute_likelihood, vectors))
    assert likelihoods == sorted(likelihoods)
    assert likelihoods[-1] > -2.5  # Independent pixels reach -4.16, and the rows' own entropy is 1.88.


@pytest.fixture
def cascade_setup():
    """Return a masked federation of three sites, one with duplicate rows, its small cascade and the pooled rows."""
    federation = simulate_federation(
        make_site_tables(2, row_count=30, copies=create_sample_table(10).take(np.arange(30) % 10))
    )
    options = TrainingOptions(method="cascade", hidden=(2, 3), code_units=3, holdout=0, validation=0)
    network, _ = prepare_network(start_run(federation, options))
    return federation, network, *pool_training_rows(federation, network.encoding)


def test_the_autoencoders_summed_gradient_matches_finite_differences(cascade_setup):
    federation, _, x, _ = cascade_setup

    def compute_loss(vector):
        encoder, decoder = autoencoder.split_weights(vector, x.shape[1], 3)
        code = expit(x @ encoder[1:] + encoder[0])
        error = ((code @ decoder[1:] + decoder[0] - x) ** 2).sum(axis=1).mean()
        target, mean = autoencoder.TARGET_ACTIVATION, code.mean(axis=0)
        divergence = target * np.log(target / mean) + (1 - target) * np.log((1 - target) / (1 - mean))
        squares = (encoder[1:] ** 2).sum() + (decoder[1:] ** 2).sum()
        return error + autoencoder.L2_COEFFICIENT / 2 * squares + autoencoder.SPARSITY_COEFFICIENT * divergence.sum()

    vector = np.random.default_rng(0).normal(size=7 * x.shape[1] + 3)
    value, gradient = autoencoder.compute_loss_and_gradient(federation, x.shape[1], 3, vector)
    assert value == pytest.approx(compute_loss(vector))
    np.testing.assert_allclose(
        gradient, [estimate_derivative(compute_loss, vector, axis) for axis in np.eye(len(vector))], atol=1e-6
    )


def test_summed_normal_equations_equal_those_of_the_pooled_jacobian(cascade_setup):
    federation, network, x, y = cascade_setup
    architecture, class_weights = network.architecture, np.array([0.01, 0.02, 0.005])
    vector = np.random.default_rng(0).normal(size=architecture.weight_count)

    def compute_residuals(vector):
        arrays = architecture.unpack_weights(vector)
        outputs = apply_cascade(architecture, arrays, autoencoder.encode_inputs(arrays["code"], x), np)[1]
        return ((np.eye(3)[y] - outputs) * np.sqrt(class_weights[y, None])).ravel()

    axes = np.eye(architecture.weight_count)[architecture.encoder_weight_count :]
    jacobian = -np.transpose([estimate_derivative(compute_residuals, vector, axis) for axis in axes])
    curvature, descent = assemble_normal_equations(federation, architecture, vector, class_weights)
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, atol=1e-7)
    np.testing.assert_allclose(descent, jacobian.T @ compute_residuals(vector), atol=1e-7)


def test_levenberg_marquardt_agrees_with_scipy():
    t = np.linspace(-2, 2, 60)
    measured = 2 * np.tanh(1.5 * t - 0.5) + np.random.default_rng(0).normal(0, 0.1, 60)

    def compute_residuals(w):
        return measured - w[0] * np.tanh(w[1] * t + w[2])

    def compute_equations(w):
        jacobian = -np.transpose([estimate_derivative(compute_residuals, w, axis) for axis in np.eye(3)])
        return jacobian.T @ jacobian, jacobian.T @ compute_residuals(w)

    initial = np.array([0.5, 4.0, 2.0])
    *_, (actual, _) = islice(
        iter_levenberg_marquardt(compute_equations, lambda w: compute_residuals(w) @ compute_residuals(w), initial), 100
    )
    np.testing.assert_allclose(actual, least_squares(compute_residuals, initial, method="lm", ftol=1e-14).x, atol=1e-6)


def test_scaled_conjugate_gradient_minimises_the_rosenbrock_function():
    steps = list(
        islice(iter_scaled_conjugate_gradient(lambda w: (rosen(w), rosen_der(w)), np.array([-1.2, 1, 0.5])), 500)
    )
    assert (np.diff([loss for _, loss in steps]) < 0).all()
    np.testing.assert_allclose(steps[-1][0], 1, atol=1e-4)
