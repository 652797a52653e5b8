"""Training objectives. Each returns two arrays with one value per row: the loss to minimise, and the loss to report."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from vedette.learn.networks.architecture import NOISE_DIMENSION, Architecture
from vedette.learn.networks.layers import HashRng, Weights, apply_dense, compute_logits, generate_inputs

MEAN_MATCHING_COEFFICIENT = 10.0
"""The weight, in the generator's loss, of the squared distance between each class's generated and real means."""


class Minibatch(NamedTuple):
    x: Array
    y: Array
    """Class indices. They are negative in the rows that pad an epoch's last batch."""
    logit_offsets: Array
    """One value per class, which is added to the logits."""
    rng: HashRng
    dropout: float


Objective = Callable[[Architecture, Weights, Minibatch], tuple[Array, Array]]


def _compute_training_logits(architecture: Architecture, weights: Weights, x: Array, batch: Minibatch) -> Array:
    """Return the logits of `x`, with the dropout and logit offsets of `batch`."""
    return compute_logits(architecture, weights, x, batch.rng.make_dropout(batch.dropout)) + batch.logit_offsets


def compute_classification_loss(architecture: Architecture, weights: Weights, batch: Minibatch) -> tuple[Array, Array]:
    """Return the softmax cross-entropy as both losses."""
    logits = _compute_training_logits(architecture, weights, batch.x, batch)
    loss = optax.softmax_cross_entropy(logits, jax.nn.one_hot(batch.y, architecture.classes))
    return loss, loss


def compute_free_energy(weights: Weights, name: str, visible: Array) -> Array:
    """Return the free energy F of the binary RBM in layer `name`: P(`visible`) is proportional to exp(-F)."""
    return -visible @ weights[f"{name}.visible"] - jax.nn.softplus(apply_dense(weights, name, visible)).sum(axis=1)


def _compute_visible_logits(weights: Weights, name: str, hidden: Array) -> Array:
    return hidden @ weights[name].T + weights[f"{name}.visible"]


def compute_contrastive_loss(architecture: Architecture, weights: Weights, batch: Minibatch) -> tuple[Array, Array]:
    """Return the loss of one-step contrastive divergence (Hinton 2002), and the mean squared reconstruction error.

    Each RBM takes the hidden activations of the one below as its data. Its update is the gradient of F(data) -
    F(reconstruction), with the reconstruction held constant.
    """
    visible, loss, error = batch.x, jnp.zeros(len(batch.x)), jnp.zeros(len(batch.x))
    for name in (f"dense{layer}" for layer in range(len(architecture.hidden))):
        hidden = stop_gradient(jax.nn.sigmoid(apply_dense(weights, name, visible)))
        sample = (batch.rng.draw_uniform(hidden.shape) < hidden).astype(hidden.dtype)
        reconstruction = stop_gradient(jax.nn.sigmoid(_compute_visible_logits(weights, name, sample)))
        loss += compute_free_energy(weights, name, visible) - compute_free_energy(weights, name, reconstruction)
        error += optax.squared_error(reconstruction, visible).mean(axis=1)
        visible = hidden
    return loss, error


def compute_reconstruction_loss(architecture: Architecture, weights: Weights, batch: Minibatch) -> tuple[Array, Array]:
    """Return the cross-entropy and the squared error of the RBM stack, unrolled to an autoencoder with tied weights."""
    names, x = [f"dense{layer}" for layer in range(len(architecture.hidden))], batch.x
    for name in names:
        x = jax.nn.sigmoid(apply_dense(weights, name, x))
    for name in reversed(names):
        x = jax.nn.sigmoid(logits := _compute_visible_logits(weights, name, x))
    return optax.sigmoid_binary_cross_entropy(logits, batch.x).mean(axis=1), optax.squared_error(x, batch.x).mean(
        axis=1
    )


def compute_adversarial_loss(architecture: Architecture, weights: Weights, batch: Minibatch) -> tuple[Array, Array]:
    """Return the joint loss of a conditional GAN, and the discriminator's cross-entropy on the real rows.

    The discriminator has one extra class for generated rows, whose logit is 0 (Salimans et al. 2016). It learns the
    class of each real row, and to assign generated rows to the extra class. The generator learns to produce rows that
    are assigned to the requested class. Each term holds the other network constant, so one gradient trains both.
    """

    def compute_cross_entropy(discriminator: Weights, x: Array, y: Array) -> Array:
        logits = jnp.pad(_compute_training_logits(architecture, discriminator, x, batch), ((0, 0), (0, 1)))
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(y, architecture.classes + 1))

    generated = generate_inputs(architecture, weights, batch.y, batch.rng.draw_uniform((len(batch.x), NOISE_DIMENSION)))
    real_loss = compute_cross_entropy(weights, batch.x, batch.y)
    fake_loss = compute_cross_entropy(weights, stop_gradient(generated), jnp.full_like(batch.y, architecture.classes))
    generator_loss = compute_cross_entropy(stop_gradient(weights), generated, batch.y)
    one_hot = jax.nn.one_hot(batch.y, architecture.classes)
    mean_differences = one_hot.T @ (generated - batch.x) / jnp.maximum(one_hot.sum(axis=0), 1)[:, None]
    matching_loss = MEAN_MATCHING_COEFFICIENT * one_hot @ (mean_differences**2).sum(axis=1)
    return real_loss + fake_loss + generator_loss + matching_loss, real_loss


OBJECTIVES: dict[str, Objective] = {
    "classification": compute_classification_loss,
    "contrastive": compute_contrastive_loss,
    "reconstruction": compute_reconstruction_loss,
    "adversarial": compute_adversarial_loss,
}
REQUIRED_KINDS = {"contrastive": "dbn", "reconstruction": "dbn", "adversarial": "gan"}
"""The network kind that an objective requires, for the objectives that require one."""
UNSUPERVISED_OBJECTIVES = ("contrastive", "reconstruction")
