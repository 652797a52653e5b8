"""An LSTM layer with peepholes (Gers and Schmidhuber 2000).

    i = sigmoid(W_i [x, h] + p_i c + b_i)      c' = f c + i tanh(W_g [x, h] + b_g)
    f = sigmoid(W_f [x, h] + p_f c + b_f)      h' = o tanh(c')
    o = sigmoid(W_o [x, h] + p_o c' + b_o)

A custom backward pass stores only each step's preactivations and state. JAX's default would also store the gates.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def _compute_sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def _compute_gates(
    preactivations: Array, bias: Array, peepholes: Array, previous_c: Array, c: Array | None = None
) -> tuple[Array, ...]:
    """Return i, f, g, o and the new cell state, which is computed unless `c` is given."""
    i, f, g, o = map(jnp.add, jnp.split(preactivations, 4, axis=1), jnp.split(bias, 4), strict=True)
    input_peephole, forget_peephole, output_peephole = jnp.split(peepholes, 3)
    i, f, g = (
        _compute_sigmoid(i + input_peephole * previous_c),
        _compute_sigmoid(f + forget_peephole * previous_c),
        jnp.tanh(g),
    )
    c = f * previous_c + i * g if c is None else c
    return i, f, g, _compute_sigmoid(o + output_peephole * c), c


@jax.custom_vjp
def apply_lstm(matrix: Array, bias: Array, peepholes: Array, x: Array) -> Array:
    """Map `x` of shape (steps, rows, inputs) to (steps, rows, units). The gate order in `matrix` is i, f, g, o."""
    return _run_forward(matrix, bias, peepholes, x)[0]


def _run_forward(matrix: Array, bias: Array, peepholes: Array, x: Array) -> tuple[Array, Any]:
    def step_forward(state: tuple[Array, Array], inputs: Array) -> Any:
        h, previous_c = state
        preactivations = jnp.concatenate([inputs, h], axis=1) @ matrix
        *_, o, c = _compute_gates(preactivations, bias, peepholes, previous_c)
        return (o * jnp.tanh(c), c), (preactivations, h, previous_c)

    zeros = jnp.zeros((x.shape[1], len(bias) // 4), x.dtype)
    (h, c), steps = jax.lax.scan(step_forward, (zeros, zeros), x)
    return jnp.concatenate([steps[1][1:], h[None]]), (matrix, bias, peepholes, c, (x, *steps))


def _run_backward(residuals: Any, d_outputs: Array) -> tuple[Array, ...]:
    matrix, bias, peepholes, final_c, steps = residuals
    input_peephole, forget_peephole, output_peephole = jnp.split(peepholes, 3)
    input_count = len(matrix) - len(input_peephole)
    input_matrix, recurrent_matrix = matrix[:input_count].T, matrix[input_count:].T

    def step_backward(state: Any, step_inputs: Any) -> Any:
        c, d_h, d_c, totals = state
        (x, preactivations, h, previous_c), d_output = step_inputs
        i, f, g, o, _ = _compute_gates(preactivations, bias, peepholes, previous_c, c)
        d_h, tanh_c = d_h + d_output, jnp.tanh(c)
        d_o = d_h * tanh_c * o * (1 - o)
        d_c += d_h * o * (1 - tanh_c**2) + d_o * output_peephole
        d_i, d_f = d_c * g * i * (1 - i), d_c * previous_c * f * (1 - f)
        d_preactivations = jnp.concatenate([d_i, d_f, d_c * i * (1 - g**2), d_o], axis=1)
        d_matrix, d_bias = jnp.concatenate([x, h], axis=1).T @ d_preactivations, d_preactivations.sum(axis=0)
        gradients = (d_matrix, d_bias, d_i * previous_c, d_f * previous_c, d_o * c)
        d_c = d_c * f + d_i * input_peephole + d_f * forget_peephole
        totals = tuple(map(jnp.add, totals, gradients, strict=True))
        return (previous_c, d_preactivations @ recurrent_matrix, d_c, totals), d_preactivations @ input_matrix

    zeros = jnp.zeros_like(final_c)
    carry = final_c, zeros, zeros, (jnp.zeros_like(matrix), jnp.zeros_like(bias), zeros, zeros, zeros)
    (*_, (d_matrix, d_bias, *d_peepholes)), d_x = jax.lax.scan(step_backward, carry, (steps, d_outputs), reverse=True)
    return d_matrix, d_bias, jnp.concatenate([part.sum(axis=0) for part in d_peepholes]), d_x


apply_lstm.defvjp(_run_forward, _run_backward)
