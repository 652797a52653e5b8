"""The JSON form of an incident, as `site.db` stores it. The view `derived_allowlist` also reads these stored names."""

from collections.abc import Callable
from typing import Any

from vedette.detect.incident import (
    AllowlistEntry,
    Evidence,
    Finding,
    Incident,
    PacketSeries,
    Party,
    Severity,
    Technique,
)
from vedette.support.stored_format import RecordSchema, StoredField


def _define_sequence(
    identifier: str, decode: Callable[[Any], Any], encode: Callable[[Any], Any], container: type = list
) -> StoredField:
    """Return a field that is stored as a JSON list, each of whose items is converted by `decode` and `encode`."""
    return StoredField(identifier, lambda items: container(map(decode, items)), lambda items: list(map(encode, items)))


# These three are stored as lists, so a new field must come last.
PARTY_SCHEMA = RecordSchema(Party, {"address": "address", "mac": "mac", "port": "port"})
EVIDENCE_SCHEMA = RecordSchema(Evidence, {"name": "name", "observed": "observed", "usual": "usual", "unit": "unit"})
TECHNIQUE_SCHEMA = RecordSchema(Technique, {"id": "id", "name": "name"})

FINDING_SCHEMA = RecordSchema(
    Finding,
    {
        "time": "time",
        "start": "start",
        "detector": "detector",
        "kind": "kind",
        "severity": StoredField("severity", Severity),
        "sentence": "sentence",
        "source": StoredField("source", PARTY_SCHEMA.decode_list, PARTY_SCHEMA.encode_list),
        "target": StoredField("target", PARTY_SCHEMA.decode_list, PARTY_SCHEMA.encode_list),
        "protocol": "protocol",
        "application": "application",
        "evidence": _define_sequence("evidence", EVIDENCE_SCHEMA.decode_list, EVIDENCE_SCHEMA.encode_list, tuple),
        "technique": StoredField("technique", TECHNIQUE_SCHEMA.decode_list, TECHNIQUE_SCHEMA.encode_list),
        "many_sources": "many_sources",
        "many_targets": "many_targets",
        "frame_macs": StoredField("frame_macs", tuple),
        "owner_macs": StoredField("owner_macs", tuple),
        "display_filter": "display_filter",
    },
)
SERIES_SCHEMA = RecordSchema(PacketSeries, {"start": "start", "step": "step", "packets": "packets", "usual": "usual"})
ALLOWLIST_ENTRY_SCHEMA = RecordSchema(
    AllowlistEntry,
    {
        "incident": "incident_key",
        "kind": "kind",
        "service": "service",
        "source_key": "source_key",
        "source_mac": "source_mac",
        "target_key": "target_key",
        "target_mac": "target_mac",
        "detail": "detail",
        "operations": "operations",
        "level": "level",
        "peer_keys": StoredField("peer_keys", tuple),
        "silence_s": "silence_s",
    },
    excluded=("addresses",),
)
INCIDENT_SCHEMA = RecordSchema(
    Incident,
    {
        "key": "key",
        "time": "time",
        "start": "start",
        "end": "end",
        "findings": _define_sequence("findings", FINDING_SCHEMA.decode, FINDING_SCHEMA.encode),
        "flows": "flows",
        "devices": "devices",
        "series": StoredField("series", SERIES_SCHEMA.decode, SERIES_SCHEMA.encode),
        "lessons": _define_sequence("allowlist_entries", ALLOWLIST_ENTRY_SCHEMA.decode, ALLOWLIST_ENTRY_SCHEMA.encode),
        "display_filter": "display_filter",
        "coverage": "coverage",
        "attack_name": "attack_name",
        "similarity": "similarity",
    },
)
