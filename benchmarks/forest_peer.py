"""Default XGBoost on pooled rows, in its own environment: `train TABLE MODEL` or `predict TABLE MODEL OUT`.

It uses the fastest standard set-up: Polars for files, the native interface, and ordinal-encoded categories.
"""

import json
import sys

import numpy as np
import polars as pl
import xgboost

ROUNDS = 100  # XGBClassifier's default.


def read_table(path: str) -> pl.DataFrame:
    return pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path, infer_schema_length=10_000)


def encode_features(frame: pl.DataFrame, values: dict[str, list[str]]) -> pl.DataFrame:
    category_codes = (
        pl.col(name).cast(pl.Enum(categories), strict=False).to_physical() for name, categories in values.items()
    )
    return frame.with_columns(category_codes).cast(pl.Float32)


def train(table: str, model: str) -> None:
    frame = read_table(table)
    values = {column.name: column.drop_nulls().unique().sort().to_list() for column in frame.select(pl.col(pl.String))}
    frame, classes = encode_features(frame, values), len(values["label"])
    parameters = (
        {"objective": "binary:logistic"} if classes == 2 else {"objective": "multi:softprob", "num_class": classes}
    )
    rows = xgboost.QuantileDMatrix(frame.drop("label").to_numpy(order="c"), frame["label"].to_numpy())
    booster = xgboost.train(parameters, rows, ROUNDS)
    booster.set_attr(values=json.dumps(values))
    booster.save_model(model)


def predict(table: str, model: str, out: str) -> None:
    booster = xgboost.Booster(model_file=model)
    values = json.loads(booster.attr("values"))
    classes = pl.Series(values.pop("label"))
    probabilities = booster.inplace_predict(
        encode_features(read_table(table).drop("label"), values).to_numpy(order="c")
    )
    probabilities = np.column_stack([1 - probabilities, probabilities]) if probabilities.ndim == 1 else probabilities
    pl.DataFrame(
        {"prediction": classes.gather(probabilities.argmax(axis=1)), "confidence": probabilities.max(axis=1)}
    ).write_csv(out)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
