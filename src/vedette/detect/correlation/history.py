"""The columns of recent flow records from which an incident's period and counts are computed."""

import numpy as np

from vedette.detect.core.columns import Columns, extract_columns
from vedette.meter.records import Records

MAX_HISTORY_RECORDS = 1 << 17
_MAX_MERGED_RECORDS = 1 << 13


class RecordHistory:
    """The latest batch, and about `MAX_HISTORY_RECORDS` earlier records. `serial` is a record's index in the watch."""

    def __init__(self) -> None:
        self.batch = extract_columns(Records.create_blank(), np.zeros(0, np.int64), 0)
        self.chunks: list[Columns] = []
        """Oldest first. Small batches are merged, so that there are few chunks. The last one is `batch`."""
        self.dropped_until = -np.inf
        """The time of the last packet of the records that have been dropped."""
        self.record_count = 0

    def add_batch(self, records: Records, conversation_keys: np.ndarray) -> None:
        """Append `records`, with one of `conversation_keys` each, and drop the oldest chunks beyond the limit."""
        chunks = self.chunks
        while len(chunks) > 1 and len(chunks[-2]["time"]) <= min(2 * len(chunks[-1]["time"]), _MAX_MERGED_RECORDS):
            newer, older = chunks.pop(), chunks.pop()
            chunks.append({name: np.concatenate([older[name], newer[name]]) for name in older})
        while len(chunks) > 1 and self.record_count - chunks[1]["serial"][0] >= MAX_HISTORY_RECORDS:
            dropped = chunks.pop(0)
            self.dropped_until = float(min(dropped["end"].max(initial=self.dropped_until), dropped["time"][-1]))
        self.batch = extract_columns(records, conversation_keys, self.record_count)
        self.record_count += len(records)
        chunks.append(self.batch)
