"""Model files: any file that loads must also score and explain rows."""

from contextlib import suppress

import numpy as np

import vedette
from tests.samples import create_traffic_frame
from vedette.learn.model import Model
from vedette.support.errors import UserError


def create_seeds() -> list[bytes]:
    small = {"method": "dnn", "rounds": 1, "hidden": (2,)}
    runs = [{"trees": 2, "depth": 3}, {"trees": 1, "depth": 2, "novelty": True, "select": "cfs"}, small]
    return [vedette.train(create_traffic_frame(90), **options).model.to_bytes() for options in runs]


def check_input(data: bytes) -> None:
    with suppress(UserError), np.errstate(all="ignore"):
        model = Model.from_bytes(data)
        x = np.resize(np.float32([0, 1, np.nan, -3e38, 502, 3e38, 0.5]), (5, len(model.schema.columns)))
        model.is_held_out(x)
        if model.classifier is not None:
            probabilities = model.predict_probabilities(x)
            assert probabilities.shape == (len(x), len(model.schema.classes))
            model.compute_contributions(x, probabilities.argmax(axis=1))
        if model.novelty is not None:
            model.novelty.compute_scores(x), model.novelty.compute_contributions(x), model.novelty.get_typical_values(x)
