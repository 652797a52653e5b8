"""`vedette console`, and the command groups that offer its functions in a terminal."""

from pathlib import Path
from typing import Annotated

import typer

import vedette
from vedette.cli import devices, incidents, outputs
from vedette.cli.options import create_group

app = create_group()


@app.command("console")
def serve_console(
    directory: Annotated[Path, typer.Argument(metavar="DIR", description="A detector, site or hub directory.")],
    port: Annotated[
        int, typer.Option(ge=0, le=65535, metavar="N", description="The port. 0 selects a free one.")
    ] = 8750,
) -> None:
    """Serve the web console on this machine."""
    vedette.console(directory, port=port)


app.add_typer(incidents.app, name="incidents")
app.add_typer(devices.app, name="devices")
app.add_typer(outputs.app, name="outputs")
