"""The `eve` output: appends each alert to a file, as one line of JSON."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from vedette.alerting.sink import Rejections, Sink
from vedette.storage.outbox import Alert
from vedette.support.errors import UserError
from vedette.support.files import open_private

if TYPE_CHECKING:  # `watch --eve` uses this sink without settings, and so without pydantic.
    from vedette.settings.outputs import EveOutput


class EveFileSink(Sink):
    """Reopens `path` for each batch, so log rotation can rename, truncate or delete it without sending a signal."""

    max_batch_size = 500
    is_local = True

    def __init__(self, path: Path) -> None:
        self.path = path

    def prepare_destination(self) -> None:
        """Create the file, so that a reader finds it before the first alert. Raise `UserError` if it is not JSON."""
        if self.path.is_file():
            with self.path.open("rb") as existing:
                if existing.read(64).lstrip(b"\0 \r\n")[:1] not in (b"", b"{"):
                    raise UserError(
                        f"{self.path} is not an EVE log, and alerts would be added to it. Give another file."
                    )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.send_alerts([])

    def _ends_in_partial_line(self, file_size: int) -> bool:
        with self.path.open("rb") as existing:
            existing.seek(max(file_size - 1, 0))
            return existing.read(1) not in (b"", b"\n")

    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        lines = "".join(json.dumps(alert, separators=(",", ":")) + "\n" for alert in alerts).encode()
        with open(self.path, "ab", buffering=0, opener=open_private) as file:
            file_size, is_regular_file = os.fstat(file.fileno()).st_size, self.path.is_file()
            if is_regular_file and lines and self._ends_in_partial_line(file_size):
                lines = b"\n" + lines
            try:
                while lines:
                    lines = lines[file.write(lines) :]
            except OSError:
                if is_regular_file:
                    file.truncate(file_size)  # A full disk must not leave half a record.
                raise
            if is_regular_file and alerts:
                os.fsync(file.fileno())
        return {}


def create_sink(output: EveOutput) -> Sink:
    return EveFileSink(output.path)
