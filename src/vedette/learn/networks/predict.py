"""A trained network: prediction, feature attribution and serialization."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vedette.learn.encoding import Encoding
from vedette.learn.networks.architecture import ARCHITECTURE_SCHEMA, Architecture
from vedette.learn.networks.compiler import jit
from vedette.learn.networks.layers import Weights, compute_logits
from vedette.learn.schema import Schema
from vedette.support.bundle import Arrays
from vedette.support.stored_format import DocumentMigration, FormatVersions, migrate_document

NETWORK_VERSIONS: FormatVersions[DocumentMigration] = FormatVersions()
MAX_BLOCK_VALUES = 1 << 20
"""Rows are scored in fixed-size blocks of at most this many activations, so any row count takes one compilation."""
INTEGRATION_POINTS = 16


@partial(jit, static_argnums=0)
def _compute_probabilities(architecture: Architecture, weights: Weights, x: Array) -> Array:
    return jax.nn.softmax(compute_logits(architecture, weights, x))


@partial(jit, static_argnums=0)
def _compute_integrated_gradients(
    architecture: Architecture, weights: Weights, x: Array, classes: Array, reference: Array
) -> Array:
    def compute_log_odds(inputs: Array) -> Array:
        logits = compute_logits(architecture, weights, inputs)
        is_target = jax.nn.one_hot(classes, architecture.classes, dtype=bool)
        return (jnp.where(is_target, logits, 0).sum(axis=1) - jax.nn.logsumexp(logits, axis=1, where=~is_target)).sum()

    def add_gradient(point: Array, total: Array) -> Array:
        return total + jax.grad(compute_log_odds)(reference + (point + 0.5) / INTEGRATION_POINTS * (x - reference))

    gradient_sum = jax.lax.fori_loop(0, INTEGRATION_POINTS, add_gradient, jnp.zeros_like(x))
    return gradient_sum * (x - reference) / INTEGRATION_POINTS


@dataclass
class Network:
    architecture: Architecture
    encoding: Encoding
    weights: np.ndarray
    """A float32 vector, in the order of `Architecture.shapes`."""
    kind = "network"

    @cached_property
    def _arrays(self) -> Weights:
        return self.architecture.unpack_weights(self.weights)

    def _map_blocks(
        self, x: np.ndarray, max_rows: int, width: int, compute_block: Callable[[np.ndarray, slice], Array]
    ) -> np.ndarray:
        """Encode `x` in zero-padded blocks of up to `max_rows`. Return `compute_block`'s results, `width` per row."""
        block_size = int(np.clip(MAX_BLOCK_VALUES // self.architecture.activations_per_row, 1, max_rows))
        result = np.empty((len(x), width), np.float32)
        for start in range(0, len(x), block_size):
            rows = slice(start, min(start + block_size, len(x)))
            inputs = np.zeros((block_size, self.encoding.width), np.float32)
            self.encoding.transform(x[rows], out=inputs[: rows.stop - start])
            result[rows] = np.asarray(compute_block(inputs, rows))[: rows.stop - start]
        return result

    def predict_probabilities(self, x: np.ndarray) -> np.ndarray:
        architecture = self.architecture
        return self._map_blocks(
            x, 512, architecture.classes, lambda inputs, _: _compute_probabilities(architecture, self._arrays, inputs)
        )

    def compute_contributions(self, x: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return each feature's contribution to the log odds of each row's entry in `classes`, in the shape of `x`.

        These are integrated gradients (Sundararajan et al. 2017), with the mean training row as the reference.
        """

        def attribute_block(inputs: np.ndarray, rows: slice) -> Array:
            block_classes = np.resize(classes[rows], len(inputs)).astype(np.int32)
            return _compute_integrated_gradients(
                self.architecture, self._arrays, inputs, block_classes, self.encoding.input_means
            )

        attributions = np.zeros(x.shape, np.float32)
        input_attributions = self._map_blocks(x, 32, self.encoding.width, attribute_block)
        np.add.at(attributions.T, self.encoding.source_columns, input_attributions.T)
        return attributions

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        settings = {"format": NETWORK_VERSIONS.current, "architecture": ARCHITECTURE_SCHEMA.encode(self.architecture)}
        return settings, {"weights": self.weights, **self.encoding.to_arrays()}

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> Self:
        """Rebuild a network from the result of `export_parameters`.

        Raises ValueError if it is invalid or does not fit `schema`.
        """
        migrate_document(NETWORK_VERSIONS, "The model's network", settings, arrays)
        architecture, weights = ARCHITECTURE_SCHEMA.decode(settings["architecture"]), arrays["weights"]
        encoding = Encoding.from_arrays(arrays, len(schema.columns))
        fits_schema = (architecture.inputs, architecture.classes) == (encoding.width, len(schema.classes))
        if not fits_schema or weights.shape != (architecture.weight_count,):
            raise ValueError("its network does not fit its columns and classes")
        if weights.dtype != np.float32 or not np.isfinite(weights).all():
            raise ValueError("its network's weights are not all finite numbers")
        return cls(architecture, encoding, weights)
