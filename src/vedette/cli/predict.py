"""`vedette predict` and `vedette evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import vedette
from vedette.cli.options import JsonFlag, ModelDirectory, create_group
from vedette.cli.printing import print_json, print_table
from vedette.cli.results import format_percent, print_class_metrics, print_confusion_matrix
from vedette.support.messages import escape_unprintable, log
from vedette.support.plurals import format_count

app = create_group()

Tables = Annotated[
    list[Path], typer.Argument(metavar="TABLE...", description="Input of the kind that the model was trained on.")
]


@app.command("predict")
def write_predictions(
    inputs: Tables,
    model: ModelDirectory,
    out: Annotated[Path, typer.Option(metavar="FILE", description="The .csv or .parquet file to write.")],
) -> None:
    """Write a prediction and a confidence for each row, in order."""
    predictions = vedette.predict(inputs, model, out)
    log.info("Wrote %s to %s.", format_count(len(predictions), "prediction"), escape_unprintable(str(out)))


@app.command("evaluate")
def evaluate_model(
    inputs: Tables,
    model: ModelDirectory,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", description="The class column, if not the model's.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", description="Labels for captures.")] = None,
    benign: Annotated[str, typer.Option(metavar="A,B", description="The benign classes, if not the model's.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Evaluate a model on labelled rows, per class."""
    results = vedette.evaluate(inputs, model, label=label, labels=labels, benign=benign)
    if as_json:
        return print_json(results)
    print_class_metrics(results)
    print_confusion_matrix(results)
    if "flagged" in results:
        print()
        print_table(
            ("Class", "Flagged"), [(name, format_percent(fraction)) for name, fraction in results["flagged"].items()]
        )
