"""Atomic file writes, file permissions and inter-process locks."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vedette.support.errors import UserError

PRIVATE_MODE = 0o600
_LOCK_POLL_INTERVAL_S, _LOCK_PROBE_TIMEOUT_S = 0.005, 0.05


def open_private(path: str | Path, flags: int) -> int:
    """Open `path` and return its descriptor. Pass this as the `opener` of a file that is written in place.

    A new file gets `PRIVATE_MODE`. An existing regular file keeps its owner's and group's permissions, and loses those
    of other users.
    """
    descriptor = os.open(path, flags, PRIVATE_MODE)
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode) and mode & stat.S_IRWXO:
        with suppress(OSError):  # Another user owns the file, or the file system has no permissions.
            os.fchmod(descriptor, stat.S_IMODE(mode) & ~stat.S_IRWXO)
    return descriptor


@contextmanager
def open_atomic(path: Path, *, private: bool = True) -> Iterator[Path]:
    """Yield a temporary path next to `path`, and rename it to `path` if the block ends without an error.

    A crash or a full disk therefore leaves the old content. The file gets `PRIVATE_MODE`. Pass `private=False` only for
    content with no addresses, traffic or secrets.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # A device or a pipe, such as /dev/stdout, is written to and never replaced.
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        temporary_path.touch(PRIVATE_MODE if private else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.filename not in (None, str(temporary_path)):
            raise
        raise UserError(f"Cannot write {path}: {error.strerror or error}. What was there is unchanged.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(output_path: Path, inputs: Iterable[object]) -> None:
    """Raise UserError if `output_path` is a directory or one of `inputs`. Inputs that are not paths are ignored."""
    if output_path.is_dir():
        raise UserError(f"{output_path} is a directory. Give the name of a file to write.")
    paths = (Path(item) for item in inputs if isinstance(item, str | Path))
    if output_path.is_file() and any(path.exists() and path.samefile(output_path) for path in paths):
        raise UserError(f"{output_path} is also an input, and writing would destroy it. Give another file to write.")


def write_atomically(path: Path, content: bytes, *, private: bool = True) -> None:
    """Replace the content of `path` with `content`. If `private`, only its owner can read the file."""
    with open_atomic(path, private=private) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def lock_file(path: Path, timeout_s: float) -> Iterator[None]:
    """Hold an exclusive lock on `path`. Raise TimeoutError after `timeout_s`, or wait indefinitely if it is negative.

    The operating system releases the lock when the process ends. The file stays empty, so this works on a full disk.
    """
    from filelock import FileLock  # Importing it would delay commands that take no lock.

    # A soft lock would outlive a killed process.
    with FileLock(path, timeout_s, poll_interval=_LOCK_POLL_INTERVAL_S, fallback_to_soft=False):
        yield


def is_file_locked(path: Path) -> bool:
    """Return whether `lock_file` holds `path`. It waits briefly, because a concurrent call also takes the lock."""
    if not path.exists():
        return False
    with suppress(TimeoutError), lock_file(path, _LOCK_PROBE_TIMEOUT_S):
        return False
    return True


@contextmanager
def lock_directory(directory: Path, lock_name: str, timeout_s: float = 0) -> Iterator[None]:
    """Hold the lock `lock_name` of `directory`. Raise UserError if it is still taken after `timeout_s`."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_file(directory / f".{lock_name}.lock", timeout_s))
        except TimeoutError:
            raise UserError(
                f"Another '{lock_name}' is using {directory}. Wait until it ends, or use another directory."
            ) from None
        yield
