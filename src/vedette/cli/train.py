"""`vedette train`, `vedette models` and `vedette rollback`."""

from pathlib import Path
from time import localtime, strftime
from typing import Annotated, Any

import typer

import vedette
from vedette.cli.options import DetectorDirectory, JsonFlag, add_dataclass_options, create_group, create_option
from vedette.cli.printing import print_json, print_table
from vedette.cli.results import format_score, print_local_results, print_training_report
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable
from vedette.tables.options import ReadOptions

app = create_group()


def _parse_site_inputs(pairs: list[str]) -> dict[str, list[Path]]:
    """Group the `NAME=PATH` values of --site by site name."""
    paths_by_site: dict[str, list[Path]] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not (name and path):
            raise UserError(f"--site {pair!r} is not NAME=PATH. Give, for example, --site north=north.pcap.")
        paths_by_site.setdefault(name, []).append(Path(path).expanduser())
    return paths_by_site


@app.command("train")
@add_dataclass_options(ReadOptions, TrainingOptions)
def train_model(
    out: Annotated[Path, create_option("DIR", "The detector directory to write. Its incidents and labels are kept.")],
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="INPUT...", description="Captures, logs or tables.")
    ] = None,
    interface: Annotated[
        list[str] | None, create_option("NAME", "Learn from this network interface instead. Repeatable.")
    ] = None,
    duration: Annotated[str | None, create_option("TIME", "How long to capture, such as 24h.", "--for")] = None,
    sites: Annotated[int | None, create_option("N", "Simulate a federation of this many sites.")] = None,
    split: Annotated[
        str,
        create_option(
            "SPLIT", "How to partition the rows: iid, dirichlet:ALPHA, classes:K, or entropy:basic|balanced|mixed."
        ),
    ] = "iid",
    site_column: Annotated[str | None, create_option("COLUMN", "Create one site per value of this column.")] = None,
    site: Annotated[
        list[str] | None, create_option("NAME=PATH", "A site and its own input. Repeat it for each.")
    ] = None,
    masks: Annotated[
        bool, typer.Option(description="Use secure aggregation between simulated sites, as a fleet does.")
    ] = True,
    alone: Annotated[
        int | None,
        typer.Option(
            metavar="N", ge=0, description="Also train this many sites alone.  [default: as many as is quick]"
        ),
    ] = None,
    server_data: Annotated[
        Path | None, create_option("INPUT", "The hub's own rows, on which networks are pretrained.")
    ] = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Learn from captures, logs or tables, with labels or without."""
    report = vedette.train(
        inputs or None,
        out,
        sites=sites,
        split=split,
        site_column=site_column,
        site=_parse_site_inputs(site or []),
        interface=interface or None,
        duration=duration,
        masks=masks,
        alone=alone,
        server_data=server_data,
        **options,
    ).report
    if as_json:
        return print_json(report)
    print_training_report(report)
    if local_results := report.get("alone"):
        print_local_results(local_results, report)
    if saved_directory := report["out"]:
        print(f"\nWrote the detector to {escape_unprintable(saved_directory)}.")


@app.command("models")
def list_models(directory: DetectorDirectory, as_json: JsonFlag = False) -> None:
    """List the model versions in a detector directory."""
    versions = vedette.models(directory)
    if as_json:
        return print_json({"models": versions})
    rows = []
    for version in versions:
        training, holdout = version["training"], version["training"].get("holdout")
        rows.append(
            (
                f"{version['number']}{' (in use)' if version['in_use'] else ''}",
                strftime("%Y-%m-%d %H:%M", localtime(version["installed"])),
                training.get("method", "-"),
                version["baseline"] or "-",
                training.get("fleet_model", "-"),
                len(version["classes"]),
                format_score(holdout.get("macro_f1"), holdout.get("repeated_rows")) if holdout else "-",
            )
        )
    print_table(
        ("Model", "Installed", "Method", "Baseline", "Fleet's number", "Classes", "Macro-F1"), rows, text_column_count=3
    )


@app.command("rollback")
def roll_back_model(
    directory: DetectorDirectory,
    to: Annotated[
        int | None, create_option("N", "The model's number. By default, the one that the active model replaced.")
    ] = None,
) -> None:
    """Restore an earlier model and its baseline."""
    print(f"Model {vedette.rollback(directory, to)} is now in use.")
