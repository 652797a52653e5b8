"""Synthetic rows from a federated generator, for class balancing. They are generated at a site, and never leave it."""

from dataclasses import replace

import numpy as np

from vedette.federation.steps import SiteContext, register_step
from vedette.learn.networks.architecture import NOISE_DIMENSION
from vedette.learn.networks.compiler import jit
from vedette.learn.networks.layers import generate_inputs
from vedette.learn.networks.predict import Network
from vedette.learn.networks.steps import TrainingState
from vedette.learn.networks.train import train_network
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import get_training_rows
from vedette.learn.run import TrainingRun

_BLOCK_ROWS = 1024
_generate_inputs = jit(generate_inputs, static_argnums=0)


class _Generator(Network):
    """A trained GAN in a site's state, where it outlasts the `TrainingState` of its training."""


@register_step()
def store_generator(site: SiteContext, *, weights: np.ndarray) -> None:
    state = site.state[TrainingState]
    site.state[_Generator] = _Generator(state.architecture, state.encoding, weights)


def train_generator(run: TrainingRun, rounds: int | None = None) -> None:
    """Train a GAN by FedAvg, and store it at every site. Of `run.options`, only `seed` and `screen` apply."""
    options = TrainingOptions(method="gan", rounds=rounds, seed=run.options.seed, screen=run.options.screen, holdout=0)
    weights = train_network(replace(run, options=options, server_table=None, history=[], notes={})).weights
    run.federation.retry_on_dropout(lambda: run.federation.sum(store_generator, weights=weights))


def generate_rows(site: SiteContext, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one generated row for each class index in `labels`, with the features of the site's training rows."""
    generator = site.state[_Generator]
    architecture, encoding = generator.architecture, generator.encoding
    arrays = architecture.unpack_weights(generator.weights)
    x = np.empty((len(labels), get_training_rows(site).x.shape[1]), np.float32)
    for start in range(0, len(labels), _BLOCK_ROWS):
        block_labels = labels[start : start + _BLOCK_ROWS].astype(np.int32)
        noise = rng.random((_BLOCK_ROWS, NOISE_DIMENSION), np.float32)
        inputs = np.array(_generate_inputs(architecture, arrays, np.resize(block_labels, _BLOCK_ROWS), noise))
        for group in encoding.one_hot_slices.values():
            # The argmax of p / Exponential(1), which `inverse_transform` takes, is a sample from the softmax p.
            inputs[:, group] /= rng.exponential(size=inputs[:, group].shape)
        x[start : start + _BLOCK_ROWS] = encoding.inverse_transform(inputs[: len(block_labels)], x.shape[1])
    return x
