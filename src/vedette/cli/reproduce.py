"""`vedette reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import vedette
from vedette.cli.options import JsonFlag, create_group
from vedette.cli.printing import print_json, print_table
from vedette.studies import STUDIES

app = create_group()


@app.command("reproduce")
def reproduce_study(
    study: Annotated[str, typer.Argument(metavar="STUDY", description=f"One of {', '.join(STUDIES)}.")],
    data: Annotated[Path, typer.Option(metavar="DIR", description="The directory that contains the data sets.")],
    out: Annotated[Path, typer.Option(metavar="DIR", description="Where to write results.json and report.html.")],
    full: Annotated[
        bool, typer.Option("--full", description="Run the paper's whole grid, which can take days.")
    ] = False,
    tiny: Annotated[bool, typer.Option("--tiny", description="Run a minimal grid, as a smoke test.")] = False,
    only: Annotated[
        str, typer.Option(metavar="A,B", description="Only the trials whose names have these words, as in cnn,3-sites.")
    ] = "",
    rounds: Annotated[int | None, typer.Option(metavar="N", description="Overrides the networks' rounds.")] = None,
    local_epochs: Annotated[
        int | None, typer.Option(metavar="N", description="Overrides the networks' local epochs.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", description="Seeds the samples, the splits and the training.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Repeat a paper's experiments, and write a report. The same command resumes an interrupted run."""
    results = vedette.reproduce(
        study, data, out, full=full, tiny=tiny, only=only, rounds=rounds, local_epochs=local_epochs, seed=seed
    )
    if as_json:
        print_json(results)
        return
    from vedette.studies.report.sections import build_summary_table

    if table := build_summary_table(results["summary"]):
        print_table(table.header, table.rows, text_column_count=table.text_column_count)
        print(f"\n{table.note}")
    print(f"Wrote {out / 'report.html'} and {out / 'results.json'}.")
