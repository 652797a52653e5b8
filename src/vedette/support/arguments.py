"""Validation of the public functions' arguments. The command line imports this at startup, so it avoids NumPy."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields
from difflib import get_close_matches
from functools import cache, wraps
from os import PathLike
from pathlib import Path
from typing import Any, Union, get_args, get_origin

from vedette.support.errors import UserError

NO_DIFFERENTIAL_PRIVACY = "Vedette does not provide differential privacy, and no option enables it."

_PRIVACY_KEYWORD = re.compile(r"(^|_)(dp|eps|delta|sigma)(_|$)|epsilon|priva|noise", re.IGNORECASE)
_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number", str: "a string", Path: "a path"}


def convert_numpy_values(value: Any) -> Any:
    """Return `value` with NumPy scalars and 1-D arrays as built-in types, also inside a list, tuple, set or dict."""
    if type(value) in (list, tuple, set):
        return type(value)(map(convert_numpy_values, value))
    if type(value) is dict:
        return {convert_numpy_values(key): convert_numpy_values(item) for key, item in value.items()}
    if type(value).__module__ != "numpy" or getattr(value, "ndim", 2) > 1:
        return value
    if value.ndim == 1:
        return [convert_numpy_values(item) for item in value]
    if value.dtype.kind == "f":
        return float(str(value))  # float32(0.1).item() is 0.10000000149.
    return str(value) if value.dtype.kind in "mM" else value.item()


def convert_argument(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as a type in `annotation`, or raise UserError. Only scalar and path annotations are enforced."""
    value = convert_numpy_values(value)
    allowed = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    if isinstance(value, list) and any(get_origin(candidate) is tuple for candidate in allowed):
        return tuple(value)
    if not all(candidate is type(None) or candidate in _TYPE_NAMES for candidate in allowed):
        return value
    if isinstance(value, bool):
        if bool in allowed:
            return value
    elif isinstance(value, allowed) or (isinstance(value, int) and float in allowed):
        return value
    elif isinstance(value, PathLike) and Path in allowed:
        return Path(value)
    elif isinstance(value, int | float):
        if int in allowed and value % 1 == 0:
            return int(value)
        if bool in allowed and value in (0, 1):
            return bool(value)
        if str in allowed and Path not in allowed:
            return str(value)
    expected = " or ".join(description for candidate, description in _TYPE_NAMES.items() if candidate in allowed)
    raise UserError(f"{name} is {value!r:.80}. Expected {expected}.")


def convert_fields(instance: Any) -> None:
    """Apply `convert_argument` to each field of the frozen dataclass `instance`, in place."""
    for field in fields(instance):
        object.__setattr__(
            instance, field.name, convert_argument(field.name, getattr(instance, field.name), field.type)
        )


def reject_unknown_keywords(keywords: Iterable[str], known: Collection[str]) -> None:
    """Raise UserError for the first of `keywords` that is not in `known`, and suggest the closest known name."""
    for name in keywords:
        if name in known:
            continue
        if _PRIVACY_KEYWORD.search(name):
            raise UserError(f"There is no option {name!r}. {NO_DIFFERENTIAL_PRIVACY}")
        matches = get_close_matches(name, known, 1)
        raise UserError(f"There is no option {name!r}." + (f" Did you mean {matches[0]!r}?" if matches else ""))


def validate_arguments[**P, R](*option_classes: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a public function to reject unknown keywords and apply `convert_argument` to each argument.

    The fields of the dataclasses `option_classes` are the keywords that its `**options` accepts. None selects the
    default of a named parameter.
    """

    def decorate_function(function: Callable[P, R]) -> Callable[P, R]:
        @cache
        def get_parameters() -> dict[str, inspect.Parameter]:
            parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
            return {name: item for name, item in parameters.items() if item.kind is not item.VAR_KEYWORD}

        def convert_parameter(name: str, value: Any) -> Any:
            if (parameter := get_parameters().get(name)) is None:
                return convert_numpy_values(value)
            if value is None and parameter.default is not parameter.empty:
                return parameter.default
            return convert_argument(name, value, parameter.annotation)

        @wraps(function)
        def call_validated(*args: Any, **kwargs: Any) -> R:
            names = list(get_parameters())
            reject_unknown_keywords(kwargs, names + [field.name for cls in option_classes for field in fields(cls)])
            positional = (*map(convert_parameter, names, args, strict=False), *args[len(names) :])
            return function(*positional, **{name: convert_parameter(name, value) for name, value in kwargs.items()})

        return call_validated

    return decorate_function
