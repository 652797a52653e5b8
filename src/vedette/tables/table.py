"""`Table`: the parsed rows that training and inference use, independent of the input format."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.meter.records import Records
from vedette.tables.options import ReadOptions


def _take_rows(frame: pl.DataFrame, rows: np.ndarray | slice) -> pl.DataFrame:
    if isinstance(rows, slice) or frame.n_chunks() == 1 or len(rows) < frame.height / 4:
        return frame[rows]
    # Polars gathers much faster from a single chunk. Rechunking one column at a time limits the extra memory.
    indices = pl.Series(rows, dtype=pl.get_index_type())
    return pl.DataFrame([column.rechunk().gather(indices) for column in frame])


class IncidentExample(NamedTuple):
    """An incident with a verdict, as `detect.incident_features` encodes it."""

    attack_name: str | None
    """None if it was learned as normal."""
    kind: int
    """The number of its headline's kind."""
    features: np.ndarray


@dataclass(frozen=True)
class Table:
    """Features, labels and metadata, aligned by row."""

    features: pl.DataFrame
    """Float columns are numbers and String columns are categories. Null is missing; no NaN or infinity remains."""
    labels: pl.Series | None = None
    """Each row's class, in one spelling. Null where a row has none."""
    benign: tuple[str, ...] = ()
    """The classes among `labels` that are not attacks."""
    metadata: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Columns that are not features, such as addresses and times. It has no columns, or one row per row."""
    excluded_columns: dict[str, str] = field(default_factory=dict)
    """The reason for each column that was excluded from the features, by name."""
    read_options: ReadOptions = field(default_factory=ReadOptions)
    """The options for reading similar inputs, with the detected label column filled in."""
    feature_version: int | None = None
    """The version of the flow features, if the rows are Vedette's own flow records."""
    records: Records | None = None
    """The same rows with their addresses and times, if they are flow records."""
    read_counts: dict[str, int] = field(default_factory=dict)
    """The number of rows or cells that were skipped or repaired in reading, by description."""
    incident_examples: tuple[IncidentExample, ...] = ()
    """The site's example incidents, if the rows are flow records. They are not aligned with the rows."""

    def __len__(self) -> int:
        return self.features.height

    def take(self, rows: np.ndarray | slice) -> Table:
        """Return the rows at the indices `rows`. A slice is not copied."""
        return replace(
            self,
            features=_take_rows(self.features, rows),
            labels=None if self.labels is None else self.labels[rows],
            metadata=_take_rows(self.metadata, rows) if self.metadata.width else self.metadata,
            records=None if self.records is None else self.records.take(rows),
        )
