"""A network's layer sizes and weight layout. They come from a hub or a model file, so they are bounds-checked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from vedette.support.stored_format import RecordSchema, StoredField

MAX_LAYERS = 8
MAX_UNITS = 4096
MAX_KERNEL_WIDTH = 31
MAX_WEIGHTS = 10_000_000
MAX_CASCADE_WEIGHTS = 8_000
"""The size of the normal equations is the square of the weight count."""
MAX_ACTIVATIONS = 50_000_000
"""The maximum number of activations of one batch, summed over all layers."""

NOISE_DIMENSION = 32
"""The length of a generator's random input vector."""

DEFAULT_HIDDEN_UNITS = {
    "dnn": (128, 128),
    "cnn": (128,),
    "lstm": (64,),
    "dbn": (128, 64),
    "gan": (128, 128),
    "cascade": (10, 10, 10, 10, 10),
}

WeightLayout = Iterator[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True)
class Architecture:
    """The layer sizes of a network. Raises ValueError if they are invalid or exceed a limit.

    `inputs` is the width of an encoded row, and `classes` is the number of outputs. `NetworkOptions` describes `hidden`
    to `code_units`.
    """

    kind: str
    inputs: int
    classes: int
    hidden: tuple[int, ...]
    filters: tuple[int, ...] = ()
    kernel: int = 1
    pooling: str = "flatten"
    lstm_inputs: int = 1
    code_units: int = 1
    groups: tuple[int, ...] = ()
    """For `gan`: the sizes of the one-hot groups, which are the last inputs."""

    def __post_init__(self) -> None:
        if self.kind not in DEFAULT_HIDDEN_UNITS or self.pooling not in ("flatten", "average"):
            raise ValueError(f"kind {self.kind!r:.20} or pooling {self.pooling!r:.20} is unknown")
        if not 1 <= len(self.hidden) <= MAX_LAYERS or not (self.kind == "cnn") <= len(self.filters) <= MAX_LAYERS:
            raise ValueError(f"hidden and filters must each list from 1 to {MAX_LAYERS} layers")
        limits = dict.fromkeys(("hidden", "filters", "lstm_inputs", "code_units", "groups"), MAX_UNITS)
        limits |= {"kernel": MAX_KERNEL_WIDTH, "inputs": MAX_WEIGHTS, "classes": MAX_WEIGHTS}
        for name, max_value in limits.items():
            sizes = value if isinstance(value := getattr(self, name), tuple) else (value,)
            if not all(isinstance(size, Integral) and 1 <= int(size) <= max_value for size in sizes):
                raise ValueError(f"{name} is {value!r:.60}, and takes integers from 1 to {max_value:,}")
        if sum(self.groups) > self.inputs:
            raise ValueError(f"its one-hot groups have {sum(self.groups):,} inputs, and it has only {self.inputs:,}")
        if self.weight_count > MAX_WEIGHTS:
            raise ValueError(f"it would have {self.weight_count:,} weights, and the limit is {MAX_WEIGHTS:,}")
        if self.kind == "cascade" and (count := self.weight_count - self.encoder_weight_count) > MAX_CASCADE_WEIGHTS:
            raise ValueError(f"the cascade would have {count:,} weights, and the limit is {MAX_CASCADE_WEIGHTS:,}")
        self.check_batch_size(1)

    @property
    def sequence_length(self) -> int:
        """The number of LSTM time steps per row."""
        return -(-self.inputs // self.lstm_inputs)

    @property
    def activations_per_row(self) -> int:
        """An estimate of the number of activations that one row produces."""
        recurrent = 8 * self.sequence_length if self.kind == "lstm" else 1
        return self.inputs * (1 + self.kernel * sum(self.filters)) + recurrent * sum(self.hidden) + self.classes

    def check_batch_size(self, batch_size: int) -> None:
        """Raise ValueError if a batch of `batch_size` rows exceeds `MAX_ACTIVATIONS`."""
        if (value_count := batch_size * self.activations_per_row) > MAX_ACTIVATIONS:
            raise ValueError(
                f"a batch of {batch_size:,} would hold {value_count:,} values, and the limit is {MAX_ACTIVATIONS:,}"
            )

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight array by name, in the order of the weight vector."""
        return dict(self._iter_shapes())

    @property
    def weight_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def encoder_weight_count(self) -> int:
        """The number of weights in a cascade's encoder, which begins the weight vector."""
        return (self.inputs + 1) * self.code_units

    def _iter_shapes(self) -> WeightLayout:
        width = self.inputs
        if self.kind == "cascade":
            # Row 0 of each matrix holds its biases, so each layer's inputs extend those of the previous layer.
            yield "code", (1 + width, self.code_units)
            for layer, unit_count in enumerate((*self.hidden, self.classes)):
                yield f"cascade{layer}", (1 + self.code_units + sum(self.hidden[:layer]), unit_count)
            return
        if self.kind == "cnn":
            for layer, (channels, filters) in enumerate(pairwise((1, *self.filters))):
                yield from _iter_dense_shapes(f"conv{layer}", self.kernel * channels, filters)
            width = self.filters[-1] * (width if self.pooling == "flatten" else 1)
        layer_sizes = (self.lstm_inputs if self.kind == "lstm" else width, *self.hidden)
        for layer, (input_count, unit_count) in enumerate(pairwise(layer_sizes)):
            if self.kind == "lstm":
                yield from _iter_dense_shapes(f"lstm{layer}", input_count + unit_count, 4 * unit_count)
                yield f"lstm{layer}.peepholes", (3 * unit_count,)
            else:
                yield from _iter_dense_shapes(f"dense{layer}", input_count, unit_count)
            if self.kind == "dbn":
                yield f"dense{layer}.visible", (input_count,)
        yield from _iter_dense_shapes("head", self.hidden[-1], self.classes)
        if self.kind == "gan":
            generator_sizes = (NOISE_DIMENSION + self.classes, *self.hidden, self.inputs)
            for layer, (input_count, unit_count) in enumerate(pairwise(generator_sizes)):
                yield from _iter_dense_shapes(f"generator{layer}", input_count, unit_count)

    def unpack_weights(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of `vector` by array name. Raises ValueError if its shape or dtype is wrong."""
        if vector.shape != (self.weight_count,) or vector.dtype.kind != "f":
            raise ValueError(f"its weights are {vector.dtype}{list(vector.shape)}, not {self.weight_count:,} floats")
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = np.split(vector, ends[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def pack_weights(self, arrays: dict[str, Any]) -> np.ndarray:
        """Return `arrays` as one vector. This is the inverse of `unpack_weights`."""
        return np.concatenate([np.asarray(arrays[name]).ravel() for name in self.shapes])

    def initialize_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Return a float32 vector of uniform matrices (Glorot and Bengio 2010).

        Biases are 0; LSTM forget biases are 1.
        """
        vector = np.zeros(self.weight_count, np.float32)
        for name, array in self.unpack_weights(vector).items():
            if array.ndim == 2:
                array[:] = rng.uniform(-1, 1, array.shape) * np.sqrt(6 / sum(array.shape))
            elif name.startswith("lstm") and name.endswith("bias"):
                array.reshape(4, -1)[1] = 1
        return vector


def _iter_dense_shapes(name: str, input_count: int, unit_count: int) -> WeightLayout:
    yield name, (input_count, unit_count)
    yield f"{name}.bias", (unit_count,)


ARCHITECTURE_SCHEMA = RecordSchema(
    Architecture,
    {
        "kind": "kind",
        "inputs": "inputs",
        "classes": "classes",
        "hidden": StoredField("hidden", tuple),
        "filters": StoredField("filters", tuple),
        "kernel": "kernel",
        "pooling": "pooling",
        "lstm_inputs": "lstm_inputs",
        "code_units": "code_units",
        "groups": StoredField("groups", tuple),
    },
    is_strict=True,
)
