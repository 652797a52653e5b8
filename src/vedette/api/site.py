"""`vedette.site`: the functions behind the `vedette site` commands. `folder` is the site directory in each."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from vedette.api.keywords import ReadKeywords, build_options
from vedette.fleet.invite import Invite
from vedette.fleet.site.membership import join_fleet
from vedette.fleet.site.service import run_site
from vedette.support.arguments import validate_arguments
from vedette.support.errors import require_extra
from vedette.tables.options import ReadOptions

if TYPE_CHECKING:
    from vedette.sensor.sources import TrafficInput
    from vedette.tables.sources import Inputs

# Type aliases are evaluated lazily, so the signature of `run` can be inspected without importing the readers.
type WatchInputs = TrafficInput | None
type TrainingInputs = Inputs | None


@validate_arguments()
def join(invite: str | Path, folder: str | Path) -> Invite:
    """Make `folder` the site that the file `invite` names, and return the invite.

    An existing detector directory keeps its models, baseline and incidents.
    """
    return join_fleet(Path(invite), Path(folder))


@validate_arguments(ReadOptions)
def run(
    folder: str | Path,
    *,
    interface: str | Sequence[str] | None = None,
    watch: WatchInputs = None,
    data: TrainingInputs = None,
    eve: str | Path | None = None,
    ignore: Iterable[str] = (),
    **options: Unpack[ReadKeywords],
) -> None:
    """Run the site until it is interrupted.

    It watches `interface` (one name or a list), or else `watch`: a log to follow, captures, or batches of `Records`.
    Alerts are appended to the file `eve`. Traffic from any host to a `"HOST:PORT"` in `ignore` is excluded.
    It trains on `data`, which is read with the input `options`, or else on its stored flow records.
    """
    require_extra("fleet", "nvflare", "A site")
    run_site(
        Path(folder),
        interface=interface,
        watch_inputs=watch,
        training_inputs=data,
        read_options=build_options(ReadOptions, options),
        eve_path=eve,
        ignore=ignore,
    )
