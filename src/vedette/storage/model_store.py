"""The model files of a detector's or a hub's directory: `models/N.safetensors` for each number N."""

import re
from collections.abc import Collection
from pathlib import Path

from vedette.support.files import write_atomically


def get_model_path(directory: Path, number: int) -> Path:
    return directory / "models" / f"{number}.safetensors"


def list_model_numbers(directory: Path) -> list[int]:
    """Return the numbers of the models in `directory`, in ascending order."""
    stems = (path.stem for path in directory.glob("models/*.safetensors"))
    return sorted(int(stem) for stem in stems if re.fullmatch(r"0|[1-9][0-9]*", stem))


def write_model(directory: Path, number: int, blob: bytes) -> None:
    """Store `blob` as model `number`. A model holds no addresses, so other users may read the file."""
    write_atomically(get_model_path(directory, number), blob, private=False)


def prune_models(directory: Path, max_count: int, protected: Collection[int | None] = ()) -> list[int]:
    """Delete the models before the last `max_count`, except those in `protected`, and return their numbers."""
    numbers = [number for number in list_model_numbers(directory)[:-max_count] if number not in protected]
    for number in numbers:
        get_model_path(directory, number).unlink(missing_ok=True)
    return numbers
