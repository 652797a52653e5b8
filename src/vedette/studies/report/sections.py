"""The sections of every report: the claims with the measured scores, per-class metrics, and each trial's metrics."""

from collections.abc import Callable, Iterator

from vedette.learn.report import ClassMetrics
from vedette.studies.exhibits import (
    MISSING_CELL,
    SCORES_NOTE,
    Exhibit,
    ReportTable,
    TrialColumns,
    build_table,
    format_number,
    format_percent,
    format_scores,
)
from vedette.studies.plan import AUDITED, PAPER, Study
from vedette.studies.report.plots import plot_confusions
from vedette.studies.results import (
    ClaimScores,
    ClaimSummary,
    TrialResult,
    TrialResults,
    format_case,
    format_dataset,
    format_trial,
)

MAX_REPRODUCTION_GAP = 0.02
"""A claim counts as reproduced if the measured accuracy differs from it by at most this fraction."""


def _get_scores(results: TrialResults, protocol: str) -> ClaimScores | None:
    if (result := results.find_first(protocol=protocol)) is None:
        return None
    return {"accuracy": result["accuracy"], "macro_f1": result["macro_f1"], "rows": result["rows"]}


def summarise_claims(study: Study, results: TrialResults) -> list[ClaimSummary]:
    """Return a summary of each claim of `study` for which `results` has a trial."""
    summaries: list[ClaimSummary] = []
    for claim in study.claims:
        dataset_results = results.filter_by(dataset=claim.dataset, variant=claim.variant)
        if matching := dataset_results.filter_by(**claim.criteria):
            forests = dataset_results.filter_by(method="forest")
            summaries.append(
                {
                    "data": format_dataset(matching[0]),
                    "what": claim.description,
                    "claim": claim.accuracy,
                    "paper": _get_scores(matching, PAPER),
                    "audited": _get_scores(matching, AUDITED),
                    "forest_paper": _get_scores(forests, PAPER),
                    "forest_audited": _get_scores(forests, AUDITED),
                }
            )
    return summaries


def _compute_gap(row: ClaimSummary) -> float | None:
    return row["paper"]["accuracy"] - row["claim"] if row["claim"] and row["paper"] else None


def build_summary_table(rows: list[ClaimSummary]) -> ReportTable | None:
    columns: dict[str, Callable[[ClaimSummary], str]] = {
        "Data": lambda row: row["data"],
        "Method": lambda row: row["what"],
        "Claim": lambda row: format_percent(row["claim"]),
        "Gap": lambda row: MISSING_CELL if (gap := _compute_gap(row)) is None else f"{100 * gap:+.2f}",
        "Paper protocol": lambda row: format_scores(row["paper"]),
        "Audited": lambda row: format_scores(row["audited"]),
        "Forest, paper": lambda row: format_scores(row["forest_paper"]),
        "Forest, audited": lambda row: format_scores(row["forest_audited"]),
        "Test rows": lambda row: " / ".join(
            f"{scores['rows']:,}" if scores else MISSING_CELL for scores in (row["paper"], row["audited"])
        ),
    }
    note = (
        f"{SCORES_NOTE} The gap is our accuracy under the paper protocol less the claim. "
        "Test rows are the paper protocol's / the audited one's."
    )
    return build_table("The paper's claims beside our figures", rows, columns, note, text_column_count=2)


def iter_conclusions(rows: list[ClaimSummary]) -> Iterator[str]:
    """Yield sentences that count the reproduced claims, and compare the methods with the default forest."""

    def format_rows(prefix: str, selected: list[ClaimSummary]) -> str:
        names = "; ".join(f"{row['what']} on {row['data']}" for row in selected)
        return f" {prefix}: {names}." if selected else ""

    if gaps := [(gap, row) for row in rows if (gap := _compute_gap(row)) is not None]:
        below = [row for gap, row in gaps if gap < -MAX_REPRODUCTION_GAP]
        above = [row for gap, row in gaps if gap > MAX_REPRODUCTION_GAP]
        yield (
            f"Within 2 points of the claim, under the paper protocol: {len(gaps) - len(below + above)} of {len(gaps)}."
            f"{format_rows('Lower', below)}{format_rows('Higher', above)}"
        )
    comparisons = {
        PAPER: [(row, row["paper"], row["forest_paper"]) for row in rows],
        AUDITED: [(row, row["audited"], row["forest_audited"]) for row in rows],
    }
    for protocol, scores in comparisons.items():
        if pairs := [(row, method, forest) for row, method, forest in scores if method and forest]:
            trailing = [row for row, method, forest in pairs if forest["macro_f1"] < method["macro_f1"]]
            yield (
                f"Under the {protocol} protocol, the default forest's macro-F1 is at least as high in "
                f"{len(pairs) - len(trailing)} of {len(pairs)}.{format_rows('It trails', trailing)}"
            )


def build_class_table(title: str, results: TrialResults) -> ReportTable | None:
    """Return the per-class precision, recall and F1 of `results`, which must share their test rows."""

    def format_cell(metrics: ClassMetrics) -> str:
        rates = metrics["precision"], metrics["recall"], metrics["f1"]
        return " / ".join(map(format_percent, rates)) if metrics["support"] else "untested"

    if not results:
        return None
    rows = [
        [name, f"{metrics['support']:,}", *(format_cell(result["per_class"][name]) for result in results)]
        for name, metrics in results[0]["per_class"].items()
    ]
    return ReportTable(
        title, ["Class", "Test rows", *map(format_trial, results)], rows, "Precision / recall / F1, in percent."
    )


def _build_metrics_table(results: TrialResults) -> ReportTable | None:
    def make_test_column(name: str) -> Callable[[TrialResult], str]:
        return lambda result: format_scores(result["other_tests"][name])

    columns: TrialColumns = {
        "Trial": lambda result: format_trial(result) + (f", run {result['run'] + 1}" if result["run"] else ""),
        "Accuracy": lambda result: format_percent(result["accuracy"]),
        "Macro-F1": lambda result: format_percent(result["macro_f1"]),
        "Detected": lambda result: format_percent(result["detection_rate"]),
        "False alarms": lambda result: format_percent(result["false_alarm_rate"]),
        "G-mean": lambda result: format_percent(result["g_mean"]),
        "ROC area": lambda result: format_number(result["roc_auc"]),
        "PR area": lambda result: format_number(result["pr_auc"]),
        "Log loss": lambda result: format_number(result["log_loss"]),
        **{name: make_test_column(name) for name in results[0]["other_tests"]},
    }
    note = "Rates are in percent. For sites alone, each figure is the mean over the sites' own models."
    return build_table("Figures", results, columns, note)


def build_case_sections(study: Study, results: TrialResults) -> dict[str, list[Exhibit | None]]:
    """Return by case name: every trial's metrics, and per-class results of the first claimed trial and the forest."""
    sections: dict[str, list[Exhibit | None]] = {}
    for name, case_results in results.group_by(format_case).items():
        claimed = [result for claim in study.claims for result in case_results.filter_by(**claim.criteria)]
        shown = TrialResults([*claimed[:1], *case_results.filter_by(method="forest")])
        matrices = plot_confusions("Confusion matrices", {format_trial(result): result for result in shown})
        sections[name] = [_build_metrics_table(case_results), build_class_table("Each class", shown), matrices]
    return sections
