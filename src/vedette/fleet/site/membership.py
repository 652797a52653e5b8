"""Joining a fleet: validating an invite and storing it in the site directory."""

import stat
import time
from contextlib import suppress
from pathlib import Path

from vedette.fleet.hub.hub_database import is_hub_directory
from vedette.fleet.invite import Invite, get_membership_path, load_membership
from vedette.fleet.keys import get_expiry
from vedette.sensor.own_traffic import save_hub_endpoint
from vedette.support.errors import UserError
from vedette.support.messages import log


def join_fleet(invite_path: Path, directory: Path) -> Invite:
    """Store the invite at `invite_path` in `directory`, and return it.

    It replaces an earlier invite of the same site and hub, or a corrupt one. Any other membership is a UserError.
    """
    if invite_path.is_dir():
        raise UserError(f"{invite_path} is a directory. Give the invite first: vedette site join FILE DIR")
    invite = Invite.read(invite_path)
    if is_hub_directory(directory):
        raise UserError(f"{directory} is a hub directory. Give the site a directory of its own.")
    if (expires_at := get_expiry(invite.certificate)).timestamp() < time.time():
        raise UserError(f"{invite_path} expired on {expires_at.date()}. Create a new invite at the hub.")
    membership_path, previous = get_membership_path(directory), None
    with suppress(UserError):
        previous = load_membership(directory)
    if previous and (previous.signer, previous.site) != (invite.signer, invite.site):
        hub_description = "this hub" if previous.signer == invite.signer else "another hub"
        raise UserError(
            f"{directory} is already the site {previous.site} of {hub_description}. "
            f"Give another directory or, to move this site, stop it and delete {membership_path.parent}."
        )
    membership_path.parent.mkdir(0o700, parents=True, exist_ok=True)
    save_hub_endpoint(directory, invite.host, invite.port)
    invite.write(membership_path)
    if invite_path.is_file() and invite_path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        log.warning("%s holds this site's key, and other users can read it. Delete it now.", invite_path)
    return invite
