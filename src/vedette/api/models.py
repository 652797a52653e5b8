"""`vedette.models` and `vedette.rollback`: the model versions of a detector directory."""

from pathlib import Path

from vedette.storage.versions import ModelVersion, list_versions, restore_version
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError


@validate_arguments()
def models(folder: str | Path) -> list[ModelVersion]:
    """Return the model versions that the detector directory `folder` keeps, newest first."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder} is not a directory. Give the detector directory that train or site run wrote.")
    return list_versions(Path(folder))


@validate_arguments()
def rollback(folder: str | Path, to: int | None = None) -> int:
    """Restore the model and baseline of version `to`, and return its number.

    By default, that is the version that the active one replaced.
    """
    return restore_version(Path(folder), to)
