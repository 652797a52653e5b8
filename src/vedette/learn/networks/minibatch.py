"""Minibatch training. Batches are passed in fixed-size chunks, so one compilation serves any number of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from vedette.learn.encoding import Encoding
from vedette.learn.networks.architecture import Architecture
from vedette.learn.networks.compiler import jit
from vedette.learn.networks.layers import HashRng, Weights
from vedette.learn.networks.objectives import OBJECTIVES, Minibatch
from vedette.learn.options.networks import MAX_BATCH_SIZE, MAX_EPOCHS
from vedette.learn.rows import EncodedRows

CHUNK_VALUES = 1 << 18
"""The approximate number of input values per chunk. A chunk is still in the CPU cache when the loop reads it."""
_PADDING = -1


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of local training. They come from the hub, so invalid values raise ValueError."""

    objective: str
    """A key of `OBJECTIVES`."""
    epochs: int = 1
    learning_rate: float = 0.001
    min_steps: int = 0
    """The epoch count is raised until training takes about this many optimiser steps."""
    batch_size: int = 100
    optimiser: str = "adam"
    epsilon: float = 1e-8
    dropout: float = 0.0
    l2: float = 0.0
    """Adds l2 |w|^2 to the loss for each weight matrix w."""
    proximal: float = 0.0
    """Adds FedProx's term (Li et al. 2020), proximal / 2 |w - w_initial|^2, to the loss."""

    def __post_init__(self) -> None:
        is_known = self.objective in OBJECTIVES and self.optimiser in ("adam", "sgd")
        is_bounded = 1 <= self.epochs <= MAX_EPOCHS and self.min_steps <= MAX_EPOCHS
        if not (is_known and is_bounded and 1 <= self.batch_size <= MAX_BATCH_SIZE and 0 <= self.dropout < 1):
            raise ValueError("its objective, optimiser, epochs, min_steps, batch_size or dropout is out of bounds")

    def get_epoch_count(self, row_count: int) -> int:
        return max(self.epochs, round(self.min_steps / max(-(-row_count // self.batch_size), 1)))


class _StaticConfig(NamedTuple):
    """The settings that are compiled into the loop. Each distinct value takes one compilation."""

    architecture: Architecture
    objective: str
    optimiser: str
    dropout: float
    has_penalty: bool


class _LoopState(NamedTuple):
    weights: Weights
    optimiser_state: optax.OptState
    total_loss: Array


def _build_optimiser(
    static_config: _StaticConfig, hyperparameters: Array, initial_weights: Weights
) -> optax.GradientTransformation:
    """`hyperparameters` holds learning_rate, epsilon, l2 and proximal. They are traced, so they may vary per call."""
    learning_rate, epsilon, l2, proximal = hyperparameters
    # High momentum makes the training of a generator and its discriminator oscillate.
    momentum = 0.5 if static_config.objective == "adversarial" else 0.9
    is_adam = static_config.optimiser == "adam"
    optimiser = optax.adam(learning_rate, b1=momentum, eps=epsilon) if is_adam else optax.sgd(learning_rate)
    if not static_config.has_penalty:
        return optimiser

    def add_proximal_gradient(gradient: Weights, weights: Weights) -> Weights:
        return optax.tree.add_scale(gradient, proximal, optax.tree.sub(weights, initial_weights))

    is_matrix = {name: array.ndim == 2 for name, array in initial_weights.items()}
    return optax.chain(optax.add_decayed_weights(2 * l2, is_matrix), optax.stateless(add_proximal_gradient), optimiser)


@partial(jit, static_argnums=0)
def _init_loop_state(static_config: _StaticConfig, hyperparameters: Array, weights: Weights) -> _LoopState:
    optimiser = _build_optimiser(static_config, hyperparameters, weights)
    return _LoopState(weights, optimiser.init(weights), jnp.zeros((), jnp.float32))


@partial(jit, static_argnums=0, donate_argnums=1)
def _train_chunk(
    static_config: _StaticConfig,
    state: _LoopState,
    hyperparameters: Array,
    initial_weights: Weights,
    x: Array,
    y: Array,
    count_and_seed: Array,
    logit_offsets: Array,
) -> _LoopState:
    """Take one optimiser step per batch. `x` has shape (batches, rows, inputs), and `y` has shape (batches, rows).

    `count_and_seed` holds the number of leading batches that contain rows, and the seed of the chunk's `HashRng`.
    """
    batch_count, seed = count_and_seed
    optimiser = _build_optimiser(static_config, hyperparameters, initial_weights)

    def compute_loss(weights: Weights, batch_index: Array) -> tuple[Array, Array]:
        rng = HashRng(seed + batch_index.astype(jnp.uint32))
        batch = Minibatch(x[batch_index], y[batch_index], logit_offsets, rng, static_config.dropout)
        training_loss, reported_loss = OBJECTIVES[static_config.objective](static_config.architecture, weights, batch)
        is_row = batch.y != _PADDING
        return (training_loss * is_row).sum() / is_row.sum(), (reported_loss * is_row).sum()

    def take_step(batch_index: Array, state: _LoopState) -> _LoopState:
        gradient, loss = jax.grad(compute_loss, has_aux=True)(state.weights, batch_index)
        updates, optimiser_state = optimiser.update(gradient, state.optimiser_state, state.weights)
        return _LoopState(optax.apply_updates(state.weights, updates), optimiser_state, state.total_loss + loss)

    return jax.lax.fori_loop(0, batch_count.astype(jnp.int32), take_step, state)


def _iter_index_chunks(
    row_count: int, config: TrainingConfig, chunk_size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield shuffled row indices, `chunk_size` at a time. Each epoch is padded to full batches; chunks span epochs."""
    padding, pending = np.full(-row_count % config.batch_size, _PADDING), np.empty(0, int)
    for _ in range(config.get_epoch_count(row_count)):
        pending = np.concatenate([pending, rng.permutation(row_count), padding])
        while len(pending) >= chunk_size:
            yield pending[:chunk_size]
            pending = pending[chunk_size:]
    if len(pending):
        yield pending


def train_on_rows(
    architecture: Architecture,
    config: TrainingConfig,
    weights: np.ndarray,
    encoding: Encoding,
    rows: EncodedRows,
    rng: np.random.Generator,
    logit_offsets: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Train from `weights` with a new optimiser state. Return the trained weights and the mean loss over all epochs."""
    architecture.check_batch_size(config.batch_size)
    has_penalty = bool(config.l2 or config.proximal)
    static_config = _StaticConfig(architecture, config.objective, config.optimiser, config.dropout, has_penalty)
    hyperparameters = np.array([config.learning_rate, config.epsilon, config.l2, config.proximal], np.float32)
    logit_offsets = (np.zeros(architecture.classes) if logit_offsets is None else logit_offsets).astype(np.float32)
    initial_weights = architecture.unpack_weights(weights)
    state = _init_loop_state(static_config, hyperparameters, initial_weights)
    shape = max(1, CHUNK_VALUES // (config.batch_size * architecture.inputs)), config.batch_size
    chunk_size = shape[0] * shape[1]
    for indices in _iter_index_chunks(len(rows), config, chunk_size, rng):
        x, y = np.zeros((chunk_size, architecture.inputs), np.float32), np.full(chunk_size, _PADDING, np.int32)
        encoding.transform(rows.x.take(indices, axis=0), out=x[: len(indices)])
        y[: len(indices)] = np.where(indices == _PADDING, _PADDING, rows.y[indices].clip(0))
        batches = x.reshape(*shape, -1), y.reshape(shape)
        count_and_seed = np.array([len(indices) // config.batch_size, rng.integers(2**32)], np.uint32)
        # JAX dispatches asynchronously. Waiting for the previous chunk bounds the memory that queued chunks use.
        state.total_loss.block_until_ready()
        state = _train_chunk(
            static_config, state, hyperparameters, initial_weights, *batches, count_and_seed, logit_offsets
        )
    sample_count = max(len(rows) * config.get_epoch_count(len(rows)), 1)
    return architecture.pack_weights(state.weights), float(state.total_loss) / sample_count
