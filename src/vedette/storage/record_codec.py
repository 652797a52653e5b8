"""The serializer of flow records, for the evidence in `site.db` and the blocks in `records.db`.

A blob holds only rows. Its *layout*, the names and types of its columns, is stored once in the table `record_layouts`,
because it is as large as a typical blob. Columns are matched by name on reading, so a feature that was added since the
blob was written is NaN, and an added identity field is 0.
"""

import io
import json
import zlib
from compression import zstd
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vedette.meter.features import FEATURE_NAMES, FEATURE_VERSION
from vedette.meter.record_schema import IDENTITY_SCHEMA, ORIGINAL_FEATURE_NAMES, align_features
from vedette.meter.records import Records
from vedette.storage.database import Database
from vedette.support.stored_format import RecordSchema, StoredField

_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


@dataclass(frozen=True)
class RecordLayout:
    """The columns of a blob's rows."""

    feature_version: int
    identity_types: dict[str, str]
    """The NumPy type of each identity field, by stored name and in row order."""
    feature_names: tuple[str, ...]
    """The float32 columns that follow."""

    @cached_property
    def row_dtype(self) -> np.dtype:
        return np.dtype([*self.identity_types.items(), ("features", "<f4", (len(self.feature_names),))])


LAYOUT_SCHEMA = RecordSchema(
    RecordLayout,
    {
        "feature_version": "feature_version",
        "identity": "identity_types",
        "features": StoredField("feature_names", tuple),
    },
)
_CURRENT_LAYOUT = RecordLayout(
    FEATURE_VERSION,
    {name: IDENTITY_SCHEMA.dtype[identifier].str for name, identifier in IDENTITY_SCHEMA.fields.items()},
    FEATURE_NAMES,
)
_CURRENT_LAYOUT_JSON = json.dumps(LAYOUT_SCHEMA.encode(_CURRENT_LAYOUT))

# Release 0.1.0 stored no description: its blocks have this layout id, and its evidence has none.
_ORIGINAL_LAYOUT_ID = 283_661_906
_ORIGINAL_LAYOUT = RecordLayout(
    1,
    {
        name: dtype
        for dtype, names in (
            ("<f8", "time start end opened"),
            ("<u8", "src_hi src_lo dst_hi dst_lo src_mac dst_mac src_operations dst_operations bound_mac bound_lo"),
            ("<u4", "domain"),
            ("<u2", "src_port dst_port service ether_type vlan unit"),
            ("u1", "protocol application"),
            ("V6", "padding"),
        )
        for name in names.split()
    },
    ORIGINAL_FEATURE_NAMES,
)


def register_layout(db: Database) -> int:
    """Store the layout that `serialize_records` writes, in the caller's transaction, and return its id."""
    layout_id = zlib.crc32(_CURRENT_LAYOUT_JSON.encode())
    db.execute("INSERT OR IGNORE INTO record_layouts VALUES (?, ?)", (layout_id, _CURRENT_LAYOUT_JSON))
    return layout_id


def load_layouts(db: Database) -> dict[int, RecordLayout]:
    """Return, by id, the layouts in `db` that have the current `FEATURE_VERSION`."""
    rows = db.execute("SELECT id, description FROM record_layouts")
    layouts = {layout_id: LAYOUT_SCHEMA.decode(json.loads(description)) for layout_id, description in rows}
    layouts[_ORIGINAL_LAYOUT_ID] = _ORIGINAL_LAYOUT
    return {layout_id: layout for layout_id, layout in layouts.items() if layout.feature_version == FEATURE_VERSION}


def serialize_records(records: Records) -> bytes:
    """Return `records`, which must not be empty, as a compressed blob."""
    rows = np.empty(len(records), _CURRENT_LAYOUT.row_dtype)
    for name, column in IDENTITY_SCHEMA.encode(records.identity).items():
        rows[name] = column
    rows["features"] = records.features
    # Transposing puts the same byte of all rows together, which compresses much better.
    return zstd.compress(rows.view(np.uint8).reshape(len(rows), -1).T.tobytes(), options=_ZSTD_OPTIONS)


def deserialize_records(blob: bytes, layout: RecordLayout | None) -> Records:
    """Return the records in `blob`. Raise ZstdError or ValueError if it is corrupt.

    A `layout` of None stands for the evidence of release 0.1.0, which is two arrays in NumPy's file format.
    """
    content = zstd.decompress(blob)
    if layout is None:
        stream = io.BytesIO(content)
        layout, rows, features = _ORIGINAL_LAYOUT, np.load(stream), np.load(stream)
    else:
        transposed = np.frombuffer(content, np.uint8).reshape(layout.row_dtype.itemsize, -1)
        rows = np.ascontiguousarray(transposed.T).view(layout.row_dtype).ravel()
        features = rows["features"]
    identity = IDENTITY_SCHEMA.decode({name: rows[name] for name in rows.dtype.names}, len(rows))
    return Records(identity, align_features(features, layout.feature_names))
