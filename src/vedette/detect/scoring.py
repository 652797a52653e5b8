"""Runs the model on flow records: their predictions, and the features that decided one."""

import os
import zlib

import numpy as np

from vedette.detect.baseline import Baseline
from vedette.detect.core.state import PREDICTION
from vedette.detect.incident import Evidence
from vedette.learn.model import Model
from vedette.meter.features import FEATURE_GROUPS, FEATURE_INDEX, FEATURE_VERSION, FEATURES, FeatureSpec
from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.support.threads import run_in_chunks

MAX_EXPLAINED_FEATURES = 4
_CHUNK_ROWS = 2048
_HIDDEN_UNITS = ("code", "0 or 1")
_DECAYING_FEATURES = frozenset(FEATURE_GROUPS["Host context"])


def validate_flow_model(model: Model, source: object) -> None:
    """Raise UserError unless `model`, which was loaded from `source`, can read this version's flow records."""
    if model.feature_version is None:
        raise UserError(
            f"The model in {source} was trained on a table with the columns {format_list(model.schema.columns, 4)}, "
            "and traffic does not have those. Use it with 'vedette predict', or train on captures or logs."
        )
    unknown = [name for name in model.schema.columns if name not in FEATURE_INDEX]
    if model.feature_version != FEATURE_VERSION or unknown:
        raise UserError(
            f"The model in {source} reads flow features of version {model.feature_version}, and this Vedette measures "
            f"version {FEATURE_VERSION}{f', without {format_list(unknown)}' if unknown else ''}. Train it again."
        )


class FlowScorer:
    """Applies `model` to flow features. With a `baseline`, novelty is relative to that site's threshold."""

    def __init__(self, model: Model, baseline: Baseline | None = None) -> None:
        self._model, schema = model, model.schema
        self._feature_indices = np.array([FEATURE_INDEX[name] for name in schema.columns])
        self._has_categories = any(schema.categorical)
        # A class's label is the hash of its name, which stays the same in the next model. A benign class has 0.
        name_hashes = np.array([zlib.crc32(name.encode()) + 1 for name in schema.classes], np.int64)
        # Prototypes replace the classifier in a watch, because a classifier on raw records does not transfer.
        has_prototypes = model.prototypes is not None and model.prototypes.has_attacks
        self._labels = name_hashes * ~(schema.is_benign | has_prototypes)
        self.class_names = {int(label): name for label, name in zip(self._labels, schema.classes, strict=True) if label}
        self._novelty_threshold = self._compute_site_threshold(baseline)

    def _compute_site_threshold(self, baseline: Baseline | None) -> float:
        """Return the novelty threshold for the sample of `baseline`, and cache it there."""
        novelty = self._model.novelty
        if novelty is None or baseline is None:
            return novelty.threshold if novelty else np.inf
        fingerprint = f"{zlib.crc32(novelty.centres.tobytes() + novelty.radii.tobytes()):08x}"
        if fingerprint not in baseline.thresholds:
            x = self._encode_features(baseline.sample)
            baseline.thresholds[fingerprint] = novelty.compute_threshold(x[self._model.is_held_out(x)])
        return baseline.thresholds[fingerprint]

    def _encode_features(self, features: np.ndarray) -> np.ndarray:
        if not self._has_categories:
            return features.take(self._feature_indices, axis=1)
        import polars as pl

        frame = pl.DataFrame(features, schema=list(FEATURE_INDEX), orient="row")
        return self._model.schema.encode_features(frame.fill_nan(None))

    def predict_records(self, features: np.ndarray) -> np.ndarray:
        """Return one row of dtype `PREDICTION` for each row of `features`."""
        predictions = np.zeros(len(features), PREDICTION)
        run_in_chunks(
            lambda chunk: self._predict_chunk(features[chunk], predictions[chunk]),
            len(features),
            _CHUNK_ROWS,
            os.process_cpu_count() or 1,
        )
        return predictions

    def _predict_chunk(self, features: np.ndarray, predictions: np.ndarray) -> None:
        x, model = self._encode_features(features), self._model
        if model.classifier is not None and self._labels.any():
            probabilities = model.predict_probabilities(x)
            class_indices = probabilities.argmax(axis=1)
            predictions["label"] = self._labels[class_indices]
            predictions["confidence"] = probabilities[np.arange(len(x)), class_indices]
        if model.novelty is not None:
            predictions["novelty"] = model.novelty.compute_scores(x) / self._novelty_threshold

    def explain_record(self, features: np.ndarray, label: int = 0) -> tuple[Evidence, ...]:
        """Return the `features` of one record that contribute most to the class `label` or, if it is 0, to novelty."""
        x, model = self._encode_features(features[None]), self._model
        typical_values = model.novelty.get_typical_values(x)[0] if model.novelty else np.full(x.shape[1], np.nan)
        if label:
            contributions = model.compute_contributions(x, np.flatnonzero(self._labels == label)[:1])[0]
        else:
            assert model.novelty is not None
            contributions = model.novelty.compute_contributions(x)[0]
        values = features[self._feature_indices]
        contributions = np.where(np.isfinite(values), contributions, 0)
        return tuple(
            _build_evidence(FEATURES[self._feature_indices[index]], float(values[index]), float(typical_values[index]))
            for index in np.argsort(-contributions, kind="stable")[:MAX_EXPLAINED_FEATURES]
            if contributions[index] > 0
        )


def _build_evidence(feature: FeatureSpec, value: float, typical_value: float) -> Evidence:
    unit = "" if feature.unit in _HIDDEN_UNITS else feature.unit
    digits = 3 if unit == "s" else 1  # Further digits of a cluster's centre are rounding error.
    usual = round(max(0.0, typical_value), digits) if np.isfinite(typical_value) else None
    name = f"{feature.name}, decaying estimate" if feature in _DECAYING_FEATURES else feature.name
    return Evidence(name, value, usual, unit)
