"""`vedette.predict` and `vedette.evaluate`: apply a model to each row of a table."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from vedette.learn.metrics import (
    compute_confusion_matrix,
    compute_curve_areas,
    evaluate_probabilities,
    summarise_confusion,
)
from vedette.learn.model import Model, load_model
from vedette.learn.report import EvaluationMetrics
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError
from vedette.support.files import check_output_path, open_atomic
from vedette.support.messages import escape_formula, format_list, log
from vedette.support.plurals import format_count
from vedette.tables.class_names import is_benign
from vedette.tables.datasets.spec import Subset
from vedette.tables.read import read_for_model
from vedette.tables.sources import Inputs
from vedette.tables.table import Table

if TYPE_CHECKING:
    from vedette.api.train import TrainingResult

ANOMALY_CLASS = "anomaly"

type ModelSource = str | Path | Model | TrainingResult
"""A detector directory, a model, or the result of `train`. A `type` alias is lazy, so `train` need not be imported."""


def _resolve_model(model: ModelSource) -> Model:
    if isinstance(model, str | Path):
        return load_model(model)
    return model if isinstance(model, Model) else model.model


def _read_features(inputs: Inputs, model: Model, subset: Subset = "all", **overrides: Any) -> tuple[Table, np.ndarray]:
    """Return the table of `inputs` and its feature matrix. Non-empty `overrides` replace the model's input options."""
    schema = model.schema
    read_options = replace(model.reading, **{name: value for name, value in overrides.items() if value})
    columns = dict(zip(schema.columns, schema.categorical, strict=True))
    table = read_for_model(inputs, read_options, columns, schema.classes, model.feature_version, subset)
    return table, schema.encode_features(table.features)


def _get_benign_class(model: Model) -> str:
    return model.schema.benign[0] if model.schema.benign else "benign"


@validate_arguments()
def predict(inputs: Inputs, model: ModelSource, out: str | Path | None = None) -> pl.DataFrame:
    """Return a `prediction` and a `confidence` for each input row, in order. Also write them to `out` if it is given.

    `out` is a CSV or Parquet file. A model without a classifier predicts "anomaly" or the benign class, and adds the
    column `novelty`, which is 1 at the threshold.
    """
    if out is not None:
        model_paths = (
            [model, *Path(model).glob("*.safetensors"), Path(model) / "site.db"]
            if isinstance(model, str | Path)
            else []
        )
        check_output_path(Path(out), [*(inputs if isinstance(inputs, list | tuple) else [inputs]), *model_paths])
    model = _resolve_model(model)
    _, features = _read_features(inputs, model)
    if model.classifier is not None:
        probabilities = model.predict_probabilities(features)
        class_names, class_indices = list(model.schema.classes), probabilities.argmax(axis=1)
        columns = {"confidence": np.take_along_axis(probabilities, class_indices[:, None], axis=1)[:, 0]}
    else:
        assert model.novelty is not None
        novelty = model.novelty.compute_scores(features) / np.float32(model.novelty.threshold)
        class_names, class_indices = [_get_benign_class(model), ANOMALY_CLASS], (novelty > 1).astype(np.int64)
        columns = {"confidence": np.maximum(novelty, 1) / (1 + novelty), "novelty": novelty}
    result = pl.DataFrame({"prediction": pl.Series(class_names).gather(class_indices), **columns})
    if out is not None:
        with open_atomic(Path(out)) as temporary_path:
            if Path(out).suffix.lower() == ".parquet":
                result.write_parquet(buffer := io.BytesIO())  # Polars reports a full disk as a format error.
                temporary_path.write_bytes(buffer.getbuffer())
            else:
                escaped_predictions = pl.Series("prediction", map(escape_formula, class_names)).gather(class_indices)
                result.with_columns(escaped_predictions).write_csv(temporary_path, float_precision=6)
    return result


@validate_arguments()
def evaluate(
    inputs: Inputs,
    model: ModelSource,
    *,
    label: str | None = None,
    labels: str | Path | None = None,
    benign: str | Sequence[str] = (),
) -> EvaluationMetrics:
    """Return the model's metrics on labelled rows, overall and per class. The keywords override its input options."""
    model = _resolve_model(model)
    table, features = _read_features(inputs, model, "test", label=label, labels=labels, benign=benign)
    if table.labels is None or table.labels.null_count() == len(table):
        problem = (
            f"no labels in a column {table.read_options.label!r}"
            if table.read_options.label
            else "no known label column"
        )
        raise UserError(f"The input has {problem}. Name its column with --label, or label captures with --labels.")
    true_labels = table.labels
    if true_labels.has_nulls():
        log.info("Left out %s without a label.", format_count(true_labels.null_count(), "row"))
        features, true_labels = features[true_labels.is_not_null().to_numpy()], true_labels.drop_nulls()
    unknown_classes = sorted(set(true_labels.unique()) - set(model.schema.classes))
    schema = replace(model.schema, classes=(*model.schema.classes, *unknown_classes))
    declared_benign = table.read_options.benign
    benign_classes = [name for name in schema.classes if name in schema.benign or is_benign(name, declared_benign)]
    true_indices = schema.encode_labels(true_labels)
    if model.classifier is None:
        return _evaluate_novelty(model, features, true_indices, schema.classes, benign_classes)
    if unknown_classes:
        log.warning(
            "The model knows none of these classes, so their rows count as mistakes: %s.", format_list(unknown_classes)
        )
    return evaluate_probabilities(
        true_indices,
        np.pad(model.predict_probabilities(features), ((0, 0), (0, len(unknown_classes)))),
        schema.classes,
        benign_classes,
    )


def _evaluate_novelty(
    model: Model, features: np.ndarray, true_indices: np.ndarray, classes: tuple[str, ...], benign: list[str]
) -> EvaluationMetrics:
    """Return the metrics of benign versus attack, and the fraction of each class that exceeds the threshold."""
    assert model.novelty is not None
    scores, is_attack = model.novelty.compute_scores(features), ~np.isin(classes, benign)[true_indices]
    is_flagged, class_names = scores > model.novelty.threshold, [_get_benign_class(model), ANOMALY_CLASS]
    roc_auc, pr_auc = compute_curve_areas(is_attack, scores) if 0 < is_attack.sum() < len(is_attack) else (None, None)
    return {
        **summarise_confusion(compute_confusion_matrix(is_attack, is_flagged, 2), class_names, class_names[:1]),
        "roc_auc": roc_auc,
        "pr_auc": pr_auc,
        "flagged": {
            classes[class_index]: float(is_flagged[true_indices == class_index].mean())
            for class_index in np.unique(true_indices)
        },
    }
