import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.keys import generate_key, serialize_public_key, verify_model


@pytest.fixture(scope="module")
def keys(make_fleet):
    return HubKeys(make_fleet().hub_directory)


def test_a_signature_is_valid_only_for_its_model_and_number(keys):
    signature = keys.sign_model(3, b"model")
    assert verify_model(keys.get_verification_key(), 3, signature + b"model") == b"model"
    assert verify_model(keys.get_verification_key(), 4, signature + b"model") is None
    assert verify_model(keys.get_verification_key(), 3, signature + b"mode") is None
    assert verify_model(keys.get_verification_key(), 3, b"") is None


def test_only_an_rsa_public_key_is_certified(keys):
    with pytest.raises(ValueError, match="PEM"):
        keys.issue_certificate("site-0123456789abcdef", b"not a key")
    with pytest.raises(ValueError, match="not an RSA key"):
        keys.issue_certificate("site-0123456789abcdef", serialize_public_key(Ed25519PrivateKey.generate()))


def test_a_site_certificate_is_issued_by_the_ca_and_is_not_a_ca_certificate(keys):
    ca_certificate = x509.load_pem_x509_certificate(keys.ca_cert_path.read_bytes())
    pem = keys.issue_certificate("site-0123456789abcdef", serialize_public_key(generate_key()))
    certificate = x509.load_pem_x509_certificate(pem.encode())
    certificate.verify_directly_issued_by(ca_certificate)
    assert certificate.subject.rfc4514_string() == "CN=site-0123456789abcdef"
    assert ca_certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    with pytest.raises(x509.ExtensionNotFound):
        certificate.extensions.get_extension_for_class(x509.BasicConstraints)
