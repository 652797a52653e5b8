"""The active baseline in `site.db`, as the opaque bytes that `Baseline.to_bytes` returns."""

from collections.abc import Iterable
from pathlib import Path

from vedette.storage import state
from vedette.storage.database import has_site_database, open_site_database, open_transaction
from vedette.storage.devices import InventoryRow, replace_known_inventory


def load_baseline(directory: str | Path) -> bytes | None:
    """Return the active baseline of `directory`, or None if it has none."""
    if not has_site_database(directory):
        return None
    with open_site_database(directory) as db:
        return state.get_value(db, "baseline")


def save_baseline(
    directory: str | Path, blob: bytes, devices: Iterable[InventoryRow] = (), conversations: Iterable[InventoryRow] = ()
) -> None:
    """Replace the baseline with `blob`, and its inventory with `devices` and `conversations`, in one transaction.

    Incidents, labels, mutes and names are unchanged.
    """
    with open_site_database(directory, create=True) as db, open_transaction(db):
        state.set_value(db, "baseline", blob)
        replace_known_inventory(db, devices, conversations)
        state.increment_revision(db)
