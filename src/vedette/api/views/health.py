"""The queries of the health page and of the Prometheus metrics."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vedette.api import outputs
from vedette.api.results import OutputStatus
from vedette.api.views.directory import open_connection
from vedette.detect.incident import Severity
from vedette.learn.model import MODEL_FILE
from vedette.storage.health import read_health
from vedette.storage.incidents import count_by_severity
from vedette.storage.versions import ModelDescription, ModelVersion, describe_model_file
from vedette.support.errors import UserError


@dataclass(frozen=True)
class HealthView:
    """The latest report of a site's watch, and the state of its outputs."""

    status: str  # "never", "watching", "degraded", "stopped" or "lost".
    report_time: float | None
    counters: Mapping[str, Any]  # By their stored names, which depend on the version of the watch that wrote them.
    faults: dict[str, str]  # A message by component. Empty unless `status` is "degraded".
    database_bytes: int
    outputs: list[OutputStatus]
    settings_error: str | None


class ActiveModel(ModelDescription):
    number: int | None  # None for a model file that was copied into the directory, and so is not a version.
    installed: float


def load_health_view(directory: Path) -> HealthView:
    """Return the site's health. An invalid settings file sets `settings_error`, so that the rest is still shown."""
    with open_connection(directory) as db:
        report, database_bytes = read_health(db), db.path.stat().st_size
    try:
        output_statuses, settings_error = outputs.status(directory), None
    except UserError as error:
        output_statuses, settings_error = [], str(error)
    status = report.get_status(time.time())
    faults = report.faults if status == "degraded" else {}
    return HealthView(status, report.at, report.values, faults, database_bytes, output_statuses, settings_error)


def count_open_incidents(directory: Path) -> dict[str, int]:
    """Return the number of open incidents of each severity."""
    with open_connection(directory) as db:
        counts = count_by_severity(db)
    return {severity.name.lower(): counts.get(severity, 0) for severity in Severity}


def find_active_model(directory: Path, versions: Sequence[ModelVersion]) -> ModelVersion | ActiveModel | None:
    """Return the model that is in use, preferably as an item of `versions`, or None if `directory` has no model."""
    if active_version := next((version for version in versions if version["in_use"]), None):
        return active_version
    if not (path := directory / MODEL_FILE).is_file():
        return None
    return {"number": None, "installed": path.stat().st_mtime, **describe_model_file(path)}
