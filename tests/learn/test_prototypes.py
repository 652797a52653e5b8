"""Naming an incident after the nearest prototype, and abstaining."""

import numpy as np
import pytest

from vedette.learn.prototypes import FEATURE_COUNT, Prototypes, Resemblance

AXES = np.eye(FEATURE_COUNT, dtype=np.float32)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (AXES[0], Resemblance("scan", 1.0)),
        (AXES[0] + AXES[9] / 2, Resemblance("scan", 0.78)),
        (AXES[2], Resemblance(None, 1.0)),
        (AXES[9], None),
        ((AXES[0] + AXES[1]) / 2, None),
        ((AXES[0] + AXES[2]) / 2, Resemblance("scan", 0.61)),
    ],
    ids=["equal", "near", "normal", "far", "tie-of-attacks", "tie-with-normal"],
)
def test_find_resemblance(features, expected):
    assert Prototypes(("scan", "flood", None), AXES[:3]).find_resemblance(features) == expected


def test_prototype_of_an_unknown_class_is_refused():
    parameters = Prototypes(("scan",), AXES[:1]).export_parameters()
    assert Prototypes.from_parameters(*parameters, ["benign", "scan"]).names == ("scan",)
    with pytest.raises(ValueError, match="malformed"):
        Prototypes.from_parameters(*parameters, ["benign"])
