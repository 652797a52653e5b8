"""Bundles: a JSON header and named arrays in one safetensors blob, for models, baselines and federation messages."""

import io
import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

Arrays = dict[str, np.ndarray]

_MAX_INDEX_BYTES = 100_000_000  # The format's own limit.
_INVALID_BUNDLE_MESSAGE = "it is damaged, or Vedette did not write it"


def pack_bundle(header: dict[str, Any], arrays: Arrays) -> bytes:
    """Return the bundle of `header` and `arrays`. Equal content gives equal bytes."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"vedette": json.dumps(header, allow_nan=False)})


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _read_header(stream: BinaryIO) -> dict[str, Any]:
    """Parse the header from the JSON index after the 8-byte length. safetensors reads no metadata from bytes."""
    try:
        index = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), _MAX_INDEX_BYTES)))
        return dict(json.loads(index["__metadata__"]["vedette"], parse_constant=_reject_constant).items())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(_INVALID_BUNDLE_MESSAGE) from error


def read_bundle_header(path: Path) -> dict[str, Any]:
    """Return the header of the bundle at `path`, without reading its arrays. Raise ValueError if it is malformed."""
    with path.open("rb") as stream:
        return _read_header(stream)


def unpack_bundle(blob: bytes) -> tuple[dict[str, Any], Arrays]:
    """Invert `pack_bundle`. Raise ValueError if `blob` is not a bundle."""
    try:
        return _read_header(io.BytesIO(blob)), safetensors.numpy.load(blob)
    except (SafetensorError, KeyError) as error:
        raise ValueError(_INVALID_BUNDLE_MESSAGE) from error


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with the names `prefix.NAME`, so that one bundle can hold several groups of arrays."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Invert `add_prefix`, and omit the arrays that have another prefix."""
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
