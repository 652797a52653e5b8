"""Administration of a hub directory: creating it, and inviting and revoking sites. The hub need not be running."""

import secrets
from contextlib import suppress
from pathlib import Path

from vedette.fleet.hub import hub_database
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.invite import Invite, validate_address, validate_site_name
from vedette.fleet.keys import generate_key, get_expiry, serialize_private_key, serialize_public_key
from vedette.storage.database import open_transaction
from vedette.support.errors import UserError
from vedette.support.files import lock_directory
from vedette.support.messages import format_list, log

_IGNORED_ENTRY_PREFIXES = (".", "keys", "lost+found")
"""Entries that an otherwise empty directory may have. An interrupted `create_hub` leaves `keys` behind."""


def create_hub(directory: Path, host: str, port: int) -> None:
    """Create the keys and the database in an empty `directory`, for a hub that sites reach at `host`:`port`."""
    validate_address(host, port)
    if hub_database.is_hub_directory(directory):
        raise UserError(
            f"{directory} already holds a hub, whose sites could no longer connect. Give a new or empty directory."
        )
    if directory.is_dir() and any(not path.name.startswith(_IGNORED_ENTRY_PREFIXES) for path in directory.iterdir()):
        raise UserError(f"{directory} is not empty. Give a new or empty directory.")
    with lock_directory(directory, "init"):
        HubKeys(directory).create_files()
        # The database marks a hub directory, so it is created last.
        hub_database.create_database(directory, host, port)


def invite_site(directory: Path, site_name: str, output_path: Path) -> Invite:
    """Register `site_name`, write its invite to `output_path`, and return the invite.

    Each invite has a new key. An existing site keeps its identity, unless it was revoked.
    """
    validate_site_name(site_name)
    if output_path.is_dir() or (output_path.is_file() and not _is_empty_or_invite(output_path)):
        raise UserError(
            f"{output_path} exists, and is not an invite. Give --out a new file, such as {site_name}.invite."
        )
    hub_keys, site_key = HubKeys(directory), generate_key()
    with hub_database.open_database(directory) as db, open_transaction(db):
        row = db.execute("SELECT name, identity FROM sites WHERE name = ?", (site_name,)).fetchone()
        site_name, existing_identity = row or (site_name, None)  # Names ignore case; the first spelling is kept.
        identity = existing_identity or f"site-{secrets.token_hex(8)}"
        host, port = hub_database.get_address(db)
        invite = Invite(
            site=site_name,
            identity=identity,
            host=host,
            port=port,
            authority=hub_keys.ca_cert_path.read_text(),
            signer=hub_keys.get_verification_key(),
            certificate=hub_keys.issue_certificate(identity, serialize_public_key(site_key)),
            key=serialize_private_key(site_key),
        )
        db.execute(
            "INSERT INTO sites (name, identity, expires) VALUES (?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET identity = excluded.identity, expires = excluded.expires",
            (site_name, identity, get_expiry(invite.certificate).timestamp()),
        )
        invite.write(output_path)
    if existing_identity:
        log.info("%s was invited before, and its old key still works. If that key was lost, revoke first.", site_name)
    return invite


def _is_empty_or_invite(path: Path) -> bool:
    with suppress(UserError):
        return not path.stat().st_size or bool(Invite.read(path))
    return False


def revoke_site(directory: Path, site_name: str) -> None:
    """Delete the identity of `site_name`, so that the hub rejects every certificate that was issued for it."""
    with hub_database.open_database(directory) as db:
        cursor = db.execute("UPDATE sites SET identity = NULL, online = 0, report = NULL WHERE name = ?", (site_name,))
        if not cursor.rowcount:
            site_names = format_list([name for (name,) in db.execute("SELECT name FROM sites ORDER BY name")], 20)
            raise UserError(f"The hub has no site {site_name!r}. Its sites are: {site_names or 'none yet'}.")
