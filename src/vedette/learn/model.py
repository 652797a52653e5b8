"""A trained model and its file, which may be shared: it holds no address, site name, category value or row."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, cast

import numpy as np

from vedette.learn.methods import CLASSIFIERS
from vedette.learn.novelty.score import NoveltyDetector
from vedette.learn.prototypes import Prototypes
from vedette.learn.report import TrainingReport
from vedette.learn.schema import Schema
from vedette.support.arguments import validate_arguments
from vedette.support.bundle import Arrays, add_prefix, pack_bundle, select_prefix, unpack_bundle
from vedette.support.errors import UserError
from vedette.support.stored_format import DocumentMigration, FormatVersions, RecordSchema, migrate_document
from vedette.tables.options import ReadOptions

MODEL_VERSIONS: FormatVersions[DocumentMigration] = FormatVersions()
MODEL_FILE = "model.safetensors"
MAX_MODEL_BYTES = 2**30
STORED_TRAINING_KEYS = frozenset({
    "version", "method", "seed", "holdout_share", "options", "rows", "features", "site_count", "masked", "round_trips",
    "bytes_up", "bytes_down", "holdout", "selection", "balancing", "fleet_model", "repeated_fingerprints",
    "naming",
})  # fmt: skip
"""The stored keys of `Model.training`. A new key is not shared by default, since it might describe a single site."""

READ_OPTIONS_SCHEMA = RecordSchema(
    ReadOptions,
    {"label": "label", "drop": "drop", "keep": "keep", "dataset": "dataset", "benign": "benign"},
    excluded=("labels", "per_class"),  # These describe one machine's input files.
)


class Classifier(Protocol):
    """A trained classifier. `features` is a C-ordered float32 matrix of its own columns, from `Schema.encode`."""

    kind: str
    """Its key in `methods.CLASSIFIERS`. A classifier without an entry there cannot be saved."""

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the class probabilities, with shape (rows, classes)."""

    def compute_contributions(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return each value's contribution to its row's entry in `classes`, with the shape of `features`."""

    def export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        """Return the JSON settings and the arrays to store, by their stored names."""

    @classmethod
    def from_parameters(cls, settings: dict[str, Any], arrays: Arrays, schema: Schema) -> Self:
        """Invert `export_parameters`. The file is untrusted, so raise ValueError unless it fits `schema`."""


@dataclass
class Model:
    """A classifier, a novelty detector or both, with the columns and classes that they use."""

    schema: Schema
    classifier: Classifier | None = None
    novelty: NoveltyDetector | None = None
    selected_columns: tuple[int, ...] | None = None
    """The indexes of the columns that the classifier reads, or None for all."""
    reading: ReadOptions = field(default_factory=ReadOptions)
    feature_version: int | None = None
    """The `FEATURE_VERSION` of its training rows, or None if they were not flow records."""
    training: TrainingReport = field(default_factory=TrainingReport)
    """The training report, with public keys. Entries that name or describe single sites are not saved."""
    prototypes: Prototypes | None = None
    """The prototypes by which a watch names incidents. Only a model of traffic can have them."""

    def _select_columns(self, features: np.ndarray) -> np.ndarray:
        return features if self.selected_columns is None else features.take(self.selected_columns, axis=1)

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the probabilities of `schema.classes` for `features`, which has all of the schema's columns."""
        assert self.classifier is not None
        return self.classifier.predict_probabilities(self._select_columns(features))

    def compute_contributions(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return `Classifier.compute_contributions` for all input columns. Unselected columns contribute 0."""
        assert self.classifier is not None
        contributions = np.zeros(features.shape, np.float32)
        contributions[:, self.selected_columns or slice(None)] = self.classifier.compute_contributions(
            self._select_columns(features), classes
        )
        return contributions

    def is_held_out(self, features: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the rows of `features` that training would hold out, at any site."""
        from vedette.learn.rows import is_held_out

        fraction, seed = self.training.get("holdout_share", 0.0), self.training.get("seed") or 0
        return is_held_out(features, fraction, seed, self.training.get("repeated_fingerprints", ()))

    @property
    def is_shareable(self) -> bool:
        """Whether the model can be saved. A classifier such as k-NN cannot, because it holds training rows."""
        return self.classifier is None or self.classifier.kind in CLASSIFIERS

    def _select_stored_training(self) -> dict[str, Any]:
        site_count = {"site_count": len(self.training["sites"])} if "sites" in self.training else {}
        return {name: value for name, value in self.training.items() if name in STORED_TRAINING_KEYS} | site_count

    def to_bytes(self) -> bytes:
        """Return the model file's content. Equal models give equal bytes."""
        header: dict[str, Any] = {
            "format": MODEL_VERSIONS.current,
            "schema": self.schema.to_json(),
            "selected": self.selected_columns,
            "reading": READ_OPTIONS_SCHEMA.encode(self.reading),
            "feature_version": self.feature_version,
            "training": self._select_stored_training(),
        }
        arrays: Arrays = {}
        for role, detector in (("classifier", self.classifier), ("novelty", self.novelty)):
            if detector is not None:
                settings, detector_arrays = detector.export_parameters()
                header[role] = {"kind": detector.kind, "settings": settings}
                arrays |= add_prefix(role, detector_arrays)
        if self.prototypes is not None:
            header["prototypes"], prototype_arrays = self.prototypes.export_parameters()
            arrays |= add_prefix("prototypes", prototype_arrays)
        return pack_bundle(header, arrays)

    @classmethod
    def from_bytes(cls, blob: bytes, source: object = "The model") -> Model:
        """Invert `to_bytes`. Raise UserError, naming `source`, if `blob` is malformed or has a later format."""
        try:
            header, arrays = unpack_bundle(blob)
            migrate_document(MODEL_VERSIONS, source, header, arrays)
            return cls._deserialize_bundle(header, arrays)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            reason = error if type(error) is ValueError else "a part of it is missing or malformed"
            raise UserError(f"{source} is not a usable model: {reason}. Train again, or copy it again.") from error

    @classmethod
    def _deserialize_bundle(cls, header: dict[str, Any], arrays: Arrays) -> Model:
        schema = Schema.from_json(header["schema"])
        model = cls(
            schema,
            reading=READ_OPTIONS_SCHEMA.decode(header["reading"]),
            feature_version=None if header["feature_version"] is None else int(header["feature_version"]),
            training=cast(TrainingReport, dict(header["training"])),
        )
        fingerprints = model.training.get("repeated_fingerprints", [])
        if not isinstance(fingerprints, list) or not all(
            type(item) is int and 0 <= item < 2**16 for item in fingerprints
        ):
            raise ValueError("its repeated_fingerprints are malformed")
        if header["selected"] is not None:
            model.selected_columns = tuple(range(len(schema.columns))[index] for index in header["selected"])
        if "prototypes" in header:
            model.prototypes = Prototypes.from_parameters(
                header["prototypes"], select_prefix("prototypes", arrays), schema.classes
            )
        if "novelty" in header:
            model.novelty = NoveltyDetector.from_parameters(
                header["novelty"]["settings"], select_prefix("novelty", arrays), schema
            )
        if "classifier" in header:
            classifier_type = CLASSIFIERS[header["classifier"]["kind"]].import_target("This model")
            model.classifier = classifier_type.from_parameters(
                header["classifier"]["settings"],
                select_prefix("classifier", arrays),
                schema.select_columns(model.selected_columns) if model.selected_columns else schema,
            )
        elif model.novelty is None:
            raise ValueError("it holds no detector")
        return model


@validate_arguments()
def load_model(path: str | Path) -> Model:
    """Return the model at `path`, which is a detector directory or a model file."""
    model_path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if not model_path.is_file():
        raise UserError(f"There is no model at {model_path}. Make one with: vedette train INPUT --out DIR")
    if model_path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"{model_path} is larger than a model's limit of {MAX_MODEL_BYTES >> 20} MiB. Is it a model?")
    return Model.from_bytes(model_path.read_bytes(), model_path)
