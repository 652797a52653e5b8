"""A detector directory's versions, each a model with its baseline: the active one, and earlier ones to roll back to.

Version N is `models/N.safetensors`, the owner-only `baselines/N.baseline`, and `models/N.predecessor`, which names the
version that it replaced. The active version is the one whose content is in `model.safetensors` and `site.db`, so there
is no index that could disagree with the files.
"""

import filecmp
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from vedette.learn.model import MODEL_FILE, Model, load_model
from vedette.learn.report import TrainingReport
from vedette.storage.baseline import load_baseline
from vedette.storage.baseline_activation import activate_baseline, describe_baseline_change, validate_baseline
from vedette.storage.model_store import get_model_path, list_model_numbers, prune_models, write_model
from vedette.support.bundle import read_bundle_header
from vedette.support.errors import UserError
from vedette.support.files import lock_directory, open_atomic, write_atomically
from vedette.support.messages import escape_unprintable, format_list, log

if TYPE_CHECKING:
    from vedette.learn.adoption import AdoptionDecision, AdoptionLimits, IncidentCounter
    from vedette.tables.table import Table

MAX_VERSIONS = 10
_PENDING_FILE = "models/pending"
"""Holds a version's number from before its baseline is committed until its model is in place."""


class ModelDescription(TypedDict):
    """The entries of a model file's header that listings show."""

    classes: list[str]
    training: TrainingReport


class ModelVersion(ModelDescription):
    """One stored version. The keys are public: `vedette.models` returns them."""

    number: int
    in_use: bool
    installed: float  # Unix time.
    baseline: int | None  # The lowest number of a version with the same baseline. None if it has no baseline.


def _get_baseline_path(directory: Path, number: int) -> Path:
    return directory / "baselines" / f"{number}.baseline"


def _get_predecessor_path(directory: Path, number: int) -> Path:
    return directory / "models" / f"{number}.predecessor"


def _read_optional_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _find_active_version(directory: Path, active_baseline: bytes | None) -> int | None:
    """Return the newest version that has the active model and no baseline other than `active_baseline`."""
    if not (active_path := directory / MODEL_FILE).is_file():
        return None
    for number in reversed(list_model_numbers(directory)):
        if filecmp.cmp(get_model_path(directory, number), active_path, shallow=False) and (
            not active_baseline or _read_optional_file(_get_baseline_path(directory, number)) in (None, active_baseline)
        ):
            return number
    return None


def _store_version(directory: Path, blob: bytes, baseline: bytes | None, predecessor: int | None = None) -> int:
    """Store a new version. Its model file is written last, because that file makes the version exist."""
    number = max(list_model_numbers(directory), default=0) + 1
    _delete_side_files(directory, number)  # An interrupted call may have left them.
    if baseline:
        write_atomically(_get_baseline_path(directory, number), baseline, private=True)
    if predecessor is not None:
        write_atomically(_get_predecessor_path(directory, number), b"%d" % predecessor, private=False)
    write_model(directory, number, blob)
    return number


def _delete_side_files(directory: Path, number: int) -> None:
    _get_baseline_path(directory, number).unlink(missing_ok=True)
    _get_predecessor_path(directory, number).unlink(missing_ok=True)


def _snapshot_active_version(directory: Path, active_baseline: bytes | None) -> int | None:
    """Ensure that the active model and `active_baseline` are a stored version, and return its number.

    Versions without a baseline, which predate the site's first one or were written by 0.1.0, get `active_baseline`.
    Returns None if there is no active model.
    """
    for number in list_model_numbers(directory):
        if active_baseline and not (path := _get_baseline_path(directory, number)).exists():
            write_atomically(path, active_baseline, private=True)
    active_number = _find_active_version(directory, active_baseline)
    if active_number is None and (model := _read_optional_file(directory / MODEL_FILE)) is not None:
        # The model was copied in, or the baseline was relearned.
        return _store_version(directory, model, active_baseline)
    return active_number


def _activate_version(directory: Path, number: int, active_baseline: bytes | None) -> None:
    """Make version `number` active. The baseline's transaction is the commit point for the model too."""
    baseline = _read_optional_file(_get_baseline_path(directory, number))
    with open_atomic(directory / MODEL_FILE, private=False) as staged_model:
        staged_model.write_bytes(get_model_path(directory, number).read_bytes())
        if baseline and baseline != active_baseline:
            write_atomically(directory / _PENDING_FILE, b"%d" % number)
            activate_baseline(directory, baseline)
    (directory / _PENDING_FILE).unlink(missing_ok=True)


@contextmanager
def _lock_versions(directory: Path) -> Iterator[bytes | None]:
    """Take the install lock, recover from an interrupted activation, and yield the active baseline."""
    with lock_directory(directory, "install", timeout_s=30):
        active_baseline = load_baseline(directory)
        if pending := _read_optional_file(directory / _PENDING_FILE):
            number = int(pending)
            is_committed = active_baseline == _read_optional_file(_get_baseline_path(directory, number))
            if is_committed and number in list_model_numbers(directory):
                _activate_version(directory, number, active_baseline)
            (directory / _PENDING_FILE).unlink(missing_ok=True)
        yield active_baseline


def complete_activation(directory: Path) -> None:
    """Wait for an activation in progress, or recover from an interrupted one, so that model and baseline match."""
    if (directory / _PENDING_FILE).exists():
        with _lock_versions(directory):
            pass


def install_model(directory: Path, blob: bytes, baseline: bytes | None = None, *, log_replacement: bool = True) -> int:
    """Activate the model `blob` with `baseline`, by default the active one, and return the version's number."""
    with _lock_versions(directory) as old_baseline:
        baseline = baseline or old_baseline
        previous_number = _snapshot_active_version(directory, old_baseline)
        if previous_number is None and old_baseline and baseline != old_baseline:
            # The site learned `old_baseline` before it had any model.
            previous_number = _store_version(directory, blob, old_baseline)
        if previous_number is not None and baseline == old_baseline and (directory / MODEL_FILE).read_bytes() == blob:
            return previous_number
        number = _store_version(directory, blob, baseline, previous_number)
        _activate_version(directory, number, old_baseline)
        for pruned_number in prune_models(directory, MAX_VERSIONS, protected=[previous_number]):
            _delete_side_files(directory, pruned_number)
    if log_replacement and previous_number is not None:
        _log_replacement(directory, number, previous_number, old_baseline, baseline)
    return number


def _log_replacement(
    directory: Path, number: int, old_number: int, old_baseline: bytes | None, new_baseline: bytes | None
) -> None:
    """Log that version `number` replaced `old_number`, how the baseline changed, and how to roll back."""
    if not (old_baseline and new_baseline):
        detail = "."
    elif old_baseline == new_baseline:
        detail = ". The baseline is unchanged."
    else:
        detail = f" and its baseline. {describe_baseline_change(old_baseline, new_baseline)}"
    log.info(
        "Model %d replaces model %d%s To undo this: vedette rollback %s",
        number,
        old_number,
        detail,
        escape_unprintable(shlex.quote(str(directory))),
    )


def install_baseline(directory: Path, baseline: bytes) -> None:
    """Activate a `baseline` that a running site learned, and store it with the active model."""
    with _lock_versions(directory) as old_baseline:
        _snapshot_active_version(directory, old_baseline)
        activate_baseline(directory, baseline)
        _snapshot_active_version(directory, baseline)


def offer_model(
    directory: Path,
    blob: bytes,
    table: Table | None,
    limits: AdoptionLimits,
    count_incidents: IncidentCounter | None = None,
) -> AdoptionDecision:
    """Install the hub's model `blob`, unless its results on the site's own `table` are outside `limits`."""
    from vedette.learn.adoption import decide_adoption

    try:
        active_model = load_model(directory)
    except UserError:
        active_model = None
    decision = decide_adoption(Model.from_bytes(blob), active_model, table, limits, count_incidents)
    if decision.is_adopted:
        install_model(directory, blob, log_replacement=False)  # The hub client logs the hub's number for it.
    return decision


def list_versions(directory: Path) -> list[ModelVersion]:
    """Return the stored versions, newest first."""
    complete_activation(directory)
    active_number, baseline_numbers = (
        _find_active_version(directory, load_baseline(directory)),
        _group_baselines(directory),
    )
    return [
        {
            "number": number,
            "in_use": number == active_number,
            "installed": get_model_path(directory, number).stat().st_mtime,
            "baseline": baseline_numbers.get(number),
            **describe_model_file(get_model_path(directory, number)),
        }
        for number in reversed(list_model_numbers(directory))
    ]


def _group_baselines(directory: Path) -> dict[int, int]:
    """Map each version that has a baseline to the lowest version with an equal one."""
    paths = {
        number: path
        for number in list_model_numbers(directory)
        if (path := _get_baseline_path(directory, number)).exists()
    }
    return {
        number: next(first for first in paths if first == number or filecmp.cmp(paths[first], path, shallow=False))
        for number, path in paths.items()
    }


def describe_model_file(path: Path) -> ModelDescription:
    """Return the `classes` and `training` of the model at `path`. Only its header is read, so this is fast."""
    try:
        header = read_bundle_header(path)
        return {"classes": header["schema"]["classes"], "training": header["training"]}
    except ValueError, LookupError, TypeError:
        return {"classes": [], "training": {"method": "unreadable"}}


def _find_predecessor(directory: Path, number: int | None) -> int | None:
    """Return the version that `number` replaced if it is still stored, or else the next lower one."""
    candidates = [stored for stored in list_model_numbers(directory) if number is None or stored < number]
    recorded = number and _read_optional_file(_get_predecessor_path(directory, number))
    return next((stored for stored in candidates if b"%d" % stored == recorded), max(candidates, default=None))


def restore_version(directory: Path, number: int | None) -> int:
    """Activate version `number`, or the predecessor of the active version if it is None. Return its number."""
    if not list_model_numbers(directory):
        raise UserError(f"{directory} keeps no models. Give the detector directory that train or site run wrote.")
    with _lock_versions(directory) as active_baseline:
        numbers, active_number = list_model_numbers(directory), _find_active_version(directory, active_baseline)
        if number is None and (number := _find_predecessor(directory, active_number)) is None:
            raise UserError(f"{directory} has no model before number {active_number}, which is in use.")
        if number not in numbers:
            raise UserError(
                f"{directory} has no model {number}. It keeps numbers {format_list(numbers, MAX_VERSIONS + 1)}."
            )
        load_model(get_model_path(directory, number))
        _snapshot_active_version(directory, active_baseline)
        baseline_path = _get_baseline_path(directory, number)
        if (baseline := _read_optional_file(baseline_path)) not in (None, active_baseline):
            validate_baseline(baseline or b"", baseline_path)
        _activate_version(directory, number, active_baseline)
        return number
