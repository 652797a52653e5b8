"""The directory that a console serves: its kind, its settings, and connections to its database."""

from collections.abc import Generator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from vedette.fleet.hub.hub_database import is_hub_directory
from vedette.learn.model import MODEL_FILE
from vedette.settings import load_settings
from vedette.storage.database import Database, connect_site_database, has_site_database, open_site_database
from vedette.storage.normalization import MAX_NAME_LENGTH
from vedette.support.errors import UserError
from vedette.support.messages import format_list


@dataclass(frozen=True)
class ConsoleConfig:
    """What the console reads from its directory once, at start."""

    is_hub: bool
    site_name: str
    allowed_hosts: tuple[str, ...]  # The values of the Host header that are accepted besides loopback.
    max_name_length: int = MAX_NAME_LENGTH


def load_console_config(directory: Path) -> ConsoleConfig:
    """Return the configuration for `directory`. Raise UserError if its settings file is invalid."""
    settings = load_settings(directory)
    site_name = settings.sensor or directory.resolve().name
    return ConsoleConfig(is_hub_directory(directory), site_name, tuple(settings.console.hosts))


@contextmanager
def keep_directory_open(directory: Path) -> Generator[None]:
    """Validate `directory`, create its `site.db` if it is not a hub's, and hold a connection during the block.

    That connection keeps SQLite's WAL and shared-memory files in place, so pages still open on a full disk.
    """
    is_hub = is_hub_directory(directory)
    if not (is_hub or has_site_database(directory) or (directory / MODEL_FILE).is_file()):
        subdirectories = (path for pattern in ("*/sites/*", "sites/*", "*") for path in sorted(directory.glob(pattern)))
        if candidates := [path for path in subdirectories if has_site_database(path)]:
            advice = f"Did you mean {format_list(candidates, 4)}?"
        else:
            advice = "Create one with: vedette train CAPTURE --out DIR"
        raise UserError(f"{directory} is not a detector, site or hub directory. {advice}")
    with nullcontext() if is_hub else open_site_database(directory, create=True):
        yield


def open_connection(directory: Path) -> closing[Database]:
    """Open `site.db` for one page. A failing query raises `sqlite3.Error`, which the console reports as a 503."""
    return closing(connect_site_database(directory))
