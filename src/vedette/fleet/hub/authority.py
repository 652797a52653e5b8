"""The hub's private keys: its certificate authority (CA), its TLS key, and the Ed25519 key that signs models."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from vedette.fleet.keys import build_signed_payload, generate_key, get_expiry, serialize_private_key
from vedette.fleet.protocol import HUB_IDENTITY
from vedette.support.errors import UserError
from vedette.support.files import write_atomically

CA_LIFETIME = timedelta(days=3653)
SITE_CERTIFICATE_LIFETIME = timedelta(days=365)

_CA_NAME = "Vedette hub"
_CA_KEY_USAGE = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_MAX_CLOCK_SKEW = timedelta(days=1)
"""Certificates are backdated by this much, for gateways whose clocks are behind."""


def _build_certificate(
    common_name: str, public_key: rsa.RSAPublicKey, ca_key: rsa.RSAPrivateKey, expires_at: datetime
) -> str:
    """Return a PEM certificate for `public_key`, signed with `ca_key`. It is a CA certificate for `_CA_NAME` only."""
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)]))
        .issuer_name(x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _CA_NAME)]))
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(datetime.now(UTC), expires_at) - _MAX_CLOCK_SKEW)
        .not_valid_after(expires_at)
        # The `ssl` module's strict verification requires both key identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(common_name)]), critical=False)
    )
    if common_name == _CA_NAME:
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        builder = builder.add_extension(_CA_KEY_USAGE, critical=True)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


class HubKeys:
    """The files in a hub's `keys` directory, which only its owner can read."""

    def __init__(self, hub_directory: Path) -> None:
        self.directory = hub_directory / "keys"
        self.ca_cert_path = self.directory / "authority.crt"
        self.key_pair_path = self.directory / "hub.pem"

    def create_files(self) -> None:
        """Generate the CA, the hub's TLS key and certificate, and the model signing key."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        ca_key, hub_key, expires_at = generate_key(), generate_key(), datetime.now(UTC) + CA_LIFETIME
        # The hub's key is stored beside the CA's, so a shorter lifetime would protect nothing.
        hub_certificate = _build_certificate(HUB_IDENTITY, hub_key.public_key(), ca_key, expires_at)
        contents = {
            "authority.key": serialize_private_key(ca_key),
            "signing.key": serialize_private_key(Ed25519PrivateKey.generate()),
            self.ca_cert_path.name: _build_certificate(_CA_NAME, ca_key.public_key(), ca_key, expires_at),
            self.key_pair_path.name: serialize_private_key(hub_key) + hub_certificate,
        }
        for file_name, content in contents.items():
            write_atomically(self.directory / file_name, content.encode(), private=True)

    def _load_key(self, file_name: str) -> PrivateKeyTypes:
        path = self.directory / file_name
        try:
            return serialization.load_pem_private_key(path.read_bytes(), None)
        except ValueError:
            raise UserError(f"{path} is corrupt. Restore the hub directory from a backup.") from None

    def _load_signing_key(self) -> Ed25519PrivateKey:
        signing_key = self._load_key("signing.key")
        assert isinstance(signing_key, Ed25519PrivateKey)
        return signing_key

    def issue_certificate(
        self, identity: str, public_key_pem: bytes, lifetime: timedelta = SITE_CERTIFICATE_LIFETIME
    ) -> str:
        """Return a PEM certificate for `identity` that is valid for `lifetime`, or until the CA expires.

        Raise ValueError unless `public_key_pem` is an RSA public key.
        """
        if not isinstance(public_key := serialization.load_pem_public_key(public_key_pem), rsa.RSAPublicKey):
            raise ValueError("public_key_pem is not an RSA key")
        expires_at = min(datetime.now(UTC) + lifetime, get_expiry(self.ca_cert_path.read_text()))
        ca_key = self._load_key("authority.key")
        assert isinstance(ca_key, rsa.RSAPrivateKey)
        return _build_certificate(identity, public_key, ca_key, expires_at)

    def get_verification_key(self) -> str:
        """Return the public key with which sites verify models, in hexadecimal."""
        return self._load_signing_key().public_key().public_bytes_raw().hex()

    def sign_model(self, model_number: int, model: bytes) -> bytes:
        """Return the signature of `model_number` and the serialized `model`."""
        return self._load_signing_key().sign(build_signed_payload(model_number, model))
