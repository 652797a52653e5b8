"""The cascade's squared error and normal equations, as federated sums.

The units a are a constant 1, the autoencoder's code and all hidden activations; every layer's input is a prefix of a.
The neurons are the hidden and output neurons. For output k, the Jacobian's entry for the weight from unit i to neuron u
is d[k, u] a[i], where d is the derivative of the output with respect to the neuron's preactivation. Therefore

    JᵀJ[(i, u), (j, v)] = sum over rows of  (sum_k d[k, u] d[k, v]) (a[i] a[j]).

Both factors are symmetric. A product over their distinct pairs takes a fifth of the work of forming JᵀJ from J.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from vedette.federation.hub import Federation
from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, register_step
from vedette.learn.networks.architecture import ARCHITECTURE_SCHEMA, Architecture
from vedette.learn.networks.autoencoder import encode_inputs
from vedette.learn.networks.layers import Weights, apply_cascade
from vedette.learn.networks.steps import TrainingState
from vedette.learn.networks.unique_rows import RowSubset, iter_unique_row_blocks
from vedette.support.bundle import Arrays

FIXED_POINT_SCALE = 2.0**36
"""JᵀJ is sent as int64 in fixed point. A masked int64 takes one word, and a masked float64 takes three."""


class _PairIndex(NamedTuple):
    """The index pairs (first <= second) of neurons and of units, sorted so that each layer needs one slice of each."""

    neurons: tuple[np.ndarray, ...]
    units: tuple[np.ndarray, ...]
    layer_slices: dict[str, tuple[slice, slice]]
    neuron_by_weight: np.ndarray
    """The destination neuron of each cascade weight."""
    unit_by_weight: np.ndarray
    """The source unit of each cascade weight."""


@lru_cache(maxsize=2)
def _build_pair_index(architecture: Architecture) -> _PairIndex:
    layers = {name: shape for name, shape in architecture.shapes.items() if name != "code"}
    neurons = np.triu_indices(sum(architecture.hidden) + architecture.classes)
    units = np.triu_indices(1 + architecture.code_units + sum(architecture.hidden))
    layer_slices, indices, first = {}, [], 0
    for name, (input_count, neuron_count) in layers.items():
        neuron_slice = slice(*np.searchsorted(neurons[0], [first, first + neuron_count]))
        layer_slices[name] = neuron_slice, slice(0, np.searchsorted(units[0], input_count))
        indices.append(np.mgrid[:input_count, first : first + neuron_count].reshape(2, -1))
        first += neuron_count
    unit_by_weight, neuron_by_weight = np.concatenate(indices, axis=1)
    return _PairIndex(neurons, units, layer_slices, neuron_by_weight, unit_by_weight)


def _compute_residuals(
    architecture: Architecture, arrays: Weights, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the units' activations for `x`, and the one-hot targets of `y` minus the outputs."""
    units, outputs = apply_cascade(architecture, arrays, encode_inputs(arrays["code"], x), np)
    return units, np.eye(architecture.classes)[y] - outputs


def _compute_output_derivatives(architecture: Architecture, arrays: Weights, units: np.ndarray) -> np.ndarray:
    """Return each output's derivative with respect to each neuron's preactivation, shape (rows, outputs, neurons)."""
    row_count, class_count = len(units), architecture.classes
    backpropagated = np.repeat(arrays[f"cascade{len(architecture.hidden)}"].T[None], row_count, axis=0)
    derivatives = [np.broadcast_to(np.eye(class_count), (row_count, class_count, class_count))]
    for layer in reversed(range(len(architecture.hidden))):
        input_count, neuron_count = (matrix := arrays[f"cascade{layer}"]).shape
        layer_units = slice(input_count, input_count + neuron_count)
        derivatives.insert(0, backpropagated[:, :, layer_units] * (1 - units[:, None, layer_units] ** 2))
        backpropagated[:, :, :input_count] += np.tensordot(derivatives[0], matrix, (2, 1))
    return np.concatenate(derivatives, axis=2)


@register_step(lambda **_: {"rows": ArraySpec(np.float64), "errors": ArraySpec(np.float64, (2, 2))})
def sum_squared_errors(site: SiteContext, *, weights: np.ndarray, class_weights: np.ndarray) -> Arrays:
    """Return `errors`: (weighted squared error, total row weight) for the training rows and for the validation rows."""
    state, totals = site.state[TrainingState], np.zeros((2, 2))
    architecture, arrays = state.architecture, state.architecture.unpack_weights(weights)
    values_per_row = architecture.activations_per_row + architecture.code_units
    subsets: tuple[RowSubset, ...] = ("labelled", "validation")
    for total, subset in zip(totals, subsets, strict=True):
        for x, y, multiplicities in iter_unique_row_blocks(site, subset, values_per_row):
            row_weights = multiplicities * class_weights[y]
            _, residuals = _compute_residuals(architecture, arrays, x, y)
            total += row_weights @ (residuals**2).mean(axis=1), row_weights.sum()
    return {"rows": np.array(float(len(state.labelled))), "errors": totals}


def _get_product_shapes(pairs: _PairIndex) -> dict[str, tuple[int, int]]:
    """Return (neuron pair count, unit pair count) by layer name."""
    return {name: (neurons.stop - neurons.start, units.stop) for name, (neurons, units) in pairs.layer_slices.items()}


def _get_equation_spec(architecture: dict[str, Any], **_: Any) -> ReplySpec:
    pairs = _build_pair_index(ARCHITECTURE_SCHEMA.decode(architecture))
    spec = {name: ArraySpec(np.int64, shape) for name, shape in _get_product_shapes(pairs).items()}
    return spec | {"rows": ArraySpec(np.float64), "descent": ArraySpec(np.float64, pairs.unit_by_weight.shape)}


@register_step(_get_equation_spec)
def sum_normal_equations(
    site: SiteContext, *, architecture: dict[str, Any], weights: np.ndarray, class_weights: np.ndarray
) -> Arrays:
    """Return the site's terms of JᵀJ by layer, in fixed point, and of Jᵀe as `descent`.

    The hub normalises `class_weights` so that the row weights of all sites add up to about 1. `architecture` only
    determines the reply's shapes.
    """
    state = site.state[TrainingState]
    pairs, arrays = _build_pair_index(state.architecture), state.architecture.unpack_weights(weights)
    products = {name: np.zeros(shape) for name, shape in _get_product_shapes(pairs).items()}
    descent = np.zeros((pairs.unit_by_weight.max() + 1, pairs.neuron_by_weight.max() + 1))
    values_per_row = max(len(pairs.units[0]), descent.shape[1] ** 2)
    for x, y, multiplicities in iter_unique_row_blocks(site, "labelled", values_per_row):
        units, residuals = _compute_residuals(state.architecture, arrays, x, y)
        derivatives, row_weights = (
            _compute_output_derivatives(state.architecture, arrays, units),
            multiplicities * class_weights[y],
        )
        descent += (units.T * row_weights) @ np.einsum("rk,rku->ru", residuals, derivatives)
        neuron_products = (derivatives.swapaxes(1, 2) @ (derivatives * row_weights[:, None, None]))[:, *pairs.neurons]
        by_unit = np.ascontiguousarray(units.T)
        unit_products = by_unit[pairs.units[0]]
        unit_products *= by_unit[pairs.units[1]]
        for name, (neuron_slice, unit_slice) in pairs.layer_slices.items():
            products[name] += neuron_products[:, neuron_slice].T @ unit_products[unit_slice].T
    fixed_point = {name: np.rint(product * FIXED_POINT_SCALE).astype(np.int64) for name, product in products.items()}
    return fixed_point | {
        "rows": np.array(float(len(state.labelled))),
        "descent": descent[pairs.unit_by_weight, pairs.neuron_by_weight],
    }


def _build_pair_lookup(pairs: tuple[np.ndarray, ...], members: np.ndarray) -> np.ndarray:
    """Return the matrix whose entry (i, j) is the index in `pairs` of the pair (`members[i]`, `members[j]`)."""
    indices = np.empty((members.max() + 1,) * 2, np.int32)
    indices[pairs] = indices[pairs[::-1]] = np.arange(len(pairs[0]))
    return indices.take(members, axis=0).take(members, axis=1)


def assemble_normal_equations(
    federation: Federation, architecture: Architecture, weights: np.ndarray, class_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return JᵀJ and Jᵀe over all sites' rows, for the weights after the encoder's."""
    pairs = _build_pair_index(architecture)
    total = federation.sum(
        sum_normal_equations,
        architecture=ARCHITECTURE_SCHEMA.encode(architecture),
        weights=weights,
        class_weights=class_weights,
    )
    products = np.zeros((len(pairs.neurons[0]), len(pairs.units[0])))
    for name, layer_slice in pairs.layer_slices.items():
        products[layer_slice] = total[name] / FIXED_POINT_SCALE
    indices = (
        _build_pair_lookup(pairs.neurons, pairs.neuron_by_weight),
        _build_pair_lookup(pairs.units, pairs.unit_by_weight),
    )
    return products[indices], total["descent"]
