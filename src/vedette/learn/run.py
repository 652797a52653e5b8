"""The hub-side state that the stages of one training run share."""

from dataclasses import dataclass, field

import numpy as np

from vedette.federation.hub import Federation
from vedette.learn.options import TrainingOptions
from vedette.learn.report import RoundReport, StageReports
from vedette.learn.schema import Schema
from vedette.tables.table import Table


@dataclass
class TrainingRun:
    federation: Federation
    options: TrainingOptions
    schema: Schema
    """The schema of the sites' training rows. After feature selection it has only the selected columns."""
    class_counts: np.ndarray
    """The number of training rows of each class, over all sites."""
    unlabelled_count: int = 0
    """The number of training rows without a class."""
    row_count: int = 0
    """The number of rows at all sites, including the hold-out."""
    server_table: Table | None = None
    """The hub's own rows, for methods that pre-train or fine-tune there."""
    history: list[RoundReport] = field(default_factory=list)
    """One entry per round, for methods that train in rounds."""
    notes: StageReports = field(default_factory=StageReports)
    """The entries that stages add to the training report."""
