from dataclasses import dataclass

import numpy as np
import pytest

from vedette import UserError
from vedette.support.stored_format import (
    ColumnSchema,
    FormatVersions,
    RecordSchema,
    StoredField,
    migrate_document,
)


@dataclass
class Device:
    mac_address: str
    ports: tuple[int, ...] | None = (80,)


DEVICE_FIELDS = {"card": "mac_address", "ports": StoredField("ports", tuple, list)}
DEVICE_SCHEMA = RecordSchema(Device, DEVICE_FIELDS)
ROW = np.dtype([("packet_count", "i8"), ("is_known", "?")])


@pytest.mark.parametrize(("ports", "stored_ports"), [((1, 2), [1, 2]), (None, None)])
def test_a_record_is_stored_under_its_stored_names(ports, stored_ports):
    device = Device("a", ports)
    assert DEVICE_SCHEMA.encode(device) == {"card": "a", "ports": stored_ports}
    assert DEVICE_SCHEMA.decode(DEVICE_SCHEMA.encode(device)) == device
    assert DEVICE_SCHEMA.encode_list(device) == ["a", stored_ports]
    assert DEVICE_SCHEMA.decode_list(["a", stored_ports]) == device


def test_keywords_are_stored_under_their_stored_names():
    assert DEVICE_SCHEMA.encode_keywords({"mac_address": "a", "other": 1}) == {"card": "a"}
    assert DEVICE_SCHEMA.decode_keywords({"card": "a"}) == {"mac_address": "a"}


def test_a_missing_field_takes_its_default_or_raises():
    assert DEVICE_SCHEMA.decode({"card": "a"}) == DEVICE_SCHEMA.decode_list(["a"]) == Device("a", (80,))
    with pytest.raises(TypeError, match="mac_address"):
        DEVICE_SCHEMA.decode({})


def test_an_unknown_name_is_ignored_unless_the_schema_is_strict():
    assert DEVICE_SCHEMA.decode({"card": "a", "vendor": "b"}) == Device("a")
    with pytest.raises(KeyError, match="vendor"):
        RecordSchema(Device, DEVICE_FIELDS, is_strict=True).decode({"card": "a", "vendor": "b"})


def test_an_identifier_that_was_renamed_without_its_schema_raises():
    with pytest.raises(TypeError, match=r"Device has the unknown identifiers \['card'\]"):
        RecordSchema(Device, DEVICE_FIELDS | {"card": "card"})
    with pytest.raises(TypeError, match=r"ROW has the unknown identifiers \['packets'\]"):
        ColumnSchema("ROW", ROW, {"packets": "packets"}, is_complete=False)


def test_an_identifier_without_a_stored_name_raises():
    with pytest.raises(TypeError, match=r"no stored name for \['ports'\]"):
        RecordSchema(Device, {"card": "mac_address"})
    with pytest.raises(TypeError, match=r"no stored name for \['is_known'\]"):
        ColumnSchema("ROW", ROW, {"packets": "packet_count"})


def test_columns_are_read_by_stored_name_and_default_to_zero():
    schema = ColumnSchema("ROW", ROW, {"packets": "packet_count", "known": "is_known"})
    rows = schema.decode({"packets": np.array([3, 4]), "retired": np.array([1, 1])}, 2)
    assert rows.tolist() == [(3, False), (4, False)]
    assert schema.encode(rows)["packets"].tolist() == [3, 4]


@pytest.mark.parametrize(("version", "expected_steps"), [(1, [2, 3]), (2, [3]), (3, [])])
def test_a_document_passes_through_each_later_migration_in_order(version, expected_steps):
    versions = FormatVersions([lambda _, steps: steps.append(2), lambda _, steps: steps.append(3)])
    document, steps = {"format": version}, []
    migrate_document(versions, "The file", document, steps)
    assert (document, steps) == ({"format": 3}, expected_steps)


@pytest.mark.parametrize("version", [0, 2, "1", None])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(UserError, match=f"The file has format {version!r}.* up to 1. Upgrade"):
        migrate_document(FormatVersions(), "The file", {"format": version})
