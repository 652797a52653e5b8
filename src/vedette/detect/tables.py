"""The rule engine's tables: the shared columns plus those that the rules declare, with fixed capacities."""

from collections.abc import Iterable

import numpy as np

from vedette.detect.core.hits import HIT
from vedette.detect.core.state import (
    ALLOWLIST_ROW,
    CONVERSATION_COLUMNS,
    COUNTER_ROW,
    FINDING_ROW,
    HOST_COLUMNS,
    MAX_KIND_NUMBER,
    RUN_MEMBER,
    SITE_STATE,
    Column,
)
from vedette.detect.rules.registry import RULES
from vedette.kernels.hash_table import FIRST_ENTRY, create_entry_dtype
from vedette.protocols.domains import PARENT_TABLE_SIZE
from vedette.support.stored_format import ColumnSchema

MAX_HOST_ROWS = MAX_CONVERSATIONS = 1 << 19
"""The capacity of a baseline. A device takes about four host rows: IP address, MAC address, network and a service."""
SPARE_HOST_ROWS, SPARE_CONVERSATIONS = 1 << 16, 1 << 15
"""The capacity, beside the baseline, for what a watch sees. When it is full, rows not used recently are evicted."""
MAX_COUNTER_ROWS, MAX_FINDING_ROWS, MAX_ALLOWLIST_ROWS = 1 << 17, 1 << 16, 1 << 19


def build_table_schema(name: str, columns: Iterable[Column]) -> ColumnSchema:
    """Return the row dtype and the stored form of a hash table with `columns`. Names must be unique."""
    ordered = sorted(columns, key=lambda column: -np.dtype(column.dtype).itemsize)  # This avoids padding.
    identifiers = {"key": "key"}
    for column in ordered:
        if column.stored_name and identifiers.setdefault(column.stored_name, column.name) != column.name:
            raise ValueError(
                f"Column {column.name!r} of {name} needs an unused stored name, not {column.stored_name!r}."
            )
    dtype = create_entry_dtype(*((column.name, column.dtype, column.shape) for column in ordered))
    return ColumnSchema(name, dtype, identifiers, is_complete=False)


HOST_SCHEMA = build_table_schema("hosts", sum((rule.host_columns for rule in RULES), HOST_COLUMNS))
CONVERSATION_SCHEMA = build_table_schema(
    "conversations", sum((rule.conversation_columns for rule in RULES), CONVERSATION_COLUMNS)
)

ENGINE_STATE = np.dtype(
    [
        ("site", SITE_STATE),
        ("hosts", HOST_SCHEMA.dtype, FIRST_ENTRY + MAX_HOST_ROWS + SPARE_HOST_ROWS),
        ("conversations", CONVERSATION_SCHEMA.dtype, FIRST_ENTRY + MAX_CONVERSATIONS + SPARE_CONVERSATIONS),
        ("counters", COUNTER_ROW, FIRST_ENTRY + MAX_COUNTER_ROWS),
        ("findings", FINDING_ROW, FIRST_ENTRY + MAX_FINDING_ROWS),
        ("allowlist", ALLOWLIST_ROW, FIRST_ENTRY + MAX_ALLOWLIST_ROWS + 1),
        ("is_disruptive", "u1", MAX_KIND_NUMBER + 1),  # By kind number.
        ("suffix_parents", "u4", PARENT_TABLE_SIZE),  # See `protocols.domains.SuffixTables.parents`.
        ("runs", HIT, 1 << 12),  # The output. `create_hit` uses its first free row.
        ("members", RUN_MEMBER, 1 << 17),
    ],
    align=True,
)
"""All state in one record, which kernels pass as a single pointer. Rows that are never used take no memory."""


def finalize_tables(hosts: np.ndarray, conversations: np.ndarray, learned_s: float) -> None:
    """Derive, in place, the unstored columns of a baseline that was learned from `learned_s` seconds of traffic."""
    hosts["is_known"] = True
    conversations["is_known"] = conversations["record_count"] > 0
    for rule in RULES:
        if rule.finalize:
            rule.finalize(hosts, conversations, learned_s)
