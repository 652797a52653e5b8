"""The invite: one JSON file with everything that a site needs to join. It contains no paths and is not unpacked."""

import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import BaseModel, Field, model_validator

from vedette.support.errors import UserError
from vedette.support.files import write_atomically
from vedette.support.stored_format import DocumentMigration, FormatVersions, RecordSchema, migrate_document

INVITE_VERSIONS: FormatVersions[DocumentMigration] = FormatVersions(remedy="Run the same version here and at the hub.")
MAX_INVITE_BYTES = 2**16
MAX_NAME_LENGTH = 63

_NAME_PATTERN = rf"\w[\w.-]{{0,{MAX_NAME_LENGTH - 1}}}"
_HOST_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"


def validate_site_name(site_name: str) -> None:
    if not re.fullmatch(_NAME_PATTERN, site_name):
        raise UserError(
            f"{site_name!r} is not a valid site name. "
            f"Use up to {MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores, such as plant-north."
        )


def validate_address(host: str, port: int) -> None:
    """Raise UserError unless `host` is a DNS name or a specific IPv4 address, and `port` is a TCP port."""
    try:
        is_valid = ipaddress.ip_address(host).version == 4 and not ipaddress.ip_address(host).is_unspecified
    except ValueError:
        is_valid = bool(re.fullmatch(_HOST_PATTERN, host))
    if not is_valid:
        raise UserError(
            f"--host is {host!r}. Give the DNS name or IPv4 address by which the gateways reach this machine, "
            "such as hub.example.org. The port goes in --port."
        )
    if not 0 < port < 2**16:
        raise UserError(f"--port is {port}. Give a number from 1 to 65535.")


class Invite(BaseModel, frozen=True):
    """A site's credentials and its hub's address. `INVITE_SCHEMA` gives the keys of its JSON file."""

    format: int = INVITE_VERSIONS.current
    site: Annotated[str, Field(pattern=f"^{_NAME_PATTERN}$")]
    identity: Annotated[str, Field(pattern="^site-[0-9a-f]{16}$")]
    """The certificate's common name. A revoked site is invited with a new one, so its old certificates stay invalid."""
    host: Annotated[str, Field(pattern=f"^{_HOST_PATTERN}$")]
    port: Annotated[int, Field(gt=0, lt=2**16)]
    authority: str
    """The CA certificate, as PEM."""
    signer: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """The Ed25519 public key that verifies models, in hexadecimal."""
    certificate: str
    """The site's certificate, as PEM."""
    key: Annotated[str, Field(repr=False)]
    """The site's private key, as PEM."""

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate.encode())
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(self.authority.encode()))
            key = load_pem_private_key(self.key.encode(), None)
        except (InvalidSignature, UnsupportedAlgorithm, TypeError, x509.InvalidVersion) as error:
            raise ValueError("certificate, authority or key is invalid") from error
        if (
            key.public_key() != certificate.public_key()
            or certificate.subject.rfc4514_string() != f"CN={self.identity}"
        ):
            raise ValueError("certificate does not match key and identity")
        return self

    def write(self, path: Path) -> None:
        write_atomically(
            path, f"{json.dumps(INVITE_SCHEMA.encode(self), indent=2, ensure_ascii=False)}\n".encode(), private=True
        )

    @classmethod
    def read(cls, path: Path) -> Invite:
        """Return the invite in the file `path`. Raise UserError if it is invalid or has a later format version."""
        with path.open("rb") as file:
            content = file.read(MAX_INVITE_BYTES)
        try:
            fields = json.loads(content)
            migrate_document(INVITE_VERSIONS, path, fields)
            return INVITE_SCHEMA.decode(fields)
        except ValueError, KeyError, TypeError, RecursionError:
            # The original exception is suppressed, because its message could contain the private key.
            raise UserError(
                f"{path} is not an invite, or is corrupt. At the hub, run: vedette hub invite DIR SITE --out FILE"
            ) from None


INVITE_SCHEMA = RecordSchema(
    Invite,
    {
        "format": "format",
        "site": "site",
        "identity": "identity",
        "host": "host",
        "port": "port",
        "authority": "authority",
        "signer": "signer",
        "certificate": "certificate",
        "key": "key",
    },
)


def get_membership_path(site_directory: Path) -> Path:
    """Return the path of the site's copy of its invite, which certificate renewals update."""
    return site_directory / "fleet" / "membership.json"


def load_membership(site_directory: Path) -> Invite:
    """Return the current invite of the site in `site_directory`. Raise UserError if it has not joined."""
    if not get_membership_path(site_directory).is_file():
        raise UserError(
            f"{site_directory} has not joined a fleet. First run: vedette site join INVITE {site_directory}"
        )
    return Invite.read(get_membership_path(site_directory))
