"""The types of training and evaluation results. Their keys are public: `--json` prints them, and models store them.

Every rate is a fraction from 0 to 1, or None if no test row defines it.
"""

from typing import NotRequired, TypedDict


class ModelScores(TypedDict):
    accuracy: float | None
    macro_f1: float | None
    """The mean F1 score of the classes that have test rows."""


class OverallRates(ModelScores):
    detection_rate: float | None
    """The fraction of attack rows that are predicted as any attack class."""
    false_alarm_rate: float | None
    """The fraction of benign rows that are predicted as any attack class."""


class ClassMetrics(TypedDict):
    precision: float | None
    recall: float | None
    f1: float | None
    support: int
    """The number of test rows of the class."""
    repeated_rows: NotRequired[int]
    """In hold-out results: how many of `support` are copies of training rows."""


class ConfusionMetrics(OverallRates):
    """The metrics that follow from a confusion matrix."""

    rows: int
    g_mean: float | None
    """The geometric mean of the classes' recalls."""
    per_class: dict[str, ClassMetrics]
    classes: list[str]
    confusion: list[list[int]]
    """Row counts by true class and predicted class, both in the order of `classes`."""


class EvaluationMetrics(ConfusionMetrics):
    """The result of evaluating a model on labelled rows."""

    roc_auc: float | None
    pr_auc: float | None
    log_loss: NotRequired[float | None]
    """Present if the model has a classifier."""
    flagged: NotRequired[dict[str, float]]
    """Present if it has none: the fraction of each class's rows above the novelty threshold."""


class UnseenMetrics(OverallRates):
    rows: int


class HoldoutResults(ConfusionMetrics):
    """The metrics on the held-out rows together with a fraction of the copies of heavily repeated rows."""

    intervals: dict[str, list[float] | None]
    """The 95% confidence interval `[low, high]` for each key of `OverallRates`."""
    repeated_rows: int
    """How many of `rows` are copies of training rows."""
    unseen: UnseenMetrics
    """The metrics on the held-out rows alone."""


class LocalModelResults(ModelScores):
    """The scores of a model that one site trained alone, on the test rows of all sites."""

    rows: int
    """The number of rows at that site."""


class SiteRoundMetrics(TypedDict, total=False):
    """One site's part in one round."""

    rows: int
    loss: float
    relevance: float
    """Under CMFL: the fraction of the update's signs that agree with the previous global update."""
    staleness: int
    """In asynchronous rounds: how many updates the hub applied while the site trained."""
    accuracy: float | None
    macro_f1: float | None
    """The global model's scores on the site's hold-out."""
    test: ModelScores
    """The scores of the site's local model on the `evaluate_on` rows."""


class RoundReport(TypedDict):
    """One entry of the history of a method that trains in rounds."""

    stage: str
    round: int
    loss: float | None
    seconds: float
    complete: bool
    """Whether every requested site replied."""
    abandoned: NotRequired[bool]
    missing: NotRequired[dict[str, str]]
    """The sites that gave no valid reply, with the reasons."""
    left_out: NotRequired[dict[str, str]]
    """The sites whose updates were not used, with the reasons."""
    asked: NotRequired[list[str]]
    """The requested sites, unless all were requested."""
    validation_accuracy: NotRequired[float]
    validation_loss: NotRequired[float | None]
    accuracy: NotRequired[float | None]
    macro_f1: NotRequired[float | None]
    """The scores on the hold-out."""
    test: NotRequired[ModelScores]
    """The scores on the `evaluate_on` rows."""
    sites: NotRequired[dict[str, SiteRoundMetrics]]


class SelectorDetails(TypedDict, total=False):
    """What a feature selector measured. Each selector sets only its own keys."""

    eliminated: list[str]
    """rfe: the dropped columns, in the order of their elimination."""
    merit: float
    relevance: dict[str, float]
    """cfs: the merit of the kept subset, and each kept column's symmetrical uncertainty with the class."""
    correlation: dict[str, dict[str, float]]
    with_attack: dict[str, float]
    """correlation: each column's correlation with each class, and with being an attack."""
    fitness: list[float]
    subsets_tried: int
    """pso and bat: the lowest cost after each iteration, and the number of distinct subsets evaluated."""


class SelectionReport(SelectorDetails):
    method: str
    kept: list[str]
    among: int
    """The number of columns before selection."""


class BalancingReport(TypedDict):
    method: str
    rows: dict[str, list[int]]
    """Each class's training rows as `[before, after]`."""
    copied: list[str]
    """The classes that SMOTE had to copy, because a site had only one row of them."""


class NamingReport(TypedDict):
    """How each site's example incidents are named by the prototypes of the other sites alone."""

    examples: int
    """The number of example incidents of attacks, at all sites."""
    nameable: int
    """Those whose attack another site also has an example of."""
    named: int
    wrong_names: int


class StageReports(TypedDict, total=False):
    """The entries that optional stages add to the training report."""

    repeated_fingerprints: list[int]
    """16-bit hashes of the heavily repeated rows, which are never held out."""
    naming: NamingReport
    selection: SelectionReport
    balancing: BalancingReport
    screened: dict[str, str]
    """The sites that screening excluded from a network's rounds, with the reasons."""


class TrainingReport(StageReports, total=False):
    """How a model was trained. A model file omits the entries that name or describe single sites."""

    version: str
    """The version of Vedette."""
    method: str
    """The classifier's method, or "novelty" if the model has no classifier."""
    seed: int | None
    holdout_share: float
    options: dict[str, object]
    """The options that differ from their defaults."""
    rows: int
    features: int
    sites: list[str]
    site_count: int
    """Replaces `sites` in a model file."""
    left_out: dict[str, str]
    """The sites that were excluded from the run, with the reasons."""
    masked: bool
    """Whether every sum used secure aggregation."""
    round_trips: int
    bytes_up: int
    bytes_down: int
    """The most bytes that any one site sent and received."""
    holdout: HoldoutResults | None
    history: list[RoundReport]
    fleet_model: int
    """The number under which a hub published the model."""
