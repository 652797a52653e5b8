"""Steps: the registered functions that are the only code that a hub can make a site run."""

import re
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from vedette.support.bundle import Arrays
from vedette.tables.table import Table

MIN_GROUP_ROWS = 5
"""The minimum number of rows in a group that a site summarises for the hub."""


class RequestRefusedError(Exception):
    """A site declines a request. The message is sent to the hub, so it must never quote a row."""


class SiteState:
    """The values that steps keep at a site between the calls of one run, keyed by their class.

    A step stores `site.state[Centroids] = Centroids(...)`, and a later step reads `site.state[Centroids]`.
    """

    def __init__(self) -> None:
        self._values: dict[type, Any] = {}

    def __contains__(self, state_type: type) -> bool:
        return state_type in self._values

    def __setitem__[T](self, state_type: type[T], value: T) -> None:
        self._values[state_type] = value

    def __getitem__[T](self, state_type: type[T]) -> T:
        """Return the stored value. Without one, the hub has skipped a step, so the request is refused."""
        if state_type not in self._values:
            raise RequestRefusedError(f"no earlier step has set up its {state_type.__name__.lstrip('_')}")
        return self._values[state_type]

    def pop[T](self, state_type: type[T]) -> T:
        """Remove and return the stored value. Without one, the request is refused."""
        value = self[state_type]
        del self._values[state_type]
        return value

    def clear(self) -> None:
        self._values.clear()


@dataclass
class SiteContext:
    """The first argument of every step: the data and settings of the site where it runs."""

    name: str
    table: Table
    """The site's rows. They do not change during a run."""
    secret: int = 0
    """The run's seed if it has one. Otherwise a random number that only this site knows, redrawn after a dropout."""
    dropout_count: int = 0
    """How many sites have dropped out of this run. A retry uses it to avoid repeating an earlier total."""
    thread_count: int = 1
    """The number of threads that a step may use."""
    min_group_rows: int = MIN_GROUP_ROWS
    """The group size for microaggregation. It is 1 only in pooled training, where no total leaves the rows' owner."""
    state: SiteState = field(default_factory=SiteState)

    def create_rng(self, *stream: int) -> np.random.Generator:
        """Return a generator seeded by the secret, the site's name and `stream`, such as a round number."""
        return np.random.default_rng([self.secret, zlib.crc32(self.name.encode()), *stream])


class ArraySpec(NamedTuple):
    """The dtype and shape of one array of a reply. Sums accept the dtypes and ranges that `masking` lists."""

    dtype: type
    shape: tuple[int, ...] = ()


ReplySpec = dict[str, ArraySpec]


def create_zero_arrays(spec: ReplySpec) -> Arrays:
    return {name: np.zeros(shape, dtype) for name, (dtype, shape) in spec.items()}


def validate_reply(arrays: Arrays, spec: ReplySpec) -> str | None:
    """Return why `arrays` are invalid, or None if they match `spec` and all their values are finite."""
    if arrays.keys() != spec.keys():
        return f"its reply does not hold exactly the arrays {sorted(spec)}"
    for name, (dtype, shape) in spec.items():
        array = arrays[name]
        if array.dtype != dtype or array.shape != tuple(shape):
            return f"its '{name}' is {array.dtype}{list(array.shape)}, not {np.dtype(dtype)}{[int(n) for n in shape]}"
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return f"its '{name}' holds values that are not finite"
    return None


@dataclass(frozen=True)
class Step:
    name: str
    """`module:function`. It is sent to the sites, so renaming a step requires a new minor version of Vedette."""
    run: Callable[..., Arrays | None]
    get_reply_spec: Callable[..., ReplySpec]


_STEPS: dict[str, Step] = {}


def register_step(
    get_reply_spec: Callable[..., ReplySpec] = lambda **_: {},
) -> Callable[[Callable[..., Arrays | None]], Step]:
    """Register `function(site, **arguments) -> arrays`. `get_reply_spec(**arguments)` describes a valid reply.

    Each argument is an array or a small JSON value. Simulated sites share one copy, so a step must not modify it.
    """

    def register_function(function: Callable[..., Arrays | None]) -> Step:
        name = f"{function.__module__}:{function.__name__}"
        _STEPS[name] = Step(name, function, get_reply_spec)
        return _STEPS[name]

    return register_function


def find_step(name: str) -> Step | None:
    """Return the step called `name`, or None. Modules under `vedette.learn`, and no others, are imported on demand."""
    if name not in _STEPS and re.fullmatch(r"vedette\.learn(\.[a-z]\w*)+:\w+", name, re.ASCII):
        try:
            import_module(name.partition(":")[0])
        except ImportError:
            return None
    return _STEPS.get(name)


_last_results: dict[Callable[..., Any], tuple[object, Any]] = {}
_results_lock = threading.RLock()


def compute_once[T](function: Callable[[Any], T], argument: object) -> T:
    """Return `function(argument)`, cached by the identity of `argument` so that simulated sites share the result."""
    with _results_lock:
        if function not in _last_results or _last_results[function][0] is not argument:
            _last_results[function] = argument, function(argument)
        return _last_results[function][1]
