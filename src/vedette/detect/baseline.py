"""A site's learned model of its normal traffic, and its stored form. It holds addresses, so it is never shared."""

from compression import zstd
from dataclasses import dataclass, field

import numpy as np

from vedette.detect.tables import CONVERSATION_SCHEMA, HOST_SCHEMA
from vedette.meter.features import FEATURE_INDEX, FEATURE_NAMES, FEATURE_VERSION
from vedette.meter.record_schema import ORIGINAL_FEATURE_NAMES, align_features
from vedette.meter.records import Records
from vedette.protocols.registry import PROTOCOLS
from vedette.support.bundle import Arrays, add_prefix, pack_bundle, select_prefix, unpack_bundle
from vedette.support.errors import UserError
from vedette.support.stored_format import (
    ColumnSchema,
    DocumentMigration,
    FormatVersions,
    RecordSchema,
    migrate_document,
)

BASELINE_VERSIONS: FormatVersions[DocumentMigration] = FormatVersions()
ORIGINAL_PROTOCOL_COUNT = 13
"""The `protocol_count` of release 0.1.0, which did not store it."""

_DECODED_FIELDS = ("application", "src_operations", "dst_operations", "unit")
_DECODED_FEATURES = [index for name, index in FEATURE_INDEX.items() if name.startswith("app_")]


def _create_empty_sample() -> np.ndarray:
    return np.zeros((0, len(FEATURE_NAMES)), np.float32)


@dataclass
class Baseline:
    """Only raw counts are kept. Rules derive their limits on loading, so training can resume and rules can change."""

    hosts: np.ndarray
    conversations: np.ndarray
    learned_s: float = 0.0
    """The duration of the training traffic."""
    longest_gap_s: float = 0.0
    """The longest time between two training records."""
    peak_unknown_sources: float = 0.0
    """The peak of the site-wide, decaying count of unknown sources in training."""
    sample: np.ndarray = field(default_factory=_create_empty_sample)
    """The features of some training records, from which the site's novelty threshold is computed for any model."""
    thresholds: dict[str, float] = field(default_factory=dict)
    """A cache of those thresholds, by the model's fingerprint."""
    protocol_count: int = len(PROTOCOLS)
    """The length of `PROTOCOLS` at training. Protocols from this number on were learned undecoded."""

    def hide_added_protocols(self, records: Records) -> Records:
        """Return `records` with the protocols from `protocol_count` on undecoded, as training saw them.

        Otherwise an upgrade that adds a decoder would make all of that protocol's routine operations seem new.
        """
        if self.protocol_count >= len(PROTOCOLS):
            return records
        identity, features = records.identity.copy(), records.features.copy()
        rows = np.flatnonzero(identity["application"] >= self.protocol_count)
        for name in _DECODED_FIELDS:
            identity[name][rows] = 0
        features[np.ix_(rows, _DECODED_FEATURES)] = 0
        return Records(identity, features, records.clock)

    def to_bytes(self) -> bytes:
        """Return the stored form: a compressed bundle with one array for each column."""
        header = {
            "format": BASELINE_VERSIONS.current,
            "feature_version": FEATURE_VERSION,
            "feature_names": FEATURE_NAMES,
            "thresholds": self.thresholds,
            "facts": BASELINE_SCHEMA.encode(self),
        }
        arrays = {
            **add_prefix("hosts", HOST_SCHEMA.encode(self.hosts)),
            **add_prefix("conversations", CONVERSATION_SCHEMA.encode(self.conversations)),
            "sample": self.sample,
        }
        return zstd.compress(pack_bundle(header, arrays))

    @classmethod
    def from_bytes(cls, blob: bytes) -> Baseline:
        """Invert `to_bytes`. Columns that were added since are 0, and added features of the sample are NaN."""
        try:
            header, arrays = unpack_bundle(zstd.decompress(blob))
            migrate_document(BASELINE_VERSIONS, "The baseline", header, arrays)
            baseline = BASELINE_SCHEMA.decode(
                {"protocol_count": ORIGINAL_PROTOCOL_COUNT} | header["facts"],
                hosts=_decode_table(HOST_SCHEMA, select_prefix("hosts", arrays)),
                conversations=_decode_table(CONVERSATION_SCHEMA, select_prefix("conversations", arrays)),
            )
            if header["feature_version"] == FEATURE_VERSION:
                baseline.sample = align_features(arrays["sample"], header.get("feature_names", ORIGINAL_FEATURE_NAMES))
                baseline.thresholds = header["thresholds"]
        except (zstd.ZstdError, ValueError, LookupError, TypeError) as error:
            raise UserError(
                "The baseline in site.db is damaged. Train again; incidents and labels are kept."
            ) from error
        return baseline


BASELINE_SCHEMA = RecordSchema(
    Baseline,
    {
        "learned_s": "learned_s",
        "longest_gap_s": "longest_gap_s",
        "usual_sources": "peak_unknown_sources",
        "protocol_count": "protocol_count",
    },
    excluded=("hosts", "conversations", "sample", "thresholds"),
)


def _decode_table(schema: ColumnSchema, columns: Arrays) -> np.ndarray:
    keys = columns["key"]
    # Key 0 marks the end of a table's rows, and release 0.1.0 could store a row with that key.
    return schema.decode(columns, len(keys))[keys != 0]
