"""Normalization of class names, and the rule for which classes are benign."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

import polars as pl

from vedette.support.errors import UserError
from vedette.support.messages import format_list
from vedette.tables.cells import MISSING_MARKERS, normalize_text

MAX_CLASSES = 256
MAX_CLASS_NAME_LENGTH = 200

_BENIGN_KEYS = {"normal", "benign", "normaltraffic", "benigntraffic", "0", "false"}
_UNLABELLED_KEYS = set(MISSING_MARKERS) - {"none"}


def _clean_name(name: str) -> str:
    """Return `name` with whitespace collapsed and accents composed (NFC); macOS stores them decomposed."""
    return " ".join(normalize("NFC", name).rstrip("\0").split())


def normalize_class_name(name: str) -> str:
    """Return the key by which classes are compared: `Benign` equals `BENIGN ` and `benign.`; `0` equals `0x00`."""
    key = _clean_name(normalize("NFKC", name).casefold())
    try:
        return str(int(key, 16) if key.startswith("0x") else float(key) + 0.0).removesuffix(".0")
    except ValueError:
        return key.rstrip(". ") or key


def is_benign(name: str, benign: Iterable[str] = ()) -> bool:
    """Return whether class `name` is in `benign` or, if that is empty, is a spelling of `normal`, `benign` or `0`."""
    if keys := {normalize_class_name(benign_name) for benign_name in benign}:
        return normalize_class_name(name) in keys
    return re.sub(r"[\s_]", "", normalize_class_name(name)) in _BENIGN_KEYS


def find_benign_classes(classes: Iterable[str], benign: Sequence[str] = ()) -> tuple[str, ...]:
    return tuple(sorted(name for name in classes if is_benign(name, benign)))


def normalize_labels(column: pl.Series, known_classes: Iterable[str] = ()) -> pl.Series:
    """Return `column` with one spelling per class: the one in `known_classes`, or else the most common.

    Missing labels become null. Raise UserError beyond `MAX_CLASSES` or `MAX_CLASS_NAME_LENGTH`.
    """
    distinct = column.drop_nulls().alias("cell").value_counts().sort("count", "cell", descending=[True, False])["cell"]
    texts = distinct if distinct.dtype == pl.String else normalize_text(distinct)
    spellings = {normalize_class_name(name): name for name in known_classes}
    names: list[str | None] = []
    for cell in texts.fill_null(""):
        key = normalize_class_name(cell)
        is_number = re.fullmatch(r"-?\d+(\.\d+)?", key)
        names.append(
            None if key in _UNLABELLED_KEYS else spellings.setdefault(key, key if is_number else _clean_name(cell))
        )
        if len(spellings) > MAX_CLASSES:
            raise UserError(
                f"The column '{column.name}' holds over {MAX_CLASSES} classes ({format_list(spellings.values(), 4)}), "
                "which is the limit. Give the column that names each row's class with --label."
            )
        if len(key) > MAX_CLASS_NAME_LENGTH:
            raise UserError(
                f"The class '{cell[:40]}...' has a name of over {MAX_CLASS_NAME_LENGTH} characters. Shorten it."
            )
    if column.dtype == pl.String and names == distinct.to_list():
        return column
    if not names:
        return column.cast(pl.String)
    return column.replace_strict(distinct, pl.Series(names, dtype=pl.String), default=None)
