"""Explicit schemas and format versions for everything that Vedette stores.

A schema maps each *stored name*, which never changes, to the identifier that the code uses for it. It is checked
against its type on import, so a renamed identifier raises TypeError until the schema is updated. A stored value that
lacks a field reads with that field's default. docs/storage.md describes how formats evolve.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from vedette.support.errors import UserError

if TYPE_CHECKING:
    import numpy as np


class StoredField(NamedTuple):
    """An identifier whose value is converted by `encode` when stored and by `decode` when read. None stays None."""

    identifier: str
    decode: Callable[[Any], Any] | None = None
    encode: Callable[[Any], Any] | None = None


def keep_names(names: str) -> dict[str, str]:
    """Return schema entries for the space-separated `names`, each of which is both stored name and identifier."""
    return {name: name for name in names.split()}


def _check_identifiers(name: str, declared: Collection[str], actual: Collection[str], *, is_complete: bool) -> None:
    if unknown := sorted(set(declared) - set(actual)):
        raise TypeError(f"The stored schema of {name} has the unknown identifiers {unknown}. Keep their stored names.")
    if is_complete and (undeclared := sorted(set(actual) - set(declared))):
        raise TypeError(f"The stored schema of {name} has no stored name for {undeclared}.")


def _list_field_names(record_type: Any) -> Collection[str]:
    if dataclasses.is_dataclass(record_type):
        return [field.name for field in dataclasses.fields(record_type)]
    return record_type._fields if issubclass(record_type, tuple) else record_type.model_fields


def _convert_value(convert: Callable[[Any], Any] | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)


class RecordSchema[T]:
    """The stored form of a dataclass, NamedTuple or pydantic model: a JSON object, a JSON list, or named arrays."""

    def __init__(
        self,
        record_type: type[T],
        fields: Mapping[str, str | StoredField],
        *,
        excluded: Collection[str] = (),
        is_strict: bool = False,
    ) -> None:
        """`fields` maps stored names to identifiers, and `excluded` lists the other identifiers of `record_type`.

        Decoding ignores an unknown stored name or, if `is_strict`, raises KeyError.
        """
        self.record_type, self._is_strict = record_type, is_strict
        self.fields = {name: StoredField(field) if isinstance(field, str) else field for name, field in fields.items()}
        declared = [*(field.identifier for field in self.fields.values()), *excluded]
        _check_identifiers(record_type.__name__, declared, _list_field_names(record_type), is_complete=True)

    def encode(self, record: T) -> dict[str, Any]:
        """Return the values of `record` by stored name."""
        return {
            name: _convert_value(encode, getattr(record, identifier))
            for name, (identifier, _, encode) in self.fields.items()
        }

    def decode(self, stored: Mapping[str, Any], **excluded_values: Any) -> T:
        """Invert `encode`. A missing field takes its default; if it has none, `record_type` raises its error."""
        return self.record_type(**self.decode_keywords(stored), **excluded_values)

    def encode_list(self, record: T) -> list[Any]:
        """Return the values of `record` in the schema's order, in which a new field must come last."""
        return list(self.encode(record).values())

    def decode_list(self, stored: Sequence[Any]) -> T:
        """Invert `encode_list`."""
        return self.decode(dict(zip(self.fields, stored, strict=False)))

    def encode_keywords(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return, by stored name, those of `keywords` that are identifiers in this schema."""
        return {
            name: _convert_value(encode, keywords[identifier])
            for name, (identifier, _, encode) in self.fields.items()
            if identifier in keywords
        }

    def decode_keywords(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Invert `encode_keywords`."""
        if self._is_strict and (unknown := stored.keys() - self.fields.keys()):
            raise KeyError(min(unknown))
        return {
            identifier: _convert_value(decode, stored[name])
            for name, (identifier, decode, _) in self.fields.items()
            if name in stored
        }


class ColumnSchema:
    """The stored form of a structured NumPy array: one array for each stored name."""

    def __init__(self, name: str, dtype: np.dtype, fields: Mapping[str, str], *, is_complete: bool = True) -> None:
        """`fields` maps stored names to fields of `dtype`. Unless `is_complete`, it may omit some, which read as 0."""
        self.dtype, self.fields = dtype, fields
        _check_identifiers(name, list(fields.values()), dtype.names or (), is_complete=is_complete)

    def encode(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of `rows` by stored name."""
        return {name: rows[identifier] for name, identifier in self.fields.items()}

    def decode(self, columns: Mapping[str, np.ndarray], row_count: int) -> np.ndarray:
        """Invert `encode`. Missing columns are 0, and so are the entries that were appended to an array field."""
        import numpy as np  # The command line imports this module at start, and does not need NumPy.

        rows = np.zeros(row_count, self.dtype)
        for name in self.fields.keys() & columns.keys():
            column = columns[name]
            rows[self.fields[name]][:, *map(slice, column.shape[1:])] = column
        return rows


@dataclass(frozen=True)
class FormatVersions[Migration]:
    """The versions of one stored format. `migrations[i]` upgrades version `first_version + i` to the next."""

    migrations: Sequence[Migration] = ()
    first_version: int = 1
    remedy: str = "Upgrade Vedette."

    @property
    def current(self) -> int:
        """The version that this release writes."""
        return self.first_version + len(self.migrations)

    def list_migrations(self, version: object, source: object) -> Sequence[Migration]:
        """Return the migrations from `version` to `current`. Raise UserError, naming `source`, for an unknown one."""
        if not isinstance(version, int) or not self.first_version <= version <= self.current:
            raise UserError(
                f"{source} has format {version!r:.20}, and this Vedette reads formats up to {self.current}. "
                f"{self.remedy}"
            )
        return self.migrations[version - self.first_version :]


type DocumentMigration = Callable[..., None]
"""Changes, in place, a JSON object and the named arrays that are stored with it, if any."""


def migrate_document(
    versions: FormatVersions[DocumentMigration], source: object, document: dict[str, Any], *arrays: object
) -> None:
    """Upgrade `document`, whose key `format` holds its version, and its `arrays` to the current version, in place."""
    for migrate in versions.list_migrations(document["format"], source):
        migrate(document, *arrays)
    document["format"] = versions.current
