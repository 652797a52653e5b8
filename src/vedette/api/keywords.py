"""The keyword options of the public functions, as type checkers and editors see them.

Each TypedDict lists the fields of one option dataclass, which holds their defaults, meanings and validation.
`tests/api/test_typing.py` fails if the two differ.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from vedette.tables.sources import Inputs
    from vedette.tables.table import Table


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`. A list of names may also be one comma-separated string."""

    label: str | None
    drop: str | Sequence[str]
    keep: str | Sequence[str]
    dataset: str | None
    benign: str | Sequence[str]
    labels: str | Path | None
    per_class: int | None


class TrainingKeywords(TypedDict, total=False):
    """The fields of `TrainingOptions`."""

    method: str
    seed: int | None
    holdout: float
    screen: bool
    novelty: bool | None

    # The forest.
    trees: int
    depth: int

    # The boosted trees.
    boost_rounds: int
    boost_depth: int

    # Feature selection and class balancing.
    select: str | None
    select_count: int | None
    swarm_size: int
    swarm_steps: int
    swarm_rows: int
    balance: str | None

    # Federated rounds.
    rounds: int | None
    local_epochs: int | None
    learning_rate: float | None
    aggregate: str | Callable[..., Any]
    site_share: float
    target: float | None
    choose: str
    round_deadline: float | None
    asynchronous: bool
    proximal: float | None
    relevance: float | None
    bad_share: float
    server_epochs: int | None
    pretrain_rounds: int | None
    validation: float
    per_site: bool
    evaluate_on: Inputs | Table | None
    evaluate_sites: bool

    # The network's architecture.
    hidden: Sequence[int] | None
    filters: Sequence[int]
    kernel: int
    pooling: str
    lstm_inputs: int
    code_units: int

    # Local training at a site.
    optimiser: str
    epsilon: float
    batch: int
    dropout: float
    l2: float
    decay: bool
    calibrate: bool
    scaling: str | None
    log_scale: bool


class RunKeywords(TypedDict, total=False):
    """The fields of `RunOptions`. A duration is a number of seconds, or a string such as "5m"."""

    wait: str | float | None
    deadline: str | float
    most_sites: int | None


class TrainKeywords(ReadKeywords, TrainingKeywords, total=False):
    """The options of `vedette.train`."""


class HubKeywords(RunKeywords, TrainingKeywords, total=False):
    """The options of `vedette.hub.train` and `vedette.hub.serve`."""


def build_options[T: DataclassInstance](option_class: type[T], keywords: Mapping[str, Any]) -> T:
    """Return an `option_class` built from the items of `keywords` that name its fields."""
    field_names = {field.name for field in fields(option_class)}
    return option_class(**{name: value for name, value in keywords.items() if name in field_names})
