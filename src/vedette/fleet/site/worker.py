"""The worker process of a site: it loads the training data, handles a run's requests and evaluates new models."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path

from vedette.federation.messages import SitePolicy, SiteReply
from vedette.federation.steps import SiteContext
from vedette.federation.wire import encode_message
from vedette.federation.worker import SiteWorker
from vedette.fleet.invite import load_membership
from vedette.fleet.site.processes import init_child
from vedette.fleet.site.status import get_spare_cores
from vedette.fleet.site.training_data import load_site_table
from vedette.fleet.site.worker_process import JobType, WorkerConfig
from vedette.learn.adoption import AdoptionLimits
from vedette.learn.model import Model, load_model
from vedette.settings import load_settings
from vedette.storage.versions import offer_model
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count
from vedette.tables.options import ReadOptions
from vedette.tables.table import Table

NICENESS = 10


class JobRunner:
    """Implements each `JobType` as a method from the job's body to its response."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config, self._directory = config, Path(config.directory)
        self._worker: SiteWorker | None = None

    @cached_property
    def _table(self) -> Table:
        return load_site_table(self._directory, self._config.data_paths, ReadOptions(**self._config.read_options))

    def validate_data(self, _: bytes) -> bytes:
        """Load the training data. Return the error message, or `b""` if the data is valid."""
        try:
            table = self._table
        except (UserError, OSError) as error:
            return str(error).encode(errors="backslashreplace")
        class_count = 0 if table.labels is None else table.labels.drop_nulls().n_unique()
        label_summary = {0: "without labels", 1: "all of one class"}.get(class_count, f"in {class_count} classes")
        log.info("This site trains on %s, %s.", format_count(len(table), "row"), label_summary)
        return b""

    def warm_up(self, _: bytes) -> bytes:
        """Compile the kernels that the watch loop needs."""
        from vedette.fleet.site.warmup import warm_up_detectors, warm_up_meter

        model = None
        with suppress(UserError, OSError):
            model = load_model(self._directory)
        warm_up_meter()
        warm_up_detectors(self._directory, model)
        return b""

    def open_run(self, request: bytes) -> bytes:
        """Reload the settings and the data, which then stay fixed for the run, and handle its first `request`."""
        self._worker = None
        vars(self).pop("_table", None)
        try:
            settings = load_settings(self._directory)
            spare_cores = get_spare_cores(settings)
            site = SiteContext(
                load_membership(self._directory).site, self._table, thread_count=max(1, int(spare_cores))
            )
        except (UserError, OSError) as error:
            log.error("Cannot take part in the hub's training. %s", escape_unprintable(str(error)))
            return encode_message(SiteReply(-1, refusal="it cannot read its rows or settings; see the site's log"))
        if len(site.table):
            log.info("Training with the hub, on %s.", format_count(len(site.table), "row"))
        self._worker = SiteWorker(site, SitePolicy(**settings.policy.model_dump()), spare_cores=spare_cores)
        return self.handle_request(request)

    def handle_request(self, request: bytes) -> bytes:
        """Return the encoded `SiteReply` to the encoded `request`."""
        if self._worker is None:
            return encode_message(SiteReply(-1, refusal="no run is open there; it may have restarted"))
        return self._worker.handle_request_bytes(request)

    def _count_incidents(self, table: Table, model: Model | None) -> int:
        from vedette.sensor.traffic_screening import count_benign_incidents  # A site with tables needs no rule kernels.

        return count_benign_incidents(table, self._directory, model)

    def evaluate_model(self, model: bytes) -> bytes:
        """Evaluate the serialized `model`, and install it if it passes. Return the outcome, or `b""` on error."""
        try:
            limits = AdoptionLimits(**load_settings(self._directory).adoption.model_dump(exclude_none=True))
            if self._config.is_watching:
                from vedette.fleet.site.warmup import warm_up_detectors

                warm_up_detectors(self._directory, Model.from_bytes(model))
            read_options = ReadOptions(**self._config.read_options)
            table = load_site_table(self._directory, self._config.data_paths, read_options, is_for_adoption=True)
            decision = offer_model(self._directory, model, table, limits, partial(self._count_incidents, table))
        except (UserError, OSError) as error:
            log.error("Cannot evaluate the hub's model now. %s", escape_unprintable(str(error)))
            return b""
        return f"{'is now in use' if decision.is_adopted else 'was declined'}: {decision.reason}".encode()


def main() -> None:
    init_child()
    config, pipe = WorkerConfig.from_json(sys.argv[1]), Connection(int(sys.argv[2]))
    if config.is_watching:
        os.nice(NICENESS)  # The watch loop has priority over training.
    runner = JobRunner(config)
    handlers: dict[JobType, Callable[[bytes], bytes]] = {
        JobType.VALIDATE_DATA: runner.validate_data,
        JobType.WARM_UP: runner.warm_up,
        JobType.OPEN_RUN: runner.open_run,
        JobType.HANDLE_REQUEST: runner.handle_request,
        JobType.EVALUATE_MODEL: runner.evaluate_model,
    }
    with suppress(EOFError, ConnectionError):
        while True:
            job = JobType[pipe.recv_bytes().decode()]
            pipe.send_bytes(handlers[job](pipe.recv_bytes()))


if __name__ == "__main__":
    main()
