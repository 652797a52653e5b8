"""The flow records of each incident, which become labelled training rows once it is confirmed."""

from vedette.meter.features import FEATURE_VERSION
from vedette.meter.records import Records
from vedette.storage.database import Database, query_scalar
from vedette.storage.record_codec import deserialize_records, load_layouts, register_layout, serialize_records

MAX_RECORDS_PER_INCIDENT = 5_000


def count_records(db: Database, incident_id: int) -> int:
    """Return the number of stored records of `incident_id`, of any feature version."""
    return query_scalar(db, "SELECT coalesce(sum(count), 0) FROM evidence WHERE incident = ?", incident_id)


def add_records(db: Database, incident_id: int, records: Records) -> None:
    """Append `records` to `incident_id`, up to `MAX_RECORDS_PER_INCIDENT` in total, in the caller's transaction."""
    free_count = max(MAX_RECORDS_PER_INCIDENT - count_records(db, incident_id), 0)
    if len(accepted := records.take(slice(free_count))):
        db.execute(
            "INSERT INTO evidence (incident, feature_version, layout, count, records) VALUES (?, ?, ?, ?, ?)",
            (incident_id, FEATURE_VERSION, register_layout(db), len(accepted), serialize_records(accepted)),
        )


def load_records(db: Database, incident_id: int) -> Records:
    """Return the records of `incident_id` that have the current `FEATURE_VERSION`, in the order of their storage."""
    query = "SELECT records, layout FROM evidence WHERE incident = ? AND feature_version = ? ORDER BY id"
    rows = db.execute(query, (incident_id, FEATURE_VERSION)).fetchall()
    layouts = load_layouts(db)  # Second, so that it includes the layout of every row while a watch is writing.
    return Records.concat(
        deserialize_records(blob, None if layout_id is None else layouts[layout_id]) for blob, layout_id in rows
    )
