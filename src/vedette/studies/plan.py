"""The types with which a module in `papers` declares its study."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from vedette.federation.simulation import Conduct
from vedette.studies.exhibits import Exhibit
from vedette.studies.prepare import DatasetSplit
from vedette.studies.results import TrialResults
from vedette.tables.table import Table

REFERENCE_METHODS = ("majority", "forest")
PAPER, AUDITED = PROTOCOLS = ("paper", "audited")


@dataclass(frozen=True)
class ComputeBudget:
    name: Literal["tiny", "reduced", "full"] = "reduced"

    def select_value[T](self, tiny: T, reduced: T, full: T) -> T:
        """Return the argument that corresponds to this budget."""
        return {"tiny": tiny, "reduced": reduced, "full": full}[self.name]


@dataclass(frozen=True)
class DatasetCase:
    """One preprocessing and split of one data set. All its trials use the same training and test rows."""

    dataset: str
    protocol: str
    variant: str = ""

    @property
    def is_audited(self) -> bool:
        return self.protocol == AUDITED


def build_cases(*datasets: str) -> list[DatasetCase]:
    """Return a case for each of `datasets` under each protocol."""
    return [DatasetCase(dataset, protocol) for dataset in datasets for protocol in PROTOCOLS]


@dataclass(frozen=True)
class SelectionConfig:
    """Feature selection, which runs once per case: on its training rows if audited, and otherwise on all its rows."""

    method: str
    site_count: int = 1
    is_binary: bool = False
    """Select features that separate attacks from benign rows, instead of all classes from each other."""
    steps: int = 30
    """The number of swarm iterations."""


@dataclass(frozen=True)
class Trial:
    """One training run and its evaluation."""

    case: DatasetCase
    method: str
    """One of `learn.methods.METHODS`, or `majority`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `TrainingOptions`."""
    setting: str = ""
    """The label that distinguishes this trial from others of its method in the report."""
    site_count: int = 1
    split: str = "iid"
    is_local_only: bool = False
    """Each site trains its own model on its own rows, and the metrics are averaged over the sites."""
    selection: SelectionConfig | None = None
    hub_fraction: float = 0.0
    """The fraction of the training rows that the hub holds."""
    is_hub_only: bool = False
    """Train only on the hub's rows."""
    conduct: tuple[Conduct, ...] = ()
    """The simulated behaviour of each site, in site order."""
    tracking: Literal["", "model", "sites"] = ""
    """Which models are scored on test rows after each round: "model" is the global one; "sites" adds the local ones.

    The scores are only recorded, and do not affect training.
    """
    records_risk: bool = False
    """Record each feature's correlation with being an attack."""
    run_index: int = 0
    """The index of a repeated trial, which is added to the seed."""

    @property
    def arrangement(self) -> str:
        return "alone" if self.is_local_only else "pooled" if self.site_count == 1 else "federated"

    @property
    def keywords(self) -> list[str]:
        """The words that name the trial in progress lines, and that `--only` matches."""
        partition = (f"{self.site_count}-sites", self.split) if self.site_count > 1 else ()
        names = (self.case.dataset, self.case.variant, self.case.protocol, self.method, self.setting)
        return " ".join([*names, self.arrangement, *partition]).lower().replace(",", " ").split()

    def derive_trial(self, options: Mapping[str, Any] | None = None, **changes: Any) -> Trial:
        """Return a copy with `options` merged into its options, and with the fields in `changes` replaced."""
        return replace(self, options={**self.options, **(options or {})}, **changes)


def iter_reference_trials(case: DatasetCase, site_count: int) -> Iterator[Trial]:
    """Yield the majority class and the default forest without feature selection. Neither depends on the partition."""
    yield Trial(case, "majority")
    yield Trial(case, "forest", site_count=site_count)


def build_counterparts(trial: Trial) -> Iterator[Trial]:
    """Yield the pooled version of the federated `trial`, then the version in which each site trains alone."""
    base_trial = trial.derive_trial({"site_share": 1.0, "aggregate": "fedavg"})
    yield base_trial.derive_trial(site_count=1, split="iid", tracking="model" if trial.tracking else "")
    yield base_trial.derive_trial(is_local_only=True, tracking="", records_risk=False)


@dataclass(frozen=True)
class Claim:
    """An accuracy that the paper reports."""

    description: str
    dataset: str
    accuracy: float | None
    """A fraction, or None if the paper did not use `dataset`."""
    criteria: Mapping[str, Any]
    """The keywords of `TrialResults.filter_by` that select the corresponding trials."""
    variant: str = ""


@dataclass(frozen=True)
class Study:
    title: str
    paper: str
    prepare_split: Callable[[Table, DatasetCase, ComputeBudget, np.random.Generator], DatasetSplit]
    iter_trials: Callable[[ComputeBudget], Iterable[Trial]]
    describe_budget: Callable[[ComputeBudget], str]
    """Returns a sentence that states the rows and rounds of a budget."""
    claims: tuple[Claim, ...]
    build_exhibits: Callable[[TrialResults], Iterable[Exhibit | None]]
    """Returns the counterparts of the paper's tables and plots."""
    choices: tuple[str, ...]
    """Our choices where the paper is unspecific or inconsistent, one sentence each."""
    max_class_rows: int = 1_200_000
    """The maximum number of rows per class that the full budget reads."""
