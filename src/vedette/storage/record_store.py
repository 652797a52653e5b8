"""`records.db`: the flow records on which a running site trains, bounded in size and age."""

import sqlite3
import time
from collections import deque
from compression import zstd
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vedette.meter.records import Records
from vedette.storage.database import (
    Database,
    DatabaseFormat,
    connect_database,
    get_primary_code,
    open_transaction,
    query_scalar,
    translate_errors,
)
from vedette.storage.faults import StorageGuard
from vedette.storage.record_codec import (
    RecordLayout,
    deserialize_records,
    load_layouts,
    register_layout,
    serialize_records,
)
from vedette.support.errors import UserError
from vedette.support.messages import log

RECORDS_FILE = "records.db"
FLUSH_INTERVAL_S = 10.0
MAX_BLOCK_ROWS = 1_000
MAX_RECORDS_PER_S = 100
"""Records are sampled above this rate, so that a flood does not evict the weeks before it."""
MAX_TRAINING_ROWS = 250_000
MAX_UNSAVED_BYTES = 16 << 20
"""The limit on the compressed blocks in memory while the file cannot be written. The oldest are dropped first."""
CORRUPT_FILE_NAME = "records.db.corrupt"

_MAX_PENDING_ROWS = 50_000
_BLOCKS_PER_TRANSACTION = 64
_BYTES_USED = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
RECORDS_FORMAT = DatabaseFormat(
    migrations=(
        "CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, time REAL, rows INT, layout INT, block BLOB)",
        "CREATE TABLE record_layouts (id INTEGER PRIMARY KEY, description TEXT NOT NULL)",
    ),
    pragmas=("synchronous = NORMAL", f"journal_size_limit = {4 << 20}"),
    creation_pragmas=("auto_vacuum = FULL",),
)


class _Block(NamedTuple):
    latest_time: float
    row_count: int
    blob: bytes


def _is_corruption(error: BaseException | None) -> bool:
    return get_primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class RecordStore:
    """Buffers and writes a watch's records. It raises no storage error, so detection survives a full or bad disk."""

    def __init__(self, directory: Path, max_megabytes: float, max_age_s: float) -> None:
        """Open the file in `directory`. The oldest blocks are deleted beyond `max_megabytes` or `max_age_s`."""
        self._max_bytes, self._max_age_s = max_megabytes * 1e6, max_age_s
        self._pending: list[Records] = []
        self._pending_rows = 0
        self._next_flush_time = 0.0
        self._unsaved: deque[_Block] = deque()
        self._rng = np.random.default_rng(0)
        self._path = directory / RECORDS_FILE
        self._guard = StorageGuard(self._path, "Flow records are not being stored for training, but detection goes on.")
        self._db: Database | None = None
        self._corruption: str | None = None
        self._save_blocks()

    def get_faults(self) -> dict[str, str]:
        """Return the store's fault for the health report. Corruption counts until the renamed file is deleted."""
        if self._corruption and not self._path.with_name(CORRUPT_FILE_NAME).exists():
            self._corruption = None
        fault = self._guard.get_fault() or self._corruption
        return {RECORDS_FILE: fault} if fault else {}

    def _open_database(self) -> Database:
        db = connect_database(self._path, RECORDS_FORMAT, create=True)
        try:
            query_scalar(db, "SELECT sum(rows) FROM blocks")  # Detects corrupt table pages before training reads them.
        except BaseException:
            db.close()
            raise
        return db

    def _rename_corrupt_file(self) -> None:
        self._close_database()
        renamed = self._path.replace(self._path.with_name(CORRUPT_FILE_NAME))
        for suffix in ("-wal", "-shm"):
            self._path.with_name(RECORDS_FILE + suffix).unlink(missing_ok=True)
        self._corruption = (
            f"{self._path} was corrupt, so training lacks its earlier records. A new file has been started. "
            f"Check the disk, and delete {renamed}."
        )
        log.error("%s", self._corruption)

    def add_records(self, records: Records) -> None:
        """Buffer `records`, and flush every `FLUSH_INTERVAL_S` seconds or when the buffer is full."""
        if len(records):
            self._pending.append(records)
            self._pending_rows += len(records)
        if (self._pending or self._guard.errors) and (
            time.monotonic() >= self._next_flush_time or self._pending_rows >= _MAX_PENDING_ROWS
        ):
            self.flush()

    def flush(self) -> None:
        """Sample, compress and write the buffered records, and retry the blocks whose write failed."""
        records = Records.concat(self._pending)
        self._pending, self._pending_rows, self._next_flush_time = [], 0, time.monotonic() + FLUSH_INTERVAL_S
        max_count = int(MAX_RECORDS_PER_S * max(FLUSH_INTERVAL_S, np.ptp(records["time"]) if len(records) else 0))
        if len(records) > max_count:
            records = records.take(np.sort(self._rng.choice(len(records), max_count, replace=False)))
        for start in range(0, len(records), MAX_BLOCK_ROWS):
            block = records.take(slice(start, start + MAX_BLOCK_ROWS))
            self._unsaved.append(_Block(float(block["time"].max()), len(block), serialize_records(block)))
        self._save_blocks()
        unsaved_bytes = sum(len(block.blob) for block in self._unsaved)
        while unsaved_bytes > MAX_UNSAVED_BYTES:
            unsaved_bytes -= len(self._unsaved.popleft().blob)

    def _save_blocks(self) -> None:
        """Write the unsaved blocks. A corrupt file is replaced with a new one; other errors become faults."""
        with self._guard.capture_errors("write records"):
            try:
                self._commit_blocks()
            except UserError as error:
                if not _is_corruption(error.__cause__):
                    raise
                self._rename_corrupt_file()
                self._commit_blocks()

    def _commit_blocks(self) -> None:
        with translate_errors(self._path):
            self._db = db = self._db or self._open_database()
        while self._unsaved:  # In several transactions, so that a backlog needs little free space at a time.
            blocks = list(islice(self._unsaved, _BLOCKS_PER_TRANSACTION))
            with open_transaction(db):
                self._insert_blocks(db, blocks)
            for _ in blocks:
                self._unsaved.popleft()

    def _insert_blocks(self, db: Database, blocks: list[_Block]) -> None:
        """Insert `blocks`, and delete the oldest ones until the file is within its size and age limits."""
        layout_id = register_layout(db)
        rows = [(*block, layout_id) for block in blocks]
        db.executemany("INSERT INTO blocks (time, rows, block, layout) VALUES (?, ?, ?, ?)", rows)
        min_time = min(max(block.latest_time for block in blocks), time.time()) - self._max_age_s
        while oldest := db.execute("SELECT id, time FROM blocks ORDER BY id LIMIT 1").fetchone():
            if oldest["time"] >= min_time and query_scalar(db, _BYTES_USED) <= self._max_bytes:
                break
            db.execute("DELETE FROM blocks WHERE id = ?", (oldest["id"],))

    def close(self) -> None:
        self.flush()
        self._close_database()

    def _close_database(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None


def _read_blocks(db: Database, block_ids: list[int], layouts: dict[int, RecordLayout]) -> list[Records]:
    """Return the records of `block_ids`. Corrupt blocks are skipped with a warning."""
    blocks = []
    for block_id in block_ids:
        try:
            blob, layout_id = db.execute("SELECT block, layout FROM blocks WHERE id = ?", (block_id,)).fetchone()
            blocks.append(deserialize_records(blob, layouts[layout_id]))
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
        except zstd.ZstdError, ValueError:
            continue
    if corrupt_count := len(block_ids) - len(blocks):
        log.warning("Skipped the corrupt blocks of %s: %d of %d.", db.path, corrupt_count, len(block_ids))
    return blocks


def load_stored_records(directory: Path, max_rows: int = MAX_TRAINING_ROWS) -> Records:
    """Return the records in `directory`, or a seeded random sample of whole blocks with up to `max_rows` rows.

    Blocks of another `FEATURE_VERSION` are skipped. A watch may be writing at the same time.
    """
    path = directory / RECORDS_FILE
    if not path.is_file():
        return Records.create_blank()
    with translate_errors(path), closing(connect_database(path, RECORDS_FORMAT)) as db:
        db.execute("BEGIN")  # One snapshot for all queries.
        layouts = load_layouts(db)
        rows = db.execute("SELECT id, rows, layout FROM blocks")
        readable = np.array([row[:2] for row in rows if row["layout"] in layouts], np.int64).reshape(-1, 2)
        block_ids, row_counts = np.random.default_rng(0).permutation(readable).T
        return Records.concat(_read_blocks(db, np.sort(block_ids[row_counts.cumsum() <= max_rows]).tolist(), layouts))
