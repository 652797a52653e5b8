"""The site's steps for training a network. Each validates the hub's request before it allocates or compiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vedette.federation.steps import ArraySpec, SiteContext, register_step
from vedette.federation.worker import RequestRefusedError
from vedette.learn.encoding import Encoding
from vedette.learn.holdout import get_holdout_spec, score_holdout
from vedette.learn.metrics import compute_confusion_matrix
from vedette.learn.networks.architecture import ARCHITECTURE_SCHEMA, Architecture
from vedette.learn.networks.minibatch import TrainingConfig, train_on_rows
from vedette.learn.networks.objectives import REQUIRED_KINDS, UNSUPERVISED_OBJECTIVES
from vedette.learn.networks.predict import Network
from vedette.learn.rounds.exchange import get_update_spec, offer_update
from vedette.learn.rows import EncodedRows, SiteRows, get_training_rows, is_validation_row
from vedette.support.bundle import Arrays

LOCAL_PRIOR_WEIGHT = 0.9
"""The weight of a site's class frequencies against the fleet's. Below 1, a single-class site still has a gradient."""
MAX_SCREENING_ROWS = 2_000
"""The maximum number of training rows that a site scores per round under `--screen`."""


@dataclass
class TrainingState:
    """A site's state during the training of one network."""

    architecture: Architecture
    encoding: Encoding
    rows: EncodedRows
    """The labelled and unlabelled training rows, without the validation rows."""
    labelled: EncodedRows
    validation: EncodedRows
    logit_offsets: np.ndarray | None
    unique_rows: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)
    """The cache of `iter_unique_row_blocks`: row indices and multiplicities, by subset."""

    def compute_confusion(self, weights: np.ndarray, rows: EncodedRows) -> np.ndarray:
        predicted = Network(self.architecture, self.encoding, weights).predict_probabilities(rows.x).argmax(axis=1)
        return compute_confusion_matrix(rows.y, predicted, self.architecture.classes)


@contextmanager
def refuse_invalid_request() -> Iterator[None]:
    """Convert ValueError to RequestRefusedError. The enclosed checks must quote only the request, never a row."""
    try:
        yield
    except ValueError as error:
        raise RequestRefusedError(f"it will not build that network: {error}") from None


def compute_logit_offsets(site_counts: np.ndarray, fleet_counts: np.ndarray) -> np.ndarray:
    """Return a site's logit offsets, given the class counts of the site and of the fleet (Menon et al. 2021).

    With these offsets, every site's loss is minimal for the same network: the one whose class prior is proportional to
    the square root of the fleet's class frequencies, as in the forest. Local training therefore does not unlearn the
    classes that a site lacks.
    """
    fleet_prior = (fleet_counts + 1) / (fleet_counts + 1).sum()
    site_prior = LOCAL_PRIOR_WEIGHT * site_counts / max(site_counts.sum(), 1) + (1 - LOCAL_PRIOR_WEIGHT) * fleet_prior
    return np.log(site_prior / np.sqrt(fleet_prior) * np.sqrt(fleet_prior).sum())


@register_step(lambda class_count, **_: {"rows": ArraySpec(np.int64), "counts": ArraySpec(np.int64, (2, class_count))})
def count_classes(site: SiteContext, *, class_count: int, validation_fraction: float) -> Arrays:
    """Return `counts`: the labelled rows per class, and those of them that would be validation rows."""
    rows = get_training_rows(site)
    masks = (
        rows.y >= 0,
        is_validation_row(rows, np.full(class_count, validation_fraction), site.state[SiteRows].fingerprints),
    )
    counts = np.stack([np.bincount(rows.y[mask], minlength=class_count) for mask in masks])
    return {"rows": np.array(len(rows)), "counts": counts}


@register_step()
def set_up_network(
    site: SiteContext,
    *,
    architecture: dict[str, Any],
    validation_fractions: np.ndarray,
    fleet_counts: np.ndarray | None,
    **encoding_arrays: np.ndarray,
) -> None:
    """Create the site's `TrainingState`. `validation_fractions` holds the fraction to reserve of each class.

    `fleet_counts` holds the fleet's rows per class, or is None to disable logit adjustment.
    """
    rows = get_training_rows(site)
    with refuse_invalid_request():
        parsed_architecture = ARCHITECTURE_SCHEMA.decode(architecture)
        encoding = Encoding.from_arrays(encoding_arrays, rows.x.shape[1])
        class_count = len(validation_fractions)
        if (parsed_architecture.inputs, parsed_architecture.classes) != (encoding.width, class_count):
            raise ValueError(f"it does not have {encoding.width:,} inputs and {class_count:,} classes")
    is_validation = is_validation_row(rows, validation_fractions, site.state[SiteRows].fingerprints)
    labelled = (training := rows.take(~is_validation)).select_labelled()
    site_counts = np.bincount(labelled.y, minlength=class_count)
    logit_offsets = None if fleet_counts is None else compute_logit_offsets(site_counts, fleet_counts)
    site.state[TrainingState] = TrainingState(
        parsed_architecture, encoding, training, labelled, rows.take(is_validation), logit_offsets
    )


def _parse_configs(configs: list[dict[str, Any]], architecture: Architecture) -> list[TrainingConfig]:
    """Return `configs` as `TrainingConfig` objects. Raises ValueError if they do not suit `architecture`."""
    parsed_configs = [TrainingConfig(**config) for config in configs]
    if not 1 <= len(parsed_configs) <= 2:
        raise ValueError(f"it has {len(parsed_configs)} training configs, not 1 or 2")
    for config in parsed_configs:
        if REQUIRED_KINDS.get(config.objective, architecture.kind) != architecture.kind:
            raise ValueError(f"the objective {config.objective} does not apply to {architecture.kind}")
        architecture.check_batch_size(config.batch_size)
    return parsed_configs


@register_step(get_update_spec)
def train_locally(
    site: SiteContext,
    *,
    weights: np.ndarray,
    configs: list[dict[str, Any]],
    request_id: int,
    learning_rate_scale: float,
    resample: bool,
    reference_signs: np.ndarray | None,
    confusion_classes: int = 0,
) -> Arrays:
    """Train from `weights` with each of `configs` in turn, and return the reply that `get_update_spec` describes.

    `request_id` seeds the site's randomness. With `resample`, the site trains on a Poisson bootstrap of its rows.
    """
    state, rng = site.state[TrainingState], site.create_rng(request_id)
    with refuse_invalid_request():
        parsed_configs = _parse_configs(configs, state.architecture)
        state.architecture.unpack_weights(weights)
    rows = state.rows if parsed_configs[0].objective in UNSUPERVISED_OBJECTIVES else state.labelled
    if resample:
        rows = rows.take(np.repeat(np.arange(len(rows)), rng.poisson(size=len(rows))))
    local_weights, loss = weights, 0.0
    for config in parsed_configs:
        scaled_config = replace(config, learning_rate=learning_rate_scale * config.learning_rate)
        local_weights, loss = train_on_rows(
            state.architecture, scaled_config, local_weights, state.encoding, rows, rng, state.logit_offsets
        )
    if not (np.isfinite(loss) and np.abs(local_weights).max() < 1e4):
        raise RequestRefusedError("its training diverged; give a lower --learning-rate")
    update = {
        "change": (local_weights - weights) * len(rows),
        "rows": np.array(len(rows)),
        "loss": np.array(loss * len(rows)),
    }
    if confusion_classes:
        scored_rows = state.validation
        if not len(scored_rows):
            scored_rows = state.labelled.take(rng.permutation(len(state.labelled))[:MAX_SCREENING_ROWS])
        update["confusion"] = state.compute_confusion(weights, scored_rows)
    return offer_update(site, update, reference_signs)


@register_step(get_holdout_spec)
def score_network(site: SiteContext, *, weights: np.ndarray, classes: int, validation: bool) -> Arrays:
    """Return the confusion matrices of `score_holdout` for `weights`, on the `validation` rows or else the hold-out."""
    state = site.state[TrainingState]
    if validation:
        return {
            "confusion": state.compute_confusion(weights, state.validation),
            "repeated": np.zeros((classes, classes), np.int64),
        }
    network, selected = Network(state.architecture, state.encoding, weights), site.state[SiteRows].selected_columns
    return score_holdout(
        site, lambda x: network.predict_probabilities(x if selected is None else x.take(selected, axis=1)), classes
    )
