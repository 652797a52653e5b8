"""The cascade's sparse autoencoder, with sigmoid hidden units h and a linear decoder. Each gradient takes one sum.

    loss = mean |x - decode(h)|^2 + L2_COEFFICIENT / 2 |matrices|^2
           + SPARSITY_COEFFICIENT sum_j KL(TARGET_ACTIVATION, mean h_j)

The sparsity term is not a sum over rows. Each unit's mean activation and its gradient are, so the sites send those and
the hub computes the term.
"""

import numpy as np
from scipy.special import expit, rel_entr

from vedette.federation.hub import Federation
from vedette.federation.steps import ArraySpec, ReplySpec, SiteContext, register_step
from vedette.learn.networks.unique_rows import iter_unique_row_blocks
from vedette.support.bundle import Arrays

L2_COEFFICIENT = 0.001
SPARSITY_COEFFICIENT = 1.0
TARGET_ACTIVATION = 0.05


def prepend_bias_column(x: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones((len(x), 1)), x], axis=1)


def encode_inputs(encoder: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the hidden activations for `x`. Row 0 of `encoder`, as of a decoder, holds the biases."""
    return expit(x @ encoder[1:] + encoder[0])


def split_weights(vector: np.ndarray, input_count: int, unit_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the encoder and decoder matrices as views of `vector`."""
    encoder, decoder = np.split(vector, [(1 + input_count) * unit_count])
    return encoder.reshape(1 + input_count, unit_count), decoder.reshape(1 + unit_count, input_count)


def _get_reply_spec(encoder: np.ndarray, decoder: np.ndarray) -> ReplySpec:
    shapes = {"rows": (), "error": (), "encoder": encoder.shape, "decoder": decoder.shape}
    shapes |= {"activation": encoder.shape[1:], "activation_gradient": encoder.shape}
    return {name: ArraySpec(np.float64, shape) for name, shape in shapes.items()}


@register_step(_get_reply_spec)
def sum_reconstruction_terms(site: SiteContext, *, encoder: np.ndarray, decoder: np.ndarray) -> Arrays:
    """Return sums over the site's rows: the squared error and each unit's activation, with their gradients."""
    total = {name: np.zeros(shape) for name, (_, shape) in _get_reply_spec(encoder, decoder).items()}
    for x, _, multiplicities in iter_unique_row_blocks(site, "rows", encoder.shape[1]):
        code = encode_inputs(encoder, x)
        inputs, units = prepend_bias_column(x), prepend_bias_column(code)
        derivative = code * (1 - code) * multiplicities[:, None]
        errors = units @ decoder - x
        total["rows"] += multiplicities.sum()
        total["error"] += multiplicities @ np.einsum("ij,ij->i", errors, errors)
        total["decoder"] += 2 * (units.T * multiplicities) @ errors
        total["encoder"] += 2 * inputs.T @ (errors @ decoder[1:].T * derivative)
        total["activation"] += multiplicities @ code
        total["activation_gradient"] += inputs.T @ derivative
    return total


def compute_loss_and_gradient(
    federation: Federation, input_count: int, unit_count: int, vector: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the loss over all sites' rows at the weights `vector`, and its gradient."""
    encoder, decoder = split_weights(vector, input_count, unit_count)
    total = federation.sum(sum_reconstruction_terms, encoder=encoder, decoder=decoder)
    mean = {name: array / max(float(total["rows"]), 1) for name, array in total.items()}
    activation = mean["activation"].clip(1e-9, 1 - 1e-9)
    divergence = rel_entr(TARGET_ACTIVATION, activation) + rel_entr(1 - TARGET_ACTIVATION, 1 - activation)
    d_divergence = (1 - TARGET_ACTIVATION) / (1 - activation) - TARGET_ACTIVATION / activation
    mean["encoder"] += SPARSITY_COEFFICIENT * d_divergence * mean["activation_gradient"]
    mean["encoder"][1:] += L2_COEFFICIENT * encoder[1:]
    mean["decoder"][1:] += L2_COEFFICIENT * decoder[1:]
    squared_norm = (encoder[1:] ** 2).sum() + (decoder[1:] ** 2).sum()
    loss = mean["error"] + L2_COEFFICIENT / 2 * squared_norm + SPARSITY_COEFFICIENT * divergence.sum()
    return float(loss), np.concatenate([mean["encoder"].ravel(), mean["decoder"].ravel()])
