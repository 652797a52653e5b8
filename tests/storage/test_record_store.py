import sqlite3
from contextlib import closing

import numpy as np
import pytest

from vedette import UserError
from vedette.meter.records import Records
from vedette.storage.record_store import (
    FLUSH_INTERVAL_S,
    MAX_RECORDS_PER_S,
    RECORDS_FILE,
    RecordStore,
    load_stored_records,
)

DAY_S = 86_400


def make_batch(count, start, duration_s=100):
    records, rng = Records.create_blank(count), np.random.default_rng(int(start))
    records.identity["time"] = np.linspace(start, start + duration_s, count, endpoint=False)
    records.identity["src_lo"] = rng.integers(2**32, size=count)
    records.features[:, :20] = rng.normal(size=(count, 20))
    return records


def fill_store(directory, batches, megabytes=100, max_age_s=365 * DAY_S):
    with closing(RecordStore(directory, megabytes, max_age_s)) as store:
        for records in batches:
            store.add_records(records)
            store.flush()


def test_records_are_preserved_across_restarts(tmp_path):
    assert not len(load_stored_records(tmp_path))
    batches_written = [make_batch(2500, 0), Records.create_blank(), make_batch(7, 100)]
    fill_store(tmp_path, batches_written[:2])
    fill_store(tmp_path, batches_written[2:])
    loaded, expected = load_stored_records(tmp_path), Records.concat(batches_written)
    assert (loaded.identity == expected.identity).all()
    np.testing.assert_array_equal(loaded.features, expected.features)
    assert (tmp_path / RECORDS_FILE).stat().st_mode & 0o077 == 0


def test_the_oldest_records_are_deleted_to_bound_the_file_size(tmp_path):
    sizes = []
    for day in range(3):
        fill_store(tmp_path, (make_batch(500, day * DAY_S + 100 * index) for index in range(40)), megabytes=1)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    assert all(0.9e6 < size <= 1e6 for size in sizes)
    times = load_stored_records(tmp_path)["time"]
    assert times.min() > 2 * DAY_S
    assert times.max() == make_batch(500, 2 * DAY_S + 3900)["time"].max()
    fill_store(tmp_path, [make_batch(10, 3 * DAY_S)], megabytes=0.3)
    assert (tmp_path / RECORDS_FILE).stat().st_size <= 0.3e6


def test_records_expire_with_the_incidents_that_label_them(tmp_path):
    fill_store(tmp_path, (make_batch(10, day * DAY_S) for day in range(10)), max_age_s=2.5 * DAY_S)
    assert set(load_stored_records(tmp_path)["time"] // DAY_S) == {7, 8, 9}


def test_a_flood_is_sampled(tmp_path):
    fill_store(tmp_path, [make_batch(40_000, 0, duration_s=1)])
    assert len(load_stored_records(tmp_path)) == MAX_RECORDS_PER_S * FLUSH_INTERVAL_S


def test_a_snapshot_is_bounded_and_drawn_from_the_whole_store(tmp_path):
    fill_store(tmp_path, (make_batch(100, 100 * index) for index in range(100)))
    times = load_stored_records(tmp_path, max_rows=2000)["time"]
    assert len(times) == 2000
    assert set(times // 2500) == {0, 1, 2, 3}


def test_a_full_disk_is_logged_once_and_raises_nothing(tmp_path, caplog):
    with closing(RecordStore(tmp_path, 100, DAY_S)) as store:
        store._db.execute("PRAGMA max_page_count = 40")
        for index in range(5):
            store.add_records(make_batch(1000, 100 * index))
            store.flush()
    assert caplog.text.count("detection goes on") == 1
    assert len(load_stored_records(tmp_path)) == 1000


def test_records_are_held_in_bounded_memory_and_stored_once_there_is_space(tmp_path, monkeypatch):
    monkeypatch.setattr("vedette.storage.record_store.MAX_UNSAVED_BYTES", 200_000)  # Two blocks.
    with closing(RecordStore(tmp_path, 100, DAY_S)) as store:
        store._db.execute("PRAGMA max_page_count = 1")
        for index in range(5):
            store.add_records(make_batch(1000, 100 * index))
            store.flush()
        assert "disk is full" in store.get_faults()[RECORDS_FILE]
        store._db.execute("PRAGMA max_page_count = 100000")
        store.flush()
        assert store.get_faults() == {}
    assert set(load_stored_records(tmp_path)["time"] // 100) == {3, 4}


@pytest.mark.parametrize("offset", [0, 8192], ids=["header", "table"])
def test_a_corrupt_file_is_renamed_and_reported_and_a_new_one_is_started(tmp_path, offset):
    fill_store(tmp_path, [make_batch(10, 0)])
    with (tmp_path / RECORDS_FILE).open("r+b") as file:
        file.seek(offset)
        file.write(bytes(range(256)) * 16)
    corrupt_bytes = (tmp_path / RECORDS_FILE).read_bytes()
    with closing(RecordStore(tmp_path, 100, DAY_S)) as store:
        store.add_records(make_batch(20, 100))
        assert "was corrupt" in store.get_faults()[RECORDS_FILE]
        assert (tmp_path / "records.db.corrupt").read_bytes()[4096:] == corrupt_bytes[4096:]
        (tmp_path / "records.db.corrupt").unlink()
        assert store.get_faults() == {}
    assert len(load_stored_records(tmp_path)) == 20


def test_a_corrupt_block_is_skipped(tmp_path):
    fill_store(tmp_path, [make_batch(10, 0), make_batch(20, 100)])
    with closing(sqlite3.connect(tmp_path / RECORDS_FILE, isolation_level=None)) as db:
        db.execute("UPDATE blocks SET block = substr(block, 1, 100) WHERE rows = 10")
    assert len(load_stored_records(tmp_path)) == 20


def test_blocks_of_an_unknown_layout_are_skipped_and_a_later_format_is_refused(tmp_path):
    fill_store(tmp_path, [make_batch(10, 0), make_batch(20, 100)])
    with closing(sqlite3.connect(tmp_path / RECORDS_FILE, isolation_level=None)) as db:
        db.execute("UPDATE blocks SET layout = 0 WHERE rows = 10")
        assert len(load_stored_records(tmp_path)) == 20
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="has format 99"):
        load_stored_records(tmp_path)
