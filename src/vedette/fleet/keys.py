"""Key generation and serialization, certificate expiry, and the verification of model signatures."""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

RENEWAL_WINDOW = timedelta(days=120)
"""A connected site requests a new certificate once its remaining validity is less than this."""
EXPIRY_WARNING_WINDOW = timedelta(days=30)

_SIGNATURE_BYTES = 64


def generate_key() -> rsa.RSAPrivateKey:
    """Return a new TLS key. FLARE supports only RSA."""
    return rsa.generate_private_key(65537, 2048)


def serialize_private_key(key: rsa.RSAPrivateKey | Ed25519PrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def serialize_public_key(key: rsa.RSAPrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def get_expiry(certificate: str) -> datetime:
    """Return the end of the validity period of the PEM `certificate`."""
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def build_signed_payload(model_number: int, model: bytes) -> bytes:
    """Return the bytes to sign. They include `model_number`, so an old model cannot be replayed as a new one."""
    return b"vedette model %d\n" % model_number + model


def verify_model(verification_key: str, model_number: int, signed_model: bytes) -> bytes | None:
    """Return the model in `signed_model`, a signature followed by the model, or None if the signature is invalid."""
    signature, model = signed_model[:_SIGNATURE_BYTES], signed_model[_SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(verification_key)).verify(
            signature, build_signed_payload(model_number, model)
        )
    except InvalidSignature:
        return None
    return model
