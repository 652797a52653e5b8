"""The types of `results.json`, whose keys are public, and functions that query and label trial results."""

from collections.abc import Callable
from typing import NotRequired, TypedDict

from vedette.learn.report import BalancingReport, ClassMetrics, RoundReport, SelectionReport
from vedette.tables.datasets.registry import get_dataset


class TrialMetrics(TypedDict):
    """The scalar metrics on one test set. Rates are fractions, and a metric is None if no test row defines it."""

    accuracy: float
    macro_f1: float
    g_mean: float | None
    detection_rate: float | None
    false_alarm_rate: float | None
    roc_auc: float | None
    pr_auc: float | None
    log_loss: float | None


class TrialCosts(TypedDict):
    """A trial's resource use. It varies between runs, so it is in the report but not in `results.json`."""

    cpu_seconds: float
    sites_cpu_seconds: float
    """The sites' part of `cpu_seconds`."""
    site_row_bytes: float
    """The memory of the encoded training rows at the largest site."""
    hub_row_bytes: float


class TrialSelection(SelectionReport):
    sites: int
    """The number of sites over which feature selection ran."""


class TrialResult(TrialMetrics):
    """One entry of `results`. `plan.Trial` describes the keys that identify the trial."""

    dataset: str
    protocol: str
    variant: str
    method: str
    setting: str
    arrangement: str
    sites: int
    split: str
    run: int
    options: dict[str, object]
    features: int
    site_rows: list[int]
    site_entropy: list[float]
    """The normalised entropy of each site's class distribution."""
    history: list[RoundReport]
    other_tests: dict[str, TrialMetrics]
    warnings: list[str]
    # Unless `arrangement` is "alone":
    rows: NotRequired[int]
    per_class: NotRequired[dict[str, ClassMetrics]]
    classes: NotRequired[list[str]]
    confusion: NotRequired[list[list[int]]]
    roc: NotRequired[list[list[float]]]
    """The false positive rates and true positive rates, for any attack against benign rows."""
    round_trips: NotRequired[int]
    bytes_up: NotRequired[int]
    bytes_down: NotRequired[int]
    balancing: NotRequired[BalancingReport]
    model_bytes: NotRequired[int]
    # If `arrangement` is "alone":
    each_site: NotRequired[dict[str, TrialMetrics]]
    # If the trial requests them:
    selection: NotRequired[TrialSelection]
    risk: NotRequired[dict[str, float]]
    """Each feature's correlation with being an attack."""
    # Only while the report is rendered:
    costs: NotRequired[TrialCosts]


class ClaimScores(TypedDict):
    accuracy: float
    macro_f1: float
    rows: int
    """The number of test rows."""


class ClaimSummary(TypedDict):
    """A paper's claimed accuracy, with the scores of its method and of the default forest under each protocol."""

    data: str
    what: str
    claim: float | None
    paper: ClaimScores | None
    audited: ClaimScores | None
    forest_paper: ClaimScores | None
    forest_audited: ClaimScores | None


class SplitDescription(TypedDict):
    protocol: str
    variant: str
    training_rows: int
    balanced_rows: int | None
    test_rows: int
    columns: int
    left_out: dict[str, str]
    """The columns that the reader excluded, with the reasons."""
    thin: dict[str, int]
    """The test row count of each class that has too few to evaluate."""


class DatasetDescription(TypedDict):
    title: str
    source: str
    rows: int
    """The number of labelled rows in the files."""
    classes: dict[str, int]
    """The number of rows that were read, by class."""
    caveats: list[str]
    splits: list[SplitDescription]


class BudgetDescription(TypedDict):
    name: str
    description: str


class StudyResults(TypedDict):
    """The content of `results.json`, and the result of `vedette.reproduce`."""

    format: int
    version: str
    study: str
    budget: BudgetDescription
    seed: int
    datasets: dict[str, DatasetDescription]
    missing: list[str]
    """One sentence for each data set that was not found."""
    summary: list[ClaimSummary]
    results: list[TrialResult]


_METHOD_NAMES = {
    "forest": "Default forest",
    "majority": "Majority class",
    "cascade": "Cascade",
    "naive-bayes": "Naive Bayes",
    "decision-tree": "Decision tree",
    "random-forest": "Random forest",
    "knn": "k-NN",
    "kmeans": "k-means",
}


class TrialResults(list[TrialResult]):
    def filter_by(self, **expected: object) -> TrialResults:
        """Return the results that have the `expected` value for each key. A tuple matches any of its values."""
        allowed = {name: value if isinstance(value, tuple) else (value,) for name, value in expected.items()}
        return TrialResults(result for result in self if all(result.get(name) in allowed[name] for name in allowed))

    def find_first(self, **expected: object) -> TrialResult | None:
        return next(iter(self.filter_by(**expected)), None)

    def group_by(self, key: Callable[[TrialResult], str]) -> dict[str, TrialResults]:
        groups: dict[str, TrialResults] = {}
        for result in self:
            groups.setdefault(key(result), TrialResults()).append(result)
        return groups


def format_method(result: TrialResult) -> str:
    return _METHOD_NAMES.get(result["method"], result["method"].upper())


def format_dataset(result: TrialResult) -> str:
    return ", ".join(filter(None, (get_dataset(result["dataset"]).title, result["variant"])))


def format_case(result: TrialResult) -> str:
    return f"{format_dataset(result)}, {result['protocol']}"


def format_arrangement(result: TrialResult) -> str:
    if result["arrangement"] == "pooled":
        return "pooled"
    split = "" if result["split"] == "iid" else f", {result['split']}"
    return f"{result['sites']} sites{' alone' if result['arrangement'] == 'alone' else ''}{split}"


def format_trial(result: TrialResult) -> str:
    return ", ".join(filter(None, (format_method(result), result["setting"], format_arrangement(result))))


def get_round_accuracies(result: TrialResult, site: str | None = None) -> dict[int, float]:
    """Return the test accuracy of the global model, or of `site`'s local model, by round. All stages' rounds count."""
    accuracies = {}
    for number, entry in enumerate((entry for entry in result["history"] if not entry.get("abandoned")), 1):
        scores = entry.get("sites", {}).get(site, {}).get("test") if site else entry.get("test")
        if scores and scores["accuracy"] is not None:
            accuracies[number] = scores["accuracy"]
    return accuracies
