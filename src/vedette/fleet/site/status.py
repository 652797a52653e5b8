"""A site's local state: its availability for training, its model numbers, and the cause of a connection failure."""

import json
import os
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from vedette.fleet.invite import Invite, get_membership_path
from vedette.fleet.keys import get_expiry
from vedette.settings import Settings, load_settings
from vedette.support.bundle import read_bundle_header
from vedette.support.errors import UserError
from vedette.support.files import write_atomically

MIN_FREE_MEMORY_MB = 300
_PROBE_TIMEOUT_S = 5.0


def get_spare_cores(settings: Settings) -> float:
    """Return the number of cores for training: `site.spare_cores`, or by default all but one."""
    return max(1, (os.process_cpu_count() or 1) - 1) if settings.site.spare_cores is None else settings.site.spare_cores


def get_availability(directory: Path, *, is_training: bool) -> tuple[float, str | None]:
    """Return the site's spare cores, and the reason why it cannot train or None.

    Free memory is not checked if `is_training`, because the run itself uses it.
    """
    try:
        spare_cores = get_spare_cores(load_settings(directory))
    except UserError, OSError:
        return 0, "its vedette.toml is invalid"
    if not spare_cores:
        return 0, "its owner has set spare_cores to 0"
    if not is_training and psutil.virtual_memory().available < MIN_FREE_MEMORY_MB * 1e6:
        return spare_cores, f"it has under {MIN_FREE_MEMORY_MB} MB of memory free"
    return spare_cores, None


def get_active_model_number(directory: Path) -> int | None:
    """Return the fleet's number of the model in `directory`, or None if it has no model from a hub."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(read_bundle_header(directory / "model.safetensors")["training"]["fleet_model"])
    return None


def _get_last_evaluated_path(directory: Path) -> Path:
    return get_membership_path(directory).with_name("judged.json")


def load_last_evaluated_model(directory: Path, verification_key: str) -> int:
    """Return the number of the latest adopted or declined model of the hub with `verification_key`, or 0.

    Models up to that number are not fetched again, so a rollback persists.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        fields = json.loads(_get_last_evaluated_path(directory).read_bytes())
        return int(fields["model"]) if fields["signer"] == verification_key else 0
    return 0


def save_last_evaluated_model(directory: Path, verification_key: str, model_number: int) -> None:
    write_atomically(
        _get_last_evaluated_path(directory),
        json.dumps({"format": 1, "signer": verification_key, "model": model_number}).encode(),
    )


def diagnose_connection(invite: Invite, key_pair_path: Path) -> str:
    """Attempt one TLS handshake with the hub, and return the reason for its failure. FLARE retries silently."""
    if get_expiry(invite.certificate) < datetime.now(UTC):
        return "this site's certificate has expired. Ask for a new invite, and run: vedette site join"
    context = ssl.create_default_context(cadata=invite.authority)
    context.check_hostname = False  # The hub's certificate names its FLARE identity, not its host.
    context.load_cert_chain(key_pair_path)
    try:
        with (
            socket.create_connection((invite.host, invite.port), _PROBE_TIMEOUT_S) as tcp_socket,
            context.wrap_socket(tcp_socket),
        ):
            return "it responds, but has not accepted this site yet. If this persists, check both clocks"
    except socket.gaierror:
        return "its host name does not resolve"
    except ConnectionRefusedError:
        return "nothing is listening there. Is 'vedette hub serve' running?"
    except ssl.SSLCertVerificationError:
        return "the server at that address is not the hub that invited this site, or this machine's clock is wrong"
    except TimeoutError:
        return "the connection timed out. A firewall may be blocking it"
    except OSError as error:
        return str(error.strerror or error)
