"""The main process of `site run`: it supervises the hub client and runs the watch loop."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vedette.fleet.invite import get_membership_path, load_membership
from vedette.fleet.site.processes import supervise_child
from vedette.fleet.site.worker_process import JobType, WorkerConfig, WorkerProcess
from vedette.sensor.own_traffic import parse_endpoints
from vedette.settings import load_settings
from vedette.support.errors import UserError
from vedette.support.files import lock_directory, open_atomic
from vedette.support.messages import log
from vedette.tables.options import ReadOptions

if TYPE_CHECKING:
    from vedette.sensor.sources import TrafficInput
    from vedette.tables.sources import Inputs


def run_site(
    directory: Path,
    *,
    interface: str | Sequence[str] | None,
    watch_inputs: TrafficInput | None,
    training_inputs: Inputs | None,
    read_options: ReadOptions,
    eve_path: str | Path | None,
    ignore: Iterable[str],
) -> None:
    """Run the site in `directory` until KeyboardInterrupt. `vedette.site.run` documents the parameters."""
    ignored_endpoints = parse_endpoints(ignore)
    invite, settings = load_membership(directory), load_settings(directory)
    is_watching = interface is not None or watch_inputs is not None
    if interface is not None and watch_inputs is not None:
        raise UserError("--interface and --watch are mutually exclusive. Give one.")
    if eve_path is not None and not is_watching:
        raise UserError("--eve is for alerts, and this site watches nothing. Add --interface or --watch.")
    if training_inputs is None and read_options != ReadOptions():
        raise UserError("Input options, such as --label, apply only to --data. Give --data, or omit them.")

    with suppress(KeyboardInterrupt), lock_directory(directory, "site run"):
        data_paths = materialize_inputs(training_inputs, directory)
        config = WorkerConfig(str(directory.resolve()), data_paths, asdict(read_options), is_watching)
        log.info("Starting the site %s.", invite.site)
        with supervise_child("The hub client", "vedette.fleet.site.client", config):
            if data_paths:
                _validate_training_data(config)
            elif not is_watching:
                log.warning("Without --interface, --watch or --data, this site watches nothing and has no new rows.")
            if is_watching:
                _warm_up_kernels(config)
                from vedette.sensor.loop import SiteMode
                from vedette.sensor.watch import run_watch
                from vedette.storage.record_store import RecordStore

                with closing(RecordStore(directory, settings.site.store_megabytes, settings.keep.incidents)) as store:
                    summary = run_watch(
                        directory,
                        interface=interface,
                        inputs=watch_inputs,
                        eve_path=eve_path,
                        ignored_endpoints=ignored_endpoints,
                        site=SiteMode((invite.host, invite.port), store.add_records, store.get_faults),
                    )
                if summary.is_interrupted:
                    raise KeyboardInterrupt
                log.info("The input has ended. The site stays connected to its hub.")
            while True:
                time.sleep(3600)
    log.info("The site has stopped.")


def materialize_inputs(inputs: Inputs | None, directory: Path) -> list[str]:
    """Return a path for each of `inputs`, which the worker process reads for every run.

    A data frame is first saved as Parquet under `directory`. A pipe can be read only once, and is a UserError.
    """
    paths = []
    for index, item in enumerate([] if inputs is None else inputs if isinstance(inputs, list | tuple) else [inputs]):
        if not isinstance(item, str | Path):
            from vedette.tables.sources import resolve_sources

            (frame,) = resolve_sources(item)
            item = get_membership_path(directory).with_name(f"data-{index}.parquet")
            with open_atomic(item, private=True) as temporary_path:
                frame.write_parquet(temporary_path)  # type: ignore[union-attr]
        if str(item) == "-" or Path(item).is_fifo():
            raise UserError(f"--data {item} is a pipe, and a site reads its data for each run. Save it to a file.")
        paths.append(str(item))
    return paths


def _validate_training_data(config: WorkerConfig) -> None:
    """Read `config.data_paths` in a worker process, so that invalid input fails at startup and not in the first run."""
    with closing(WorkerProcess(config)) as worker:
        error_message = worker.run_job(JobType.VALIDATE_DATA)
    if error_message is None:
        raise UserError("The process that read --data exited. If memory is low, read fewer rows with --per-class.")
    if error_message:
        raise UserError(error_message.decode())


def _warm_up_kernels(config: WorkerConfig) -> None:
    """Fill the kernel cache in a worker process. It runs at normal priority, because capture has not started."""
    with closing(WorkerProcess(replace(config, is_watching=False))) as worker:
        worker.run_job(JobType.WARM_UP)
