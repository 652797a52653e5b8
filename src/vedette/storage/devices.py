"""The inventory: devices, their conversations, and the names that the operator gave them."""

import ipaddress
import json
import sqlite3
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vedette.storage.database import Database, open_transaction, query_scalar
from vedette.storage.normalization import fold_case, normalize_address, normalize_line, require_address
from vedette.storage.packet_counts import IntervalCount, merge_count
from vedette.support.messages import escape_unprintable

InventoryRow = Mapping[str, Any]

# A name is stored under the MAC address where one is known, so that it follows its device to a new IP address.
_DEVICE_NAME = "coalesce((SELECT name FROM names WHERE device = mac), (SELECT name FROM names WHERE device = address))"
# The column `known` records only whether a row is in the baseline.
_IS_LEARNED_DEVICE = """EXISTS (SELECT 1 FROM allowlist
    WHERE source IN (device_key, mac_key, mac, address) AND target = 0 AND service = 0)"""
_IS_LEARNED_CONVERSATION = """EXISTS (SELECT 1 FROM allowlist
    WHERE source = client_key AND target = server_key AND allowlist.service = service_key)"""
_IS_KNOWN_DEVICE = f"(devices.known OR {_IS_LEARNED_DEVICE})"
_IS_KNOWN_CONVERSATION = f"(conversations.known OR {_IS_LEARNED_CONVERSATION})"
_IN_ADDRESSES = "IN (SELECT value FROM json_each(:addresses))"
_DEVICE_COLUMNS = f"address, mac, {_DEVICE_NAME} AS name, {_IS_KNOWN_DEVICE} AS known, packets, first_seen, last_seen"
_MATCHES_SEARCH = (
    f"instr(address, :search) OR instr(mac, :search) OR {_DEVICE_NAME} IN (SELECT value FROM json_each(:names))"
)

# Rows outside the baseline that neither retraining nor expiry removes: named or learned devices, and their traffic.
IS_RETAINED_DEVICE = f"({_DEVICE_NAME} IS NOT NULL OR {_IS_LEARNED_DEVICE})"
_RETAINED_ADDRESSES = f"(SELECT address FROM devices WHERE known < 1 AND {IS_RETAINED_DEVICE})"
IS_RETAINED_CONVERSATION = (
    f"(client IN {_RETAINED_ADDRESSES} OR server IN {_RETAINED_ADDRESSES} OR {_IS_LEARNED_CONVERSATION})"
)
_COUNT_COLUMNS = "counts, packets, first_seen, last_seen"
_STALE = -1  # The value of `known`, inside `replace_known_inventory`, for a row of the previous baseline.


@dataclass(frozen=True)
class StoredDevice:
    """One address of a device. The field names are keys of the public API's results."""

    address: str
    mac: str | None = None
    name: str | None = None
    known: bool = False  # Whether the baseline holds it, or a learned incident allowlists it.
    packets: int = 0
    first_seen: float | None = None
    last_seen: float | None = None


@dataclass(frozen=True)
class StoredConversation:
    """A client's use of one service of a server. The field names are keys of the public API's results."""

    client: str
    server: str
    service: str
    operations: list[str]
    known: bool
    packets: int
    first_seen: float | None
    last_seen: float | None


def _make_sort_key(address: str) -> bytes:
    """Return a key that sorts addresses numerically: IPv4, then IPv6, then MAC addresses."""
    try:
        packed = ipaddress.ip_address(address).packed
    except ValueError:
        return b"\xff" + address.encode()
    return bytes([len(packed)]) + packed


def _archive_stale_rows(db: Database, table: str, key_columns: str, condition: str) -> None:
    """Delete the stale rows of `table` that meet `condition`, and archive their counts for a rollback."""
    selection = f"FROM {table} WHERE known = {_STALE} AND {condition}"
    archived_columns = f"json_array({key_columns}), {_COUNT_COLUMNS}, ?"
    db.execute(f"INSERT OR REPLACE INTO archived_counts SELECT {archived_columns} {selection}", (time.time(),))
    db.execute(f"DELETE {selection}")


def _pop_archived_counts(db: Database, primary_key: InventoryRow) -> sqlite3.Row | None:
    row_key = f"json_array(:{', :'.join(primary_key)})"
    query = f"DELETE FROM archived_counts WHERE row_key = {row_key} RETURNING {_COUNT_COLUMNS}"
    return next(iter(db.execute(query, primary_key).fetchall()), None)


def _upsert_row(db: Database, table: str, primary_key: InventoryRow, columns: InventoryRow, row: InventoryRow) -> None:
    """Write `columns` to the row of `table` with `primary_key`, and merge the packet counts of `row` into it."""
    where = " AND ".join(f"{name} = :{name}" for name in primary_key)
    existing_row = db.execute(f"SELECT {_COUNT_COLUMNS} FROM {table} WHERE {where}", primary_key).fetchone()
    old_row = dict(existing_row or _pop_archived_counts(db, primary_key) or {})
    counts = [IntervalCount(*count) for count in json.loads(old_row.get("counts") or "[]")]
    for source in (row,) if counts else (old_row, row):  # A row of format 1 has only its total.
        start, end = source.get("interval") or (source.get("first_seen") or 0.0, source.get("last_seen") or 0.0)
        counts = merge_count(counts, IntervalCount(min(start, end), end, source.get("packets", 0)))
    first_times, last_times = (
        [source[name] for source in (old_row, row) if source.get(name) is not None]
        for name in ("first_seen", "last_seen")
    )
    values = {name: value for name, value in columns.items() if value is not None} | {
        "known": row.get("known", True),
        "counts": json.dumps(counts),
        "packets": sum(count.packets for count in counts),
        "first_seen": min(first_times, default=None),
        "last_seen": max(last_times, default=None),
        "touched": time.time(),
        **primary_key,
    }
    if existing_row:
        assignments = ", ".join(f"{name} = :{name}" for name in values if name not in primary_key)
        db.execute(f"UPDATE {table} SET {assignments} WHERE {where}", values)
    else:
        db.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES (:{', :'.join(values)})", values)


def update_inventory(
    db: Database, devices: Iterable[InventoryRow] = (), conversations: Iterable[InventoryRow] = ()
) -> None:
    """Insert or update rows, which have the fields of `StoredDevice` or `StoredConversation`, and optional rule keys.

    `packets` is the count in a row's `interval`, by default from `first_seen` to `last_seen`.
    """
    with open_transaction(db):
        for row in devices:
            columns = {name: row.get(name) for name in ("mac", "device_key", "mac_key")}
            columns["position"] = _make_sort_key(row["address"])
            _upsert_row(db, "devices", {"address": row["address"]}, columns, row)
        for row in conversations:
            columns = {name: row.get(name) for name in ("client_key", "server_key", "service_key")}
            columns["operations"] = json.dumps(list(row.get("operations", ())))
            primary_key = {name: row[name] for name in ("client", "server", "service")}
            _upsert_row(db, "conversations", primary_key, columns, row)


def replace_known_inventory(
    db: Database, devices: Iterable[InventoryRow], conversations: Iterable[InventoryRow]
) -> None:
    """Replace the previous baseline's rows with `devices` and `conversations`. Other rows and retained rows stay."""
    # A device has left an address if its new one appeared later. Addresses that are in use together all stay.
    has_new_address = """EXISTS (SELECT 1 FROM devices AS successor WHERE successor.mac = devices.mac
        AND successor.known = 1 AND coalesce(successor.first_seen >= devices.last_seen, TRUE))"""
    with open_transaction(db):
        for table in ("devices", "conversations"):
            db.execute(f"UPDATE {table} SET known = {_STALE} WHERE known")
        update_inventory(db, devices, conversations)
        _archive_stale_rows(db, "devices", "address", f"({has_new_address} OR NOT {IS_RETAINED_DEVICE})")
        _archive_stale_rows(db, "conversations", "client, server, service", f"NOT {IS_RETAINED_CONVERSATION}")
        for table in ("devices", "conversations"):
            db.execute(f"UPDATE {table} SET known = 0 WHERE known = {_STALE}")


def _parse_device_row(row: sqlite3.Row) -> StoredDevice:
    return StoredDevice(**{**row, "known": bool(row["known"])})


def _search_names(db: Database, search: str) -> list[sqlite3.Row]:
    """Return the rows of `names` whose name contains `search`, in any case."""
    folded = fold_case(escape_unprintable(search.strip()))
    return [row for row in db.execute("SELECT device, name FROM names") if folded in fold_case(row["name"])]


def _build_search_values(db: Database, search: str) -> dict[str, str]:
    names = [row["name"] for row in _search_names(db, search)]
    return {"search": fold_case(escape_unprintable(search.strip())), "names": json.dumps(names)}


def list_devices(db: Database, search: str = "", limit: int = -1, offset: int = 0) -> list[StoredDevice]:
    """Return the devices whose address, MAC address or name contains `search`: unknown ones first, then by address."""
    query = f"""SELECT {_DEVICE_COLUMNS} FROM devices WHERE {_MATCHES_SEARCH}
        ORDER BY known, position LIMIT :limit OFFSET :offset"""
    values = {**_build_search_values(db, search), "limit": limit, "offset": offset}
    return [_parse_device_row(row) for row in db.execute(query, values)]


def count_devices(db: Database, search: str = "") -> int:
    query = f"SELECT count(*) FROM devices WHERE {_MATCHES_SEARCH}"
    return db.execute(query, _build_search_values(db, search)).fetchone()[0]


def find_device(db: Database, address: str) -> StoredDevice:
    """Return the device with this IP or MAC `address`. One that is not in the inventory has no counts or times."""
    query = f"""SELECT {_DEVICE_COLUMNS} FROM devices WHERE address = :address OR mac = :address
        ORDER BY address != :address, last_seen DESC"""
    if row := db.execute(query, {"address": address}).fetchone():
        return _parse_device_row(row)
    return StoredDevice(address, name=query_scalar(db, "SELECT name FROM names WHERE device = ?", address))


def find_device_name(db: Database, address: str | None, mac: str | None = None) -> str | None:
    """Return the operator's name for the endpoint with `address` and `mac`, or None."""
    if mac is None:
        return find_device(db, address).name if address else None
    return query_scalar(db, f"SELECT {_DEVICE_NAME} FROM (SELECT ? AS address, ? AS mac)", address, mac)


def find_addresses(db: Database, device: str) -> list[str]:
    """Return all IP and MAC addresses of the devices that match `device`: an address, or part of a name."""
    if address := normalize_address(device):
        matched_addresses = [address]
    else:
        matched_addresses = [row["device"] for row in _search_names(db, device)]
    query = f"""SELECT address, mac FROM devices
        WHERE address {_IN_ADDRESSES} OR mac {_IN_ADDRESSES}
        OR mac IN (SELECT mac FROM devices WHERE address {_IN_ADDRESSES})"""
    rows = db.execute(query, {"addresses": json.dumps(matched_addresses)})
    return list(dict.fromkeys([*matched_addresses, *(value for row in rows for value in row if value)]))


def set_device_name(db: Database, address: str, name: str) -> StoredDevice:
    """Set the `name` of the device with this IP or MAC `address`, and return it. An empty `name` deletes the name."""
    normalized, name = require_address(address), normalize_line(name, "name")
    with open_transaction(db):
        device = find_device(db, normalized)
        db.execute("DELETE FROM names WHERE device IN (?, ?)", (device.address, device.mac))
        if name:
            db.execute("INSERT INTO names VALUES (?, ?)", (device.mac or device.address, name))
        return find_device(db, normalized)


def _build_conversation_source(db: Database, address: str | None) -> tuple[str, dict[str, str]]:
    """Return the FROM clause, and its parameters, for the conversations of any address of the device at `address`."""
    if not address:
        return "conversations", {}
    values = {"addresses": json.dumps(find_addresses(db, address))}
    return f"conversations WHERE client {_IN_ADDRESSES} OR server {_IN_ADDRESSES}", values


def list_conversations(
    db: Database, address: str | None = None, limit: int = -1, offset: int = 0
) -> list[StoredConversation]:
    """Return the conversations of the site or of the device at `address`: unknown ones first, then by packets."""
    source, values = _build_conversation_source(db, address)
    order = f"ORDER BY {_IS_KNOWN_CONVERSATION}, packets DESC, rowid"
    rows = db.execute(
        f"SELECT client, server, service, operations, {_IS_KNOWN_CONVERSATION} AS known, packets, first_seen, last_seen"
        f" FROM conversations WHERE rowid IN (SELECT rowid FROM {source} {order} LIMIT :limit OFFSET :offset) {order}",
        {**values, "limit": limit, "offset": offset},
    )
    return [
        StoredConversation(**{**row, "operations": json.loads(row["operations"]), "known": bool(row["known"])})
        for row in rows
    ]


def count_conversations(db: Database, address: str | None = None) -> int:
    source, values = _build_conversation_source(db, address)
    return db.execute(f"SELECT count(*) FROM {source}", values).fetchone()[0]
