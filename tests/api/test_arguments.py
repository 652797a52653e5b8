"""Keywords and NumPy values as arguments of the public functions."""

import json

import numpy as np
import pytest

import vedette
from tests.api.public_functions import get_public_functions
from tests.samples import create_traffic_frame
from vedette import UserError
from vedette.support.arguments import convert_argument


@pytest.mark.parametrize("name", get_public_functions())
def test_every_public_function_rejects_an_unknown_keyword(name):
    with pytest.raises(UserError, match="no option 'lable'"):
        get_public_functions()[name](lable="label")


@pytest.mark.parametrize("method", ["forest", "dnn"])
@pytest.mark.parametrize("epsilon", [1, 0.1, 0.01, 8])
def test_a_privacy_budget_is_not_accepted_as_adam_epsilon(method, epsilon):
    with pytest.raises(UserError, match="does not provide differential privacy"):
        vedette.train(create_traffic_frame(50), method=method, epsilon=epsilon)


def test_audit_suggests_the_closest_keyword():
    with pytest.raises(UserError, match=r"no option 'lable'\. Did you mean 'label'"):
        vedette.audit(create_traffic_frame(50), lable="label")


@pytest.mark.parametrize("keyword", ["dp_epsilon", "dp_delta", "eps", "differential_privacy", "noise_multiplier"])
def test_a_privacy_keyword_is_rejected_without_a_suggestion(keyword):
    with pytest.raises(UserError, match="does not provide differential privacy") as caught:
        vedette.train(create_traffic_frame(50), **{keyword: 1})
    assert "Did you mean" not in str(caught.value)


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (np.uint8(3), int, 3),
        (np.float64(3), int | None, 3),
        (np.array(3), int, 3),
        (np.float32(0.1), float, 0.1),
        (np.True_, bool, True),
        (np.str_("iid"), str, "iid"),
        (np.array([8, 4]), tuple[int, ...] | None, (8, 4)),
        ({np.str_("north"): [np.int64(1)]}, dict, {"north": [1]}),
    ],
)
def test_numpy_values_become_built_in_types(value, annotation, expected):
    assert repr(convert_argument("option", value, annotation)) == repr(expected)


@pytest.mark.parametrize(
    "options",
    [
        {"sites": 2.5},
        {"sites": "3"},
        {"alone": True},
        {"masks": "no"},
        {"out": 3},
        {"seed": 1.5},
        {"holdout": "0.2"},
        {"screen": "no"},
        {"per_class": "9"},
    ],
)
def test_an_argument_of_the_wrong_type_is_a_user_error(options):
    with pytest.raises(UserError, match=f"{next(iter(options))} is .* Expected"):
        vedette.train(create_traffic_frame(50), **options)


def test_numpy_options_give_the_same_model_as_built_in_ones():
    options = {"trees": 4, "depth": 6, "seed": 7, "holdout": 0.2, "sites": 2, "alone": 0, "per_class": 90}
    options |= {"masks": False, "screen": False, "method": "forest", "label": "label"}
    expected = vedette.train(create_traffic_frame(300), **options)
    actual = vedette.train(create_traffic_frame(300), **{name: np.array(value)[()] for name, value in options.items()})
    assert actual.model.to_bytes() == expected.model.to_bytes()
    assert json.dumps(actual.report) == json.dumps(expected.report)
