"""The hub's side of the network methods: setup at the sites, then one or two stages of rounds."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from vedette.learn.encoding import Encoding, fit_encoding
from vedette.learn.networks.architecture import ARCHITECTURE_SCHEMA, DEFAULT_HIDDEN_UNITS, Architecture
from vedette.learn.networks.history import HistoryRecorder, encode_labelled_rows
from vedette.learn.networks.minibatch import TrainingConfig, train_on_rows
from vedette.learn.networks.predict import Network
from vedette.learn.networks.steps import compute_logit_offsets, count_classes, set_up_network, train_locally
from vedette.learn.options import TrainingOptions
from vedette.learn.options.networks import DEFAULT_ROUNDS
from vedette.learn.rounds.asynchronous import AsynchronousRoundLoop
from vedette.learn.rounds.loop import RoundLoop, RoundResult
from vedette.learn.rounds.sampling import get_sites_per_round
from vedette.learn.rounds.screening import cap_site_weights
from vedette.learn.run import TrainingRun
from vedette.support.errors import UserError
from vedette.support.messages import create_progress_reporter, log

MIN_SITE_STEPS, MIN_FLEET_STEPS = 100, 3_000
"""By default, a site adds epochs until a round has min(MIN_SITE_STEPS, MIN_FLEET_STEPS / site count) steps."""
ADAM_LEARNING_RATES = {"dnn": 0.02, "cnn": 0.01, "lstm": 0.02, "dbn": 0.02, "gan": 0.003}
SGD_LEARNING_RATE = 0.1


def train_network(run: TrainingRun) -> Network:
    """Train the network that `run.options.method` names, and append its rounds to `run.history`."""
    options = run.options
    if options.site_share < 1 and not options.find_unmasked_option():
        run.federation.check_policies(site_count=get_sites_per_round(options, len(run.federation.sites)))
    if options.method == "cascade":
        from vedette.learn.networks.cascade import train_cascade  # Imports SciPy, which is slow to load.

        return train_cascade(run, *prepare_network(run))
    trainer = NetworkTrainer(run)
    weights = trainer.train_deep_belief() if options.method == "dbn" else trainer.train_supervised()
    return replace(trainer.network, weights=weights)


def _build_architecture(options: TrainingOptions, encoding: Encoding, class_count: int) -> Architecture:
    sizes: dict[str, dict[str, Any]] = {
        "cnn": {"filters": options.filters, "kernel": options.kernel, "pooling": options.pooling},
        "lstm": {"lstm_inputs": options.lstm_inputs},
        "gan": {"groups": tuple(group.stop - group.start for group in encoding.one_hot_slices.values())},
        "cascade": {"code_units": options.code_units},
    }
    hidden = DEFAULT_HIDDEN_UNITS[options.method] if options.hidden is None else np.atleast_1d(options.hidden).tolist()
    try:
        architecture = Architecture(
            options.method, encoding.width, class_count, tuple(hidden), **sizes.get(options.method, {})
        )
        architecture.check_batch_size(options.batch)
    except ValueError as error:
        raise UserError(
            f"The {options.method} network for {encoding.width:,} inputs cannot be built: {error}. "
            "Give other layer sizes, or select fewer features with --select."
        ) from None
    return architecture


def prepare_network(run: TrainingRun) -> tuple[Network, np.ndarray]:
    """Fit the input encoding, and set up the network at every site.

    Returns the untrained network, and the labelled rows per class at all sites.
    """
    federation, options, class_count = run.federation, run.options, len(run.schema.classes)
    scaling = "min-max" if options.method in ("dbn", "gan") else options.scaling or "z-score"
    validation_fraction = options.validation if options.target is not None or options.method == "cascade" else 0
    with cap_site_weights(run):
        encoding = fit_encoding(federation, run.schema, scaling, log=options.log_scale)
        total = federation.retry_on_dropout(
            lambda: federation.sum(count_classes, class_count=class_count, validation_fraction=validation_fraction)
        )
    architecture = _build_architecture(options, encoding, class_count)
    counts, validation_counts = total["counts"].clip(0)
    # The hash may reserve most of a class that has few distinct rows. Such a class gets no validation rows.
    arguments = {
        "architecture": ARCHITECTURE_SCHEMA.encode(architecture),
        "validation_fractions": validation_fraction * (validation_counts < 0.6 * counts),
        "fleet_counts": counts if options.calibrate else None,
    }
    federation.retry_on_dropout(lambda: federation.sum(set_up_network, **arguments, **encoding.to_arrays()))
    weights = architecture.initialize_weights(np.random.default_rng(options.hub_seed))
    return Network(architecture, encoding, weights), counts


def get_cosine_scale(round_index: int, round_count: int) -> float:
    """Return the learning rate factor for `round_index`, counted from 0. It falls from 1, and stays positive."""
    with jax.enable_x64():  # In float32, the last factors of a long run would round to 0.
        return float(optax.cosine_decay_schedule(1.0, round_count)(round_index))


class NetworkTrainer:
    """Runs the methods that train in rounds, which are all except `cascade`."""

    def __init__(self, run: TrainingRun) -> None:
        self.run, self.options = run, run.options
        self.network, self.class_counts = prepare_network(run)
        self.recorder = HistoryRecorder(run, self.network)
        self.round_count = self.options.rounds or DEFAULT_ROUNDS
        table = run.server_table
        self.hub_rows = None if table is None else encode_labelled_rows(run.schema, table, "--server-data")
        if self.hub_rows is None and self.options.server_epochs:
            log.warning("server_epochs has no effect without --server-data.")

    def train_supervised(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the weights after supervised rounds. By default they start from pre-training on the hub's rows."""
        objective = "adversarial" if self.options.method == "gan" else "classification"
        if weights is None:
            weights = self._train_at_hub(objective, self.network.weights, epochs=5)
        return self._run_stage("train", [objective], weights, self.round_count, lambda weights: weights)

    def train_deep_belief(self) -> np.ndarray:
        """Return the weights after unsupervised rounds and fine-tuning on the hub's labelled rows, or the sites'."""
        unsupervised, rounds = ["contrastive", "reconstruction"], self.options.pretrain_rounds
        if self.hub_rows is not None and self.options.server_epochs != 0:
            fine_tune = partial(self._train_at_hub, "classification", epochs=20)
            return self._run_stage("train", unsupervised, self.network.weights, self.round_count, fine_tune)
        if rounds == 0:
            return self.train_supervised(self.network.weights)
        log.info("The hub has no labelled rows of its own, so the sites fine-tune the deep belief network on theirs.")
        return self.train_supervised(self._run_stage("pretrain", unsupervised, self.network.weights, rounds or 2, None))

    def _build_config(self, objective: str) -> TrainingConfig:
        options = self.options
        default_rate = ADAM_LEARNING_RATES[options.method] if options.optimiser == "adam" else SGD_LEARNING_RATE
        min_steps = min(MIN_SITE_STEPS, MIN_FLEET_STEPS // len(self.run.federation.sites))
        return TrainingConfig(
            objective,
            epochs=options.local_epochs or 1,
            min_steps=0 if options.local_epochs else min_steps,
            learning_rate=options.learning_rate or default_rate,
            batch_size=options.batch,
            optimiser=options.optimiser,
            epsilon=options.epsilon,
            dropout=options.dropout,
            l2=options.l2,
            proximal=0.01 * (options.aggregate == "fedprox") if options.proximal is None else options.proximal,
        )

    def _train_at_hub(self, objective: str, weights: np.ndarray, epochs: int) -> np.ndarray:
        """Return `weights` after `epochs` on the hub's rows, if it has any. `server_epochs` overrides `epochs`."""
        epochs = epochs if self.options.server_epochs is None else self.options.server_epochs
        if self.hub_rows is None or not epochs:
            return weights
        architecture, rng = self.network.architecture, np.random.default_rng(self.options.hub_seed)
        hub_counts = np.bincount(self.hub_rows.y, minlength=architecture.classes)
        logit_offsets = (
            compute_logit_offsets(hub_counts, self.class_counts + hub_counts) if self.options.calibrate else None
        )
        config = replace(self._build_config(objective), epochs=epochs, proximal=0)
        weights, loss = train_on_rows(
            architecture, config, weights, self.network.encoding, self.hub_rows, rng, logit_offsets
        )
        if not (np.isfinite(loss) and np.isfinite(weights).all()):
            raise UserError("Training on the hub's own rows diverged. Give a lower --learning-rate.")
        return weights

    def _run_stage(
        self,
        name: str,
        objectives: list[str],
        weights: np.ndarray,
        round_count: int,
        make_classifier: Callable[[np.ndarray], np.ndarray] | None,
    ) -> np.ndarray:
        """Run up to `round_count` rounds, record them as the stage `name`, and return the final weights.

        `make_classifier` maps a round's global weights to those that are scored and returned. It is None for a stage
        that produces no classifier.
        """
        options = self.options
        needs_confusion = make_classifier and (options.screen or (options.asynchronous and options.target is not None))
        rounds = (AsynchronousRoundLoop if options.asynchronous else RoundLoop)(
            self.run,
            train_locally,
            weights,
            round_count,
            partial(get_cosine_scale, round_count=round_count) if options.decay else lambda _: 1.0,
            configs=[asdict(self._build_config(objective)) for objective in objectives],
            confusion_classes=len(self.class_counts) if needs_confusion and objectives[0] != "contrastive" else 0,
        )
        report_progress = create_progress_reporter("Rounds", round_count)
        unrecorded: list[tuple[RoundResult, np.ndarray | None]] = []
        for result in rounds:
            if not result.is_abandoned:
                weights = make_classifier(result.weights) if make_classifier else result.weights
            is_scored = bool(make_classifier) and not result.is_abandoned
            has_reached_target = is_scored and self.recorder.has_reached_target(result, weights)
            unrecorded.append((result, weights if is_scored else None))
            if not options.asynchronous:  # A scoring request would cancel the training that a site has in progress.
                self.recorder.record_round(name, *unrecorded.pop())
            report_progress(result.number)
            if has_reached_target:
                log.info("Reached the target of %g in round %d.", options.target, result.number)
                break
        for pending in unrecorded:
            self.recorder.record_round(name, *pending)
        return weights
