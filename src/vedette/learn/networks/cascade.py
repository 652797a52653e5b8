"""The `cascade` method: a sparse autoencoder, then a cascade-forward network on its hidden activations.

Both are trained full-batch, so every optimiser step equals that of pooled training.
"""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from vedette.learn.networks import autoencoder
from vedette.learn.networks.equations import assemble_normal_equations, sum_squared_errors
from vedette.learn.networks.history import HistoryRecorder
from vedette.learn.networks.optimisers import iter_levenberg_marquardt, iter_scaled_conjugate_gradient
from vedette.learn.networks.predict import Network
from vedette.learn.options.networks import DEFAULT_ROUNDS
from vedette.learn.rounds.loop import RoundResult
from vedette.learn.rounds.screening import cap_site_weights
from vedette.learn.run import TrainingRun
from vedette.support.messages import create_progress_reporter, log

DEFAULT_AUTOENCODER_STEPS = 50
MAX_STEPS_WITHOUT_IMPROVEMENT = 6
"""Training stops after this many consecutive steps that do not lower the validation error."""


def train_cascade(run: TrainingRun, network: Network, class_counts: np.ndarray) -> Network:
    """Return `network` with trained weights. `class_counts` holds the labelled rows per class at all sites.

    After a dropout, training restarts from different initial weights, so that no sum is repeated without that site.
    """
    if run.options.screen:
        log.warning(
            "For cascade, --screen caps each site's weight, but cannot detect a malicious site. For that, use dnn."
        )
    history_length = len(run.history)

    def run_attempt() -> np.ndarray:
        del run.history[history_length:]
        rng = np.random.default_rng([run.options.hub_seed, len(run.federation.excluded_sites)])
        architecture, recorder = network.architecture, HistoryRecorder(run, network)
        initial_weights = architecture.initialize_weights(rng).astype(np.float64)
        encoder, layers = np.split(initial_weights, [architecture.encoder_weight_count])
        return _train_layers(recorder, _train_encoder(recorder, encoder, rng), layers, class_counts)

    with cap_site_weights(run):
        return replace(network, weights=run.federation.retry_on_dropout(run_attempt))


def _train_encoder(recorder: HistoryRecorder, encoder: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Train the autoencoder by scaled conjugate gradient, starting from `encoder`. Return the encoder's weights."""
    run, architecture = recorder.run, recorder.network.architecture
    vector = np.concatenate([encoder, rng.normal(0, 0.1, (1 + architecture.code_units) * architecture.inputs)])
    step_count = DEFAULT_AUTOENCODER_STEPS if run.options.pretrain_rounds is None else run.options.pretrain_rounds
    steps = iter_scaled_conjugate_gradient(
        partial(autoencoder.compute_loss_and_gradient, run.federation, architecture.inputs, architecture.code_units),
        vector,
    )
    report_progress = create_progress_reporter("Autoencoder steps", step_count)
    for step_number, (vector, loss) in enumerate(islice(steps, step_count), 1):
        recorder.record_round("pretrain", RoundResult(step_number, vector, run.federation.sites, loss=loss), None)
        report_progress(step_number)
    return vector[: architecture.encoder_weight_count]


def _train_layers(
    recorder: HistoryRecorder, encoder: np.ndarray, layers: np.ndarray, class_counts: np.ndarray
) -> np.ndarray:
    """Train `layers` by Levenberg-Marquardt with `encoder` fixed. Return all weights of the best validated step."""
    run, architecture = recorder.run, recorder.network.architecture
    class_weights = np.maximum(class_counts, 1) ** (-0.5 if run.options.calibrate else 0.0)
    class_weights /= class_weights @ np.maximum(class_counts, 1)
    validation_error: float | None = None

    def prepend_encoder(layers: np.ndarray) -> np.ndarray:
        return np.concatenate([encoder, layers])

    def compute_loss(layers: np.ndarray) -> float:
        nonlocal validation_error
        training, validation = run.federation.sum(
            sum_squared_errors, weights=prepend_encoder(layers), class_weights=class_weights
        )["errors"]
        validation_error = float(validation[0] / validation[1]) if validation[1] > 0 else None
        return float(training[0] / max(training[1], 1e-12))

    step_count = run.options.rounds or DEFAULT_ROUNDS
    steps = iter_levenberg_marquardt(
        lambda w: assemble_normal_equations(run.federation, architecture, prepend_encoder(w), class_weights),
        compute_loss,
        layers,
    )
    best_weights, best_error, best_step = prepend_encoder(layers).astype(np.float32), np.inf, 0
    report_progress = create_progress_reporter("Levenberg-Marquardt steps", step_count)
    for step_number, (layers, loss) in enumerate(islice(steps, step_count), 1):
        result = RoundResult(step_number, prepend_encoder(layers).astype(np.float32), run.federation.sites, loss=loss)
        has_reached_target = recorder.has_reached_target(result, result.weights)
        recorder.record_round("train", result, result.weights)
        run.history[-1]["validation_loss"] = validation_error
        if (error := loss if validation_error is None else validation_error) < best_error or has_reached_target:
            best_weights, best_error, best_step = result.weights, error, step_number
        if has_reached_target or step_number - best_step >= MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
        report_progress(step_number)
    return best_weights
