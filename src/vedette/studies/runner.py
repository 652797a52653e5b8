"""Runs a study's trials, and caches each result on disk so that an interrupted run can resume."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from vedette import __version__
from vedette.studies.duration import DurationForecast, estimate_duration_s, format_estimate
from vedette.studies.plan import ComputeBudget, DatasetCase, Trial
from vedette.studies.prepare import DatasetSplit, get_labels
from vedette.studies.results import TrialCosts, TrialResult
from vedette.studies.trial import TrialRunner
from vedette.support.errors import UserError
from vedette.support.files import write_atomically
from vedette.support.messages import log
from vedette.support.plurals import format_count

MAX_TRACKED_ROWS = 2_000
"""The approximate number of test rows on which each round is scored, except under the full budget."""
MIN_PROGRESS_INTERVAL_S = 30


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that collects logged warnings. Suppress all log output except rate-limited progress reports."""
    warnings: list[str] = []
    last_report_time = time.monotonic()

    def is_shown(record: logging.LogRecord) -> bool:
        nonlocal last_report_time
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        if is_due := record.module == "messages" and time.monotonic() - last_report_time >= MIN_PROGRESS_INTERVAL_S:
            last_report_time = time.monotonic()
        return is_due

    log.addFilter(is_shown)
    try:
        yield warnings
    finally:
        log.removeFilter(is_shown)


def _hash_split(split: DatasetSplit) -> str:
    """Return a hash of all rows of `split`, so that a cached result is reused only for identical data."""
    digest = hashlib.sha256()
    for table in (split.train, split.balanced or split.train, split.test, *split.other_tests.values()):
        digest.update(repr(table.features.columns).encode())
        digest.update(table.features.hash_rows().to_numpy().tobytes() + get_labels(table).hash().to_numpy().tobytes())
    return digest.hexdigest()


def _load_trial(path: Path) -> tuple[TrialResult, TrialCosts] | None:
    """Return the cached result and costs at `path`, or None if the file is missing or corrupt."""
    try:
        saved = json.loads(path.read_bytes())
        return saved["result"], saved["costs"]
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return None


def run_trials(
    trials: Sequence[Trial],
    splits: Mapping[DatasetCase, DatasetSplit],
    budget: ComputeBudget,
    seed: int,
    cache_directory: Path,
) -> tuple[list[TrialResult], list[TrialCosts]]:
    """Run the `trials` that are not in `cache_directory`. Return the results and the costs of all, in order."""
    max_tracked_rows = None if budget.name == "full" else MAX_TRACKED_ROWS
    runners = {case: TrialRunner(case, split, seed, max_tracked_rows) for case, split in splits.items()}
    split_hashes = {case: _hash_split(split) for case, split in splits.items()}
    keys = (repr((__version__, seed, max_tracked_rows, split_hashes[trial.case], trial)).encode() for trial in trials)
    paths = [
        cache_directory / f"{trial.method}-{hashlib.sha256(key).hexdigest()[:16]}.json"
        for trial, key in zip(trials, keys, strict=True)
    ]
    pending = {path: trial for path, trial in zip(paths, trials, strict=True) if _load_trial(path) is None}
    estimates = {path: estimate_duration_s(trial, splits[trial.case]) for path, trial in pending.items()}
    forecast = DurationForecast([(trial.method, estimates[path]) for path, trial in pending.items()])
    if cached_count := len(trials) - len(pending):
        log.info(
            "%d of %s already done, and saved in %s.",
            cached_count,
            format_count(len(trials), "trial is", "trials are"),
            cache_directory,
        )
    if pending:
        log.info(
            "%s to run, in roughly %s. If they are interrupted, the same command resumes after the last one.",
            format_count(len(pending), "trial"),
            format_estimate(forecast.remaining_s),
        )
    for number, (path, trial) in enumerate(pending.items(), cached_count + 1):
        start_time, name = time.monotonic(), " ".join(trial.keywords)
        with capture_warnings() as warnings:
            try:
                result, costs = runners[trial.case].run_trial(trial)
            except UserError as error:
                raise UserError(f"The trial '{name}' cannot run on this data. {error}") from error
        result["warnings"] = sorted(set(warnings))
        write_atomically(path, json.dumps({"result": result, "costs": costs}, allow_nan=False).encode(), private=False)
        forecast.record_trial(trial.method, estimates[path], time.monotonic() - start_time)
        remaining = f" ({format_estimate(forecast.remaining_s)} left)" if number < len(trials) else ""
        log.info("[%d/%d] %s: accuracy %.2f%%%s", number, len(trials), name, 100 * result["accuracy"], remaining)
    saved = [cached for path in paths if (cached := _load_trial(path))]
    return [result for result, _ in saved], [costs for _, costs in saved]
