"""The counters that a watch publishes for the console and for Prometheus.

They are stored in `site.db`. If that fails, they overwrite a preallocated file, which works on a full disk. If that
file cannot be allocated either, it stays empty, and its modification time serves as the heartbeat.
"""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vedette.storage import state
from vedette.storage.database import Database
from vedette.support.files import PRIVATE_MODE
from vedette.support.stored_format import RecordSchema

HEARTBEAT_TIMEOUT_S = 60.0
FALLBACK_FILE, FALLBACK_BYTES = ".health.json", 1 << 15


@dataclass(frozen=True)
class HealthReport:
    """The latest counters of a watch, by name."""

    values: dict[str, Any] = field(default_factory=dict)
    at: float | None = None  # The wall-clock time of the report.
    ended: bool = True  # Whether the watch shut down cleanly.

    @property
    def faults(self) -> dict[str, str]:
        """The error message of each failing component, by the component's name."""
        return self.values.get("faults", {})

    def get_status(self, now: float) -> str:
        """Return `never`, `watching`, `degraded` (it has faults), `stopped`, or `lost` (it was killed or hangs)."""
        if self.at is None:
            return "never"
        if self.ended:
            return "stopped"
        return "lost" if now - self.at >= HEARTBEAT_TIMEOUT_S else "degraded" if self.faults else "watching"


HEALTH_SCHEMA = RecordSchema(HealthReport, {"values": "values", "at": "at", "ended": "ended"})


def _serialize_health(values: Mapping[str, Any], ended: bool) -> str:
    return json.dumps(HEALTH_SCHEMA.encode(HealthReport(dict(values), time.time(), ended)), default=float)


def write_health(db: Database, values: Mapping[str, Any], *, ended: bool = False) -> None:
    """Store `values` with the current time. Set `ended` in a watch's last report."""
    state.set_value(db, "health", _serialize_health(values, ended))


def _overwrite_fallback(directory: Path, text: str, *, ended: bool = False) -> None:
    """Overwrite the fallback file in place. If that fails, empty it or, if the watch has `ended`, delete it."""
    path = directory / FALLBACK_FILE
    with suppress(OSError):
        path.touch(PRIVATE_MODE)
        try:
            with path.open("r+b") as file:  # Mode "w" would release the file's blocks.
                file.write(text.ljust(FALLBACK_BYTES).encode())
                file.truncate()
        except OSError:
            os.truncate(path, 0)
            if ended:
                path.unlink()


def allocate_fallback(directory: Path) -> None:
    """Reserve the disk space that `write_fallback_health` needs, and erase an earlier report."""
    _overwrite_fallback(directory, "{}")


def write_fallback_health(directory: Path, values: Mapping[str, Any], *, ended: bool = False) -> None:
    _overwrite_fallback(directory, _serialize_health(values, ended), ended=ended)


def _read_fallback(db: Database) -> HealthReport:
    path = db.path.with_name(FALLBACK_FILE)
    with suppress(OSError, ValueError):  # It is missing, or is being overwritten.
        if content := path.read_bytes():
            return HEALTH_SCHEMA.decode(json.loads(content))
        fault = "The disk is full or failing. Incidents are held in memory, but detection and alerts go on."
        return HealthReport({"faults": {db.path.name: fault}}, path.stat().st_mtime, ended=False)
    return HealthReport()


def read_health(db: Database) -> HealthReport:
    """Return the newer of the stored report and the fallback report."""
    stored = HEALTH_SCHEMA.decode(json.loads(state.get_value(db, "health") or "{}"))
    return max(stored, _read_fallback(db), key=lambda report: report.at or 0.0)
