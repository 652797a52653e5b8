"""Storage errors that a running watch survives, logs once, and reports in its health."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vedette.storage.database import translate_errors
from vedette.support.errors import UserError
from vedette.support.messages import log


class StorageGuard:
    """Tracks the operations on the database at `path` whose last attempt failed."""

    def __init__(self, path: Path, consequence: str) -> None:
        """`consequence` is a sentence that tells the operator what stops working while an operation fails."""
        self._path, self._consequence = path, consequence
        self.errors: dict[str, str] = {}
        """The error message of each failing operation."""

    def get_fault(self) -> str | None:
        """Return the message for the health report, or None if every operation works."""
        return next((f"{self._consequence} {error}" for error in self.errors.values()), None)

    def clear_error(self, operation: str) -> None:
        """Mark `operation` as working, and log the recovery if no other operation is failing."""
        if self.errors.pop(operation, None) and not self.errors:
            log.info("%s works again.", self._path)

    @contextmanager
    def capture_errors(self, operation: str) -> Iterator[None]:
        """Run the block, and record a storage error under `operation` instead of raising it."""
        try:
            with translate_errors(self._path):
                yield
        except (UserError, OSError) as error:
            if not self.errors:
                log.error("%s %s", self._consequence, error)
            self.errors[operation] = str(error)
        else:
            self.clear_error(operation)
