"""`vedette.hub`: the functions behind the `vedette hub` commands. `folder` is the hub directory in each."""

from pathlib import Path
from typing import Unpack

from vedette.api.keywords import HubKeywords
from vedette.fleet.hub.admin import create_hub, invite_site, revoke_site
from vedette.fleet.hub.run_monitor import request_training_run
from vedette.fleet.hub.run_options import DEFAULT_PORT, RunOptions
from vedette.fleet.hub.service import serve_hub
from vedette.fleet.hub.status import FleetStatus, get_fleet_status
from vedette.fleet.invite import Invite
from vedette.learn.options import TrainingOptions
from vedette.learn.report import TrainingReport
from vedette.support.arguments import validate_arguments
from vedette.support.durations import parse_duration
from vedette.support.errors import require_extra


@validate_arguments()
def init(folder: str | Path, *, host: str, port: int = DEFAULT_PORT) -> None:
    """Create a hub directory with its keys. Sites will connect to `host`, a DNS name or IPv4 address, on TCP `port`."""
    require_extra("fleet", "nvflare", "A hub")
    create_hub(Path(folder), host, port)


@validate_arguments()
def invite(folder: str | Path, site: str, *, out: str | Path) -> Invite:
    """Write the invite for the site named `site` to the file `out`, and return it.

    The file contains a private key. A site that has already joined gets a new key and certificate.
    """
    require_extra("fleet", "nvflare", "A hub")
    return invite_site(Path(folder), site, Path(out))


@validate_arguments()
def revoke(folder: str | Path, site: str) -> None:
    """Revoke every invite and certificate of the site named `site`. A running hub disconnects it."""
    revoke_site(Path(folder), site)


@validate_arguments(RunOptions, TrainingOptions)
def serve(
    folder: str | Path, *, every: str | None = None, listen: str | None = None, **options: Unpack[HubKeywords]
) -> None:
    """Run the hub until it is interrupted.

    `every` is the interval between scheduled runs, such as `"24h"`; they use `options`, which are those of `train`.
    `listen` is the local `"ADDRESS[:PORT]"` to bind, if it is not the one that was given to `init`.
    """
    require_extra("fleet", "nvflare", "A hub")
    serve_hub(Path(folder), listen, None if every is None else parse_duration(every), options)


@validate_arguments(RunOptions, TrainingOptions)
def train(folder: str | Path, **options: Unpack[HubKeywords]) -> TrainingReport:
    """Train a model in the running hub and distribute it to the sites. Return the model's `training` metadata.

    `options` are the method options of `vedette.train`, and `wait`, `deadline` and `most_sites`.
    """
    return request_training_run(Path(folder), options)


@validate_arguments()
def status(folder: str | Path) -> FleetStatus:
    """Return the state of the hub, its sites and its latest runs, as JSON values. The hub need not be running."""
    return get_fleet_status(Path(folder))
