"""The status of a fleet, read from the hub directory. It needs neither the hub process nor FLARE."""

import json
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

from vedette import __version__
from vedette.fleet.hub import hub_database
from vedette.fleet.hub.run_options import deserialize_keywords
from vedette.fleet.keys import EXPIRY_WARNING_WINDOW
from vedette.fleet.protocol import OFFLINE_TIMEOUT_S, SiteReport, get_training_blocker, is_compatible_version

MAX_LISTED_RUNS = 20


class SiteStatus(TypedDict):
    """One site. Times are ISO 8601 in UTC. Values that the site reports are None until it first connects."""

    name: str
    online: bool
    revoked: bool
    version: str | None
    model: int | None
    """The number of the model in use."""
    judged: int
    """The number of the latest model that the site has adopted or declined, or 0."""
    last_seen: str | None
    certificate_expiry: str | None
    spare_cores: float | None
    note: str | None
    """Problems that need the operator's attention."""


class RunStatus(TypedDict):
    """One training run. Times are ISO 8601 in UTC."""

    number: int
    state: str
    """`queued`, `running`, `interrupted`, `done`, `failed` or `cancelled`."""
    started: str | None
    ended: str | None
    model: int | None
    method: str
    sites: list[str]
    left_out: dict[str, str]
    """The reason for each excluded site, by name."""
    score: float | None
    """Macro-F1 on the holdout rows."""
    repeated_rows: int
    """The number of holdout rows that are copies of training rows."""
    error: str | None


class FleetStatus(TypedDict):
    """The result of `vedette.hub.status`."""

    serving: bool
    version: str
    address: str
    model: int | None
    """The number of the latest model."""
    sites: list[SiteStatus]
    runs: list[RunStatus]
    """The latest `MAX_LISTED_RUNS` runs, newest first."""


def _format_timestamp(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _get_site_notes(
    report: SiteReport | None, expires_at: float, latest_model: int, is_online: bool
) -> list[str | None]:
    remaining_s = expires_at - time.time()
    notes = [
        "its certificate has expired; invite it again" if remaining_s <= 0 else None,
        "its certificate expires soon" if 0 < remaining_s < EXPIRY_WARNING_WINDOW.total_seconds() else None,
    ]
    if report is None:
        return [*notes, "it has never connected"]
    if report.bad_signature_model == latest_model:
        notes.append(f"it refused model {latest_model}, whose signature is wrong")
    elif report.last_evaluated_model == latest_model and latest_model != (report.model_number or 0):
        notes.append(f"it declined model {latest_model}, or rolled it back")
    # The free memory and the settings in an offline site's last report are stale.
    if is_online or not is_compatible_version(report.version):
        notes.append(get_training_blocker(report))
    return notes


def _get_site_status(row: sqlite3.Row, is_serving: bool, latest_model: int) -> SiteStatus:
    report = SiteReport.from_json(row["report"]) if row["report"] else None
    is_revoked, expires_at = row["identity"] is None, (report.expires_at if report else None) or row["expires"]
    # A hub that is suspended, or cannot write its database, holds its lock but no longer updates `last_seen`.
    is_online = bool(
        is_serving and row["online"] and not is_revoked and time.time() - row["last_seen"] < OFFLINE_TIMEOUT_S
    )
    notes = _get_site_notes(report, expires_at, latest_model, is_online)
    return {
        "name": row["name"],
        "online": is_online,
        "revoked": is_revoked,
        "version": report.version if report else None,
        "model": report.model_number if report else None,
        "judged": report.last_evaluated_model if report else 0,
        "last_seen": _format_timestamp(row["last_seen"]),
        "certificate_expiry": None if is_revoked else _format_timestamp(expires_at),
        "spare_cores": report.spare_cores if report else None,
        "note": "it was revoked" if is_revoked else "; ".join(filter(None, notes)) or None,
    }


def _get_run_status(row: sqlite3.Row, is_serving: bool) -> RunStatus:
    training = json.loads(row["training"] or "{}")
    return {
        "number": row["number"],
        "state": "interrupted" if row["ended"] is None and row["started"] and not is_serving else row["state"],
        "started": _format_timestamp(row["started"]),
        "ended": _format_timestamp(row["ended"]),
        "model": row["model"],
        "method": training.get("method") or deserialize_keywords(row["plan"]).get("method", "forest"),
        "sites": training.get("sites", []),
        "left_out": training.get("left_out", {}),
        "score": (training.get("holdout") or {}).get("macro_f1"),
        "repeated_rows": (training.get("holdout") or {}).get("repeated_rows", 0),
        "error": row["error"],
    }


def get_fleet_status(directory: Path) -> FleetStatus:
    with hub_database.open_database(directory) as db:
        is_serving, latest_model = hub_database.is_serving(directory), hub_database.get_latest_model_number(db)
        host, port = hub_database.get_address(db)
        runs = db.execute("SELECT * FROM runs ORDER BY number DESC LIMIT ?", (MAX_LISTED_RUNS,)).fetchall()
        return {
            "serving": is_serving,
            "version": __version__,
            "address": f"{host}:{port}",
            "model": latest_model or None,
            "sites": [
                _get_site_status(row, is_serving, latest_model)
                for row in db.execute("SELECT * FROM sites ORDER BY name")
            ],
            "runs": [_get_run_status(row, is_serving) for row in runs],
        }
