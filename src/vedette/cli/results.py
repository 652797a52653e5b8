"""Printing training reports and evaluation metrics as text."""

from collections.abc import Iterator, Mapping
from statistics import mean
from typing import Literal

from vedette.cli.printing import print_table
from vedette.learn.report import ConfusionMetrics, HoldoutResults, LocalModelResults, OverallRates, TrainingReport
from vedette.support.messages import format_list
from vedette.support.plurals import format_count

MAX_MATRIX_CLASSES = 20
_MAX_LISTED_CLASSES = 20
_RATE_TITLES: dict[Literal["accuracy", "macro_f1", "detection_rate", "false_alarm_rate"], str] = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "detection_rate": "attacks detected",
    "false_alarm_rate": "false alarms",
}
_METHOD_DESCRIPTIONS = {
    "novelty": "novelty, as no attack is labelled,",
    "forest": "a forest",
    "boosted": "boosted trees",
}


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}%"


def format_score(macro_f1: float | None, repeated_rows: int | None) -> str:
    """Format a hold-out's `macro_f1`, with a note if its test rows include `repeated_rows` copies of training rows."""
    return format_percent(macro_f1) + (" (includes copies of training rows)" if repeated_rows else "")


def _format_rates(rates: OverallRates) -> str:
    return ", ".join(
        f"{title} {format_percent(rates[key])}" for key, title in _RATE_TITLES.items() if rates[key] is not None
    )


def print_class_metrics(metrics: ConfusionMetrics) -> None:
    """Print a row for each class that occurs or is predicted, and then the overall rates."""
    rows = [
        (name, scores["support"], *map(format_percent, (scores["precision"], scores["recall"], scores["f1"])))
        for name, scores in metrics["per_class"].items()
        if scores["support"] or scores["precision"] is not None
    ]
    print_table(("Class", "Rows", "Precision", "Recall", "F1"), rows)
    summary = _format_rates(metrics)
    print(f"\n{summary[:1].upper()}{summary[1:]}")


def _format_intervals(intervals: Mapping[str, list[float] | None]) -> Iterator[str]:
    for key, title in _RATE_TITLES.items():
        if interval := intervals[key]:
            yield f"{title} {100 * interval[0]:.2f}-{format_percent(interval[1])}"


def _print_holdout(holdout: HoldoutResults) -> None:
    repeated_rows = holdout.get("repeated_rows", 0)
    held_out = format_count(
        holdout["unseen"]["rows"] if repeated_rows else holdout["rows"], "row that was", "rows that were"
    )
    copies = format_count(repeated_rows, "copy of a repeated training row", "copies of repeated training rows")
    print(f"\nOn {held_out} held out" + (f", and {copies}:" if repeated_rows else ":"))
    print_class_metrics(holdout)
    if intervals := holdout.get("intervals"):
        print(f"95% confidence intervals: {', '.join(_format_intervals(intervals))}")
    if not repeated_rows:
        return
    if holdout["unseen"]["rows"]:
        print(f"On the held-out rows alone: {_format_rates(holdout['unseen'])}")
    per_class = holdout["per_class"]
    if names := [name for name, scores in per_class.items() if 0 < scores["support"] == scores["repeated_rows"]]:
        print(f"Tested only on copies of training rows: {format_list(names, _MAX_LISTED_CLASSES)}.")


def print_confusion_matrix(metrics: ConfusionMetrics) -> None:
    """Print the matrix, or only its largest off-diagonal cells if it has more than `MAX_MATRIX_CLASSES` classes."""
    classes, confusion = metrics["classes"], metrics["confusion"]
    if len(classes) > MAX_MATRIX_CLASSES:
        errors = [
            (count, true_class, predicted_class)
            for true_class, counts in zip(classes, confusion, strict=True)
            for predicted_class, count in zip(classes, counts, strict=True)
            if count and true_class != predicted_class
        ]
        most_frequent = sorted(errors, reverse=True)[:MAX_MATRIX_CLASSES]
        print("\nThe most frequent errors (--json has the whole confusion matrix):")
        print_table(("True class", "Predicted", "Rows"), [(*names, count) for count, *names in most_frequent], 2)
    else:
        print("\nConfusion matrix, with the true class down and the predicted class across:")
        numbers = [f"({number})" for number in range(1, len(classes) + 1)]
        rows = [(number, name, *counts) for number, name, counts in zip(numbers, classes, confusion, strict=True)]
        print_table(("", "", *numbers), rows, text_column_count=2)


def print_training_report(report: TrainingReport) -> None:
    """Print what was trained, its communication cost if there were several sites, and its hold-out metrics."""
    site_count, holdout = len(report["sites"]), report["holdout"]
    location = f" at {site_count:,} sites" if site_count > 1 else ""
    method = _METHOD_DESCRIPTIONS.get(report["method"], report["method"])
    print(
        f"Trained {method} on {format_count(report['rows'], 'row')} "
        f"of {format_count(report['features'], 'feature')}{location}."
    )
    if site_count > 1:
        print(
            f"{format_count(report['round_trips'], 'round trip')}, "
            f"{'masked' if report['masked'] else 'without masks'}. "
            f"A site sent at most {report['bytes_up'] / 1e6:,.1f} MB, and received {report['bytes_down'] / 1e6:,.1f}."
        )
    if excluded_sites := [f"{site} ({reason})" for site, reason in report["left_out"].items()]:
        print(f"Finished without {format_list(excluded_sites)}.")
    if not holdout:
        return
    if holdout["rows"]:
        _print_holdout(holdout)
    if untested := [name for name, scores in holdout["per_class"].items() if not scores["support"]]:
        names = format_list(untested, _MAX_LISTED_CLASSES)
        print(f"Learned but untested, with too few distinct rows to hold any out: {names}.")


def print_local_results(local_results: Mapping[str, LocalModelResults], report: TrainingReport) -> None:
    """Print the scores of the sites that trained alone, their mean, and those of the federated model of `report`."""
    site_count, local_count = len(report["sites"]), len(local_results)
    print("\nEach site alone:" if local_count == site_count else f"\n{local_count} of the {site_count:,} sites alone:")
    rows = [(name, result["rows"], result["accuracy"], result["macro_f1"]) for name, result in local_results.items()]
    if local_count > 1:
        _, row_counts, accuracies, f1_scores = zip(*rows, strict=True)
        rows.append(("mean", round(mean(row_counts)), mean(accuracies), mean(f1_scores)))
    if holdout := report["holdout"]:
        rows.append(("together", report["rows"], holdout["accuracy"], holdout["macro_f1"]))
    print_table(("Site", "Rows", "Accuracy", "Macro-F1"), [(*row[:2], *map(format_percent, row[2:])) for row in rows])
