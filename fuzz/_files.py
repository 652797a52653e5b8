"""A temporary file, for parsers that take a path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile


@contextmanager
def write_temporary_file(data: bytes) -> Iterator[Path]:
    with NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        yield Path(file.name)
