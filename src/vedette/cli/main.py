"""The `vedette` program. It registers the commands, and reports a user error as one message with exit code 2."""

import gc
import io
import logging
import sqlite3
import sys
from typing import Annotated

import typer

from vedette import __version__
from vedette.cli import audit, console, demo, fleet, flows, predict, reproduce, train, watch
from vedette.cli.options import create_group
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log

app = create_group("Federated network intrusion detection for IoT and industrial gateways.")
for module in (demo, flows, train, predict, watch, audit, reproduce, console, fleet):
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vedette {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, description="Show the version.")
    ] = False,
) -> None:
    pass


def _exit_with_error(message: str) -> None:
    print("Error:", "\n".join(map(escape_unprintable, message.split("\n"))), file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default in `sys.argv`, and raise SystemExit."""
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="vedette")
    except UserError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except sqlite3.OperationalError as error:
        _exit_with_error(
            f"The site's database cannot be used: {error}. Check the directory's permissions and free space."
        )


def program() -> None:
    """Run `main` with settings that affect the whole interpreter. Installed `vedette` scripts import this name."""
    gc.set_threshold(100_000)  # Imports create many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that cannot be encoded must not end a watch.
    try:
        main()
    finally:
        gc.freeze()  # Skips the collection at exit.
