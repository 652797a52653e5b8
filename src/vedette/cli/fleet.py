"""`vedette hub` and `vedette site`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import vedette
from vedette.cli.options import IgnoredServices, JsonFlag, add_dataclass_options, create_group
from vedette.cli.printing import print_json, print_table
from vedette.cli.results import format_score, print_training_report
from vedette.fleet.hub.run_options import DEFAULT_PORT, RunOptions
from vedette.learn.options import TrainingOptions
from vedette.support.messages import escape_unprintable
from vedette.tables.options import ReadOptions

app = create_group()
hub_app = create_group("Set up and run a fleet's hub.")
site_app = create_group("Join a fleet, and run a gateway in it.")
app.add_typer(hub_app, name="hub")
app.add_typer(site_app, name="site")

HubDirectory = Annotated[Path, typer.Argument(metavar="DIR", description="The hub's directory.")]
SiteDirectory = Annotated[Path, typer.Argument(metavar="DIR", description="The site's detector directory.")]
SiteName = Annotated[str, typer.Argument(metavar="SITE", description="The site's name.")]

MAX_LISTED_RUNS = 5


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on the first SIGINT, SIGTERM or SIGHUP, and ignore later ones during the shutdown."""

    def raise_interrupt(*_: object) -> None:
        for signal_number in previous_handlers:
            signal.signal(signal_number, signal.SIG_IGN)
        raise KeyboardInterrupt

    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    signal_numbers = [signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup else [signal.SIGHUP])]
    previous_handlers = {number: signal.signal(number, raise_interrupt) for number in signal_numbers}
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@hub_app.command("init")
def init_hub(
    directory: HubDirectory,
    host: Annotated[
        str, typer.Option(metavar="NAME", description="The name or IPv4 address by which gateways reach the hub.")
    ],
    port: Annotated[
        int, typer.Option(metavar="N", description="The TCP port that gateways connect to.")
    ] = DEFAULT_PORT,
) -> None:
    """Create a hub's directory and keys."""
    vedette.hub.init(directory, host=host, port=port)
    directory_text = escape_unprintable(str(directory))
    print(
        f"Made a hub for {host}:{port} in {directory_text}. "
        f"Next, for each gateway: vedette hub invite {directory_text} SITE --out FILE"
    )


@hub_app.command("invite")
def invite_site(
    directory: HubDirectory,
    name: SiteName,
    out: Annotated[Path, typer.Option(metavar="FILE", description="The invite to write.")],
) -> None:
    """Write the file with which a gateway joins, or renews its certificate."""
    vedette.hub.invite(directory, name, out=out)
    print(
        f"Wrote {escape_unprintable(str(out))}. It holds the private key of {name}, so copy it there securely. "
        f"Then run there: vedette site join {escape_unprintable(out.name)} DIR"
    )


@hub_app.command("serve")
@add_dataclass_options(RunOptions, TrainingOptions)
def serve_hub(
    directory: HubDirectory,
    every: Annotated[str | None, typer.Option(metavar="TIME", description="Train this often, such as 24h.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS[:PORT]", description="Where to listen.  [default: the address given to init]"),
    ] = None,
    **options: Any,
) -> None:
    """Run the hub. The training options apply to the runs that --every starts."""
    with _interrupt_on_signals():
        vedette.hub.serve(directory, every=every, listen=listen, **options)


@hub_app.command("train")
@add_dataclass_options(RunOptions, TrainingOptions)
def train_fleet(directory: HubDirectory, as_json: JsonFlag = False, **options: Any) -> None:
    """Train a model on the sites' rows, and distribute it to them."""
    with _interrupt_on_signals():
        training = vedette.hub.train(directory, **options)
    if as_json:
        return print_json(training)
    print_training_report(training)
    print(f"\nWrote model {training['fleet_model']} to {escape_unprintable(str(directory / 'model.safetensors'))}.")


def _format_minute(iso_time: str | None) -> str:
    return iso_time[:16].replace("T", " ") if iso_time else "-"


@hub_app.command("status")
def show_status(directory: HubDirectory, as_json: JsonFlag = False) -> None:
    """Show the sites and the latest training runs."""
    status = vedette.hub.status(directory)
    if as_json:
        return print_json(status)
    model_text = f"Its newest model is number {status['model']}." if status["model"] else "It has no model yet."
    print(f"The hub at {status['address']} is {'running' if status['serving'] else 'not running'}. {model_text}\n")
    sites = [
        (
            site["name"],
            "yes" if site["online"] else "no",
            site["version"] or "-",
            site["model"] or "-",
            _format_minute(site["last_seen"]),
            (site["certificate_expiry"] or "-")[:10],
            site["note"] or "",
        )
        for site in status["sites"]
    ]
    if sites:
        print_table(
            ("Site", "Online", "Version", "Model", "Last seen (UTC)", "Certificate until", "Note"),
            sites,
            text_column_count=7,
        )
    else:
        print(
            f"It has no sites. Invite one with: vedette hub invite {escape_unprintable(str(directory))} SITE --out FILE"
        )
    runs = [
        (
            run["number"],
            _format_minute(run["started"]),
            run["state"],
            run["method"],
            run["model"] or "-",
            len(run["sites"]) or "-",
            format_score(run["score"], run["repeated_rows"]),
            run["error"] or (f"without {', '.join(run['left_out'])}" if run["left_out"] else ""),
        )
        for run in status["runs"][:MAX_LISTED_RUNS]
    ]
    if runs:
        print()
        print_table(
            ("Run", "Started (UTC)", "State", "Method", "Model", "Sites", "Macro-F1", "Note"), runs, text_column_count=8
        )


@hub_app.command("revoke")
def revoke_site(directory: HubDirectory, name: SiteName) -> None:
    """Revoke a site's keys permanently. Its name can be invited again, with a new key."""
    vedette.hub.revoke(directory, name)
    print(f"{escape_unprintable(name)} is revoked.")


@site_app.command("join")
def join_fleet(
    file: Annotated[Path, typer.Argument(metavar="FILE", description="The hub's invite.")], directory: SiteDirectory
) -> None:
    """Set up a directory as the site that an invite names."""
    membership, directory_text = vedette.site.join(file, directory), escape_unprintable(str(directory))
    print(
        f"{directory_text} is now the site {membership.site} of the hub at {membership.host}:{membership.port}. "
        f"Delete the invite, then: vedette site run {directory_text} --interface NAME"
    )


@site_app.command("run")
@add_dataclass_options(ReadOptions)
def run_site(
    directory: SiteDirectory,
    interface: Annotated[
        list[str] | None, typer.Option(metavar="NAME", description="A network interface to watch. Repeatable.")
    ] = None,
    watch: Annotated[
        list[Path] | None,
        typer.Option(metavar="INPUT", description="Or a Zeek or EVE log to follow, or a capture to replay."),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="INPUT", description="Train on this table, log or capture, and not on what the site has watched."
        ),
    ] = None,
    eve: Annotated[Path | None, typer.Option(metavar="FILE", description="Append alerts to this EVE file.")] = None,
    ignore: IgnoredServices = None,
    **options: Any,
) -> None:
    """Run the gateway: watch its traffic, train with the hub, and install the fleet's models."""
    with _interrupt_on_signals():
        vedette.site.run(
            directory,
            interface=interface or None,
            watch=watch or None,
            data=data or None,
            eve=eve,
            ignore=ignore or (),
            **options,
        )
