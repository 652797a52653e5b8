"""The main process of `hub serve`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vedette.fleet.hub import hub_database
from vedette.fleet.hub.listen_address import select_listen_address
from vedette.fleet.hub.run_options import parse_run_options
from vedette.support.durations import format_duration
from vedette.support.errors import UserError
from vedette.support.files import lock_directory
from vedette.support.messages import log


def serve_hub(
    directory: Path, listen: str | None, interval_s: float | None, scheduled_keywords: Mapping[str, object]
) -> None:
    """Accept sites and execute training runs until KeyboardInterrupt.

    `listen` is the value of `--listen`. With `interval_s`, a run with `scheduled_keywords` is enqueued that often.
    """
    if parse_run_options(scheduled_keywords) != parse_run_options({}) and interval_s is None:
        raise UserError("Training options apply to scheduled runs. Add --every, or give them to: vedette hub train")
    with suppress(KeyboardInterrupt), hub_database.open_database(directory) as db, lock_directory(directory, "serve"):
        address = select_listen_address(*hub_database.get_address(db), listen)
        db.execute("UPDATE sites SET online = 0")
        with hub_database.hold_serving_lock(directory):
            # FLARE is slow to import, so the lock that `hub train` waits for is acquired first.
            from vedette.fleet.hub.registry import SiteRegistry
            from vedette.fleet.hub.trainer import HubTrainer

            registry = SiteRegistry(directory, address)
            with registry.accept_connections(db):
                schedule = f" It trains every {format_duration(interval_s)}." if interval_s else ""
                log.info("The hub is listening on %s:%d.%s", *address, schedule)
                HubTrainer(directory, db, registry).run_forever(interval_s, scheduled_keywords)
    log.info("The hub has stopped.")
