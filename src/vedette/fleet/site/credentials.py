"""A site's key and certificate: the PEM files that FLARE reads, and certificate renewal."""

from datetime import UTC, datetime
from pathlib import Path

from vedette.fleet.invite import Invite, get_membership_path, load_membership
from vedette.fleet.keys import RENEWAL_WINDOW, generate_key, get_expiry, serialize_private_key, serialize_public_key
from vedette.support.files import write_atomically
from vedette.support.messages import log


class SiteCredentials:
    """Keeps `ca_cert_path` and `key_pair_path` consistent with the invite that is stored in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._membership_path = directory, get_membership_path(directory)
        self.ca_cert_path, self.key_pair_path = (
            self._membership_path.with_name("authority.crt"),
            self._membership_path.with_name("site.pem"),
        )
        self._pending_key: str | None = None
        self._load_invite()

    def _load_invite(self) -> None:
        self._mtime_ns = self._membership_path.stat().st_mtime_ns
        self.invite = load_membership(self._directory)
        self.expires_at = get_expiry(self.invite.certificate)
        for path, content in (
            (self.ca_cert_path, self.invite.authority),
            (self.key_pair_path, self.invite.key + self.invite.certificate),
        ):
            # Unchanged files are not rewritten, so that a site with a full disk can still connect.
            if not path.is_file() or path.read_text() != content:
                write_atomically(path, content.encode(), private=True)

    def reload_if_changed(self) -> None:
        """Reload the invite if `site join` has replaced it."""
        if self._membership_path.stat().st_mtime_ns != self._mtime_ns:
            self._load_invite()

    def create_renewal_request(self) -> bytes | None:
        """Return a new PEM public key to certify, or None if renewal is not due. The private key stays local."""
        if self.expires_at - datetime.now(UTC) > RENEWAL_WINDOW or self.expires_at >= get_expiry(self.invite.authority):
            return None
        key = generate_key()
        self._pending_key = serialize_private_key(key)
        return serialize_public_key(key)

    def install_certificate(self, certificate: bytes) -> None:
        """Store the PEM `certificate` if it matches the pending renewal request, and otherwise log a warning."""
        try:
            renewed = Invite.model_validate(
                self.invite.model_dump() | {"certificate": certificate, "key": self._pending_key}
            )
        except ValueError:
            log.warning("Ignored a certificate from the hub that does not match this site's request.")
            return
        renewed.write(self._membership_path)
        self._load_invite()
        log.info("This site's certificate is renewed until %s.", self.expires_at.date())
