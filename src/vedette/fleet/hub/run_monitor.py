"""The client side of `hub train`: it enqueues a run and polls `hub.db` while the hub process executes it."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from vedette.fleet.hub import hub_database
from vedette.fleet.hub.run_options import parse_run_options
from vedette.fleet.hub.status import get_fleet_status
from vedette.fleet.protocol import is_compatible_version
from vedette.learn.report import TrainingReport
from vedette.storage.database import Database, query_scalar
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log

START_TIMEOUT_S = 10.0
RESTART_TIMEOUT_S = 120.0
DELIVERY_TIMEOUT_S = 30.0
_POLL_INTERVAL_S = 0.05


def _wait_until(condition: Callable[[], object], timeout_s: float) -> bool:
    """Poll `condition`, and return whether it became true within `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_INTERVAL_S)
    return True


def request_training_run(directory: Path, keywords: Mapping[str, object]) -> TrainingReport:
    """Enqueue a run with `keywords`, wait for it, and return its model's training metadata.

    KeyboardInterrupt cancels the run.
    """
    parse_run_options(keywords)
    with hub_database.open_database(directory) as db:
        # A script may start the hub and this command at the same time.
        if not _wait_until(lambda: hub_database.is_serving(directory), START_TIMEOUT_S):
            raise UserError(f"The hub is not running. Start it first: vedette hub serve {directory}")
        run_number = hub_database.enqueue_run(db, keywords)
        try:
            training = _wait_for_run(db, directory, run_number)
        except KeyboardInterrupt:
            hub_database.end_run(db, run_number, "cancelled")
            raise
    _wait_for_delivery(directory, training["fleet_model"])
    return training


def _wait_for_run(db: Database, directory: Path, run_number: int) -> TrainingReport:
    """Log a run's progress until it ends, and return its training metadata. Raise UserError if it fails."""
    if query_scalar(db, "SELECT count(*) FROM runs WHERE number < ? AND ended IS NULL", run_number):
        log.info("Another run is in progress. This one starts after it.")
    last_line_id = 0
    while True:
        run = db.execute("SELECT * FROM runs WHERE number = ?", (run_number,)).fetchone()
        lines = db.execute(
            "SELECT id, line FROM progress WHERE run = ? AND id > ?", (run_number, last_line_id)
        ).fetchall()
        for last_line_id, line in lines:  # noqa: B007
            log.info("%s", line)
        if run["state"] == "done":
            return json.loads(run["training"])
        if run["ended"]:
            raise UserError(run["error"] or f"Run {run_number} was cancelled.")
        if not hub_database.is_serving(directory):
            log.warning("The hub has stopped. Waiting for it to restart.")
            if not _wait_until(lambda: hub_database.is_serving(directory), RESTART_TIMEOUT_S):
                raise UserError(
                    f"The hub is still down. Run {run_number} starts again with: vedette hub serve {directory}"
                )
        time.sleep(_POLL_INTERVAL_S)


def _wait_for_delivery(directory: Path, model_number: int) -> None:
    """Wait until the online sites have evaluated the model, then log which ones adopted it."""

    def is_delivered() -> bool:
        return all(
            site["judged"] >= model_number
            for site in get_fleet_status(directory)["sites"]
            if site["online"] and is_compatible_version(site["version"] or "")
        )

    _wait_until(is_delivered, DELIVERY_TIMEOUT_S)
    sites = [site for site in get_fleet_status(directory)["sites"] if not site["revoked"]]
    outcomes = {
        "is in use at %s.": [site["name"] for site in sites if site["model"] == model_number],
        "was declined by %s. The site's log gives the reason.": [
            site["name"] for site in sites if site["judged"] == model_number != site["model"]
        ],
        "has yet to reach %s.": [site["name"] for site in sites if site["judged"] < model_number],
    }
    for outcome, names in outcomes.items():
        if names:
            log.info("Model %d %s", model_number, outcome % format_list(names))
