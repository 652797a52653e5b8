"""The forward pass of every kind of network, from a batch of encoded inputs to logits."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vedette.learn.networks.architecture import Architecture
from vedette.learn.networks.lstm import apply_lstm

Weights = dict[str, Any]
"""Weight arrays by name, as JAX or NumPy arrays."""

_SOFTPLUS_SHARPNESS = 200.0


class HashRng:
    """A counter-based generator that hashes `seed` with each element's index.

    XLA fuses it into the operation that consumes its output, which it does not do for `jax.random`.
    """

    def __init__(self, seed: Array) -> None:
        self._seed = seed

    def draw_uniform(self, shape: tuple[int, ...]) -> Array:
        """Return float32 values in [0, 1), and advance the seed."""
        self._seed = _mix_bits(self._seed + jnp.uint32(0x9E3779B9))
        counters = jnp.arange(shape[0], dtype=jnp.uint32)[:, None] * jnp.uint32(0x85EBCA6B) + self._seed
        counters = _mix_bits(counters) + jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32)
        return (_mix_bits(counters) >> 8).reshape(shape).astype(jnp.float32) * 2.0**-24

    def make_dropout(self, rate: float) -> Callable[[Array], Array]:
        """Return a function that zeroes the fraction `rate` of its input, and rescales the rest."""
        return lambda h: jnp.where(self.draw_uniform(h.shape) >= rate, h * (1 / (1 - rate)), 0) if rate else h


def _mix_bits(word: Array) -> Array:
    """Apply MurmurHash3's 32-bit finaliser to `word`."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def apply_dense(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[name] + weights[f"{name}.bias"]


def apply_convolution(weights: Weights, name: str, x: Array, kernel: int) -> Array:
    """Convolve `x` of shape (channels, length, rows) with filters of width `kernel`. Padding preserves the length.

    One matrix product is much faster than `lax.conv`. The channels-first layout fills the SIMD registers even when
    there are few channels.
    """
    _, length, row_count = x.shape
    padded = jnp.pad(x, ((0, 0), ((kernel - 1) // 2, kernel // 2), (0, 0)))
    windows = jnp.concatenate([padded[:, shift : shift + length] for shift in range(kernel)])
    preactivations = weights[name].T @ windows.reshape(-1, length * row_count) + weights[f"{name}.bias"][:, None]
    return preactivations.reshape(-1, length, row_count)


def apply_cascade(architecture: Architecture, weights: Weights, code: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """Return a cascade's units (a constant 1, `code` and every tanh layer) and its linear outputs.

    `xp` is the array module, `jax.numpy` or `numpy`.
    """
    units = xp.concatenate([xp.ones_like(code[:, :1]), code], axis=1)
    for layer in range(len(architecture.hidden)):
        units = xp.concatenate([units, xp.tanh(units @ weights[f"cascade{layer}"])], axis=1)
    return units, units @ weights[f"cascade{len(architecture.hidden)}"]


def compute_logits(
    architecture: Architecture, weights: Weights, x: Array, apply_dropout: Callable[[Array], Array] = lambda h: h
) -> Array:
    """Return logits of shape (rows, classes) for `x` of shape (rows, inputs)."""
    if architecture.kind == "cascade":
        _, outputs = apply_cascade(architecture, weights, jax.nn.sigmoid(x @ weights["code"][1:] + weights["code"][0]))
        # Least squares on one-hot targets estimates probabilities, except that the outputs can be negative.
        return jnp.log(jax.nn.softplus(_SOFTPLUS_SHARPNESS * outputs) + 1e-3 * jax.nn.sigmoid(outputs) + 1e-9)
    if architecture.kind == "lstm":
        padded = jnp.pad(x, ((0, 0), (0, -architecture.inputs % architecture.lstm_inputs)))
        x = padded.reshape(len(x), architecture.sequence_length, architecture.lstm_inputs).swapaxes(0, 1)
        for layer in range(len(architecture.hidden)):
            x = apply_lstm(
                *(weights[f"lstm{layer}{part}"] for part in ("", ".bias", ".peepholes")),
                apply_dropout(x) if layer else x,
            )
        return apply_dense(weights, "head", apply_dropout(x[-1]))
    if architecture.kind == "cnn":
        x = x.T[None]
        for layer in range(len(architecture.filters)):
            x = jax.nn.relu(apply_convolution(weights, f"conv{layer}", x, architecture.kernel))
        x = (x.reshape(-1, x.shape[2]) if architecture.pooling == "flatten" else x.mean(axis=1)).T
    activation: Any = {"dbn": jax.nn.sigmoid, "gan": jax.nn.leaky_relu}.get(architecture.kind, jax.nn.relu)
    for layer in range(len(architecture.hidden)):
        x = apply_dropout(activation(apply_dense(weights, f"dense{layer}", x)))
    return apply_dense(weights, "head", x)


def generate_inputs(architecture: Architecture, weights: Weights, labels: Array, noise: Array) -> Array:
    """Return generated inputs for the classes `labels`, given uniform `noise` of shape (rows, NOISE_DIMENSION).

    Numeric inputs are in [0, 1], and each one-hot group is a softmax.
    """
    x = jnp.concatenate([2 * noise - 1, 4 * jax.nn.one_hot(labels, architecture.classes)], axis=1)
    for layer in range(len(architecture.hidden)):
        x = jax.nn.leaky_relu(apply_dense(weights, f"generator{layer}", x))
    x = apply_dense(weights, f"generator{len(architecture.hidden)}", x)
    start = architecture.inputs - sum(architecture.groups)
    parts = [jax.nn.sigmoid(x[:, :start])]
    for size in architecture.groups:
        parts.append(jax.nn.softmax(x[:, start : (start := start + size)]))
    return jnp.concatenate(parts, axis=1)
