"""The hub's connected sites, and the messages that it handles outside runs: reports, models and certificates."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from vedette import __version__
from vedette.fleet.hub import hub_database, publishing
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.protocol import (
    HUB_IDENTITY,
    OFFLINE_TIMEOUT_S,
    REPORT_INTERVAL_S,
    Envelope,
    HubStatus,
    SiteReport,
    Topic,
    get_training_blocker,
    is_compatible_version,
)
from vedette.fleet.transport.channel import Channel
from vedette.storage.database import Database, open_transaction
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log

SYNC_INTERVAL_S = 0.25


class ReceivedReport(NamedTuple):
    report: SiteReport
    received_at: float
    """Seconds on the monotonic clock."""


class SiteRegistry:
    """Tracks the sites that connect to `address`. Callers use site names; only the channel uses identities."""

    def __init__(self, directory: Path, address: tuple[str, int]) -> None:
        self.on_reply: Callable[[str, Envelope], None] = lambda site_name, envelope: None
        """Receives a site's name and its reply. The transport of the current run sets it."""
        self._directory, self._keys = directory, HubKeys(directory)
        self._identities: dict[str, str] = {}
        self._names: dict[str, str] = {}
        # Keyed by identity, so that a site that is invited again does not inherit the report of the revoked one.
        self._reports: dict[str, ReceivedReport] = {}
        self._latest_model = 0
        self._rejected_peers: set[str] = set()
        self._saved_reports: dict[str, SiteReport] = {}
        self._saved_at = 0.0
        self._channel = Channel(
            HUB_IDENTITY, address, self._keys.ca_cert_path, self._keys.key_pair_path, self._handle_message
        )

    @property
    def site_names(self) -> list[str]:
        """The invited sites that are not revoked, sorted."""
        return sorted(self._identities)

    def get_report(self, site_name: str) -> SiteReport | None:
        """Return the latest report of `site_name`, however old, or None if the site is not connected."""
        received = self._reports.get(self._identities.get(site_name, ""))
        return received.report if received else None

    def get_offline_reason(self, site_name: str, *, ignore_timeout: bool = False) -> str | None:
        """Return why `site_name` is offline, or None. With `ignore_timeout`, an open connection is sufficient."""
        if (identity := self._identities.get(site_name)) is None:
            return "it was revoked"
        if (received := self._reports.get(identity)) is None:
            return "it is offline"
        has_timed_out = time.monotonic() - received.received_at > OFFLINE_TIMEOUT_S
        return f"it has been silent for {OFFLINE_TIMEOUT_S:g} s" if has_timed_out and not ignore_timeout else None

    def get_unavailable_reason(self, site_name: str) -> str | None:
        """Return why `site_name` cannot train now, or None if it can."""
        report = self.get_report(site_name)
        return self.get_offline_reason(site_name) or (get_training_blocker(report) if report else "it is offline")

    def send_message(self, site_name: str, topic: Topic, body: bytes = b"", tag: int = 0) -> bool:
        """Queue a message for `site_name`. Return False if the site is not connected."""
        return self._channel.send_message(Envelope(self._identities.get(site_name, ""), topic, body, tag))

    def _serialize_hub_status(self) -> bytes:
        return HubStatus(version=__version__, model=self._latest_model).model_dump_json().encode()

    def _handle_message(self, envelope: Envelope) -> None:
        if envelope.topic == Topic.DISCONNECTED:
            self._reports.pop(envelope.peer, None)
        if (site_name := self._names.get(envelope.peer)) is None:
            return  # The certificate is valid, but its identity is not registered. The next sync rejects the peer.
        try:
            match envelope.topic:
                case Topic.REPORT:
                    self._reports[envelope.peer] = ReceivedReport(SiteReport.from_json(envelope.body), time.monotonic())
                    self.send_message(site_name, Topic.HUB_STATUS, self._serialize_hub_status())
                case Topic.FETCH if self._latest_model:
                    model_number, signed_model = publishing.read_latest_signed_model(self._directory)
                    self.send_message(site_name, Topic.MODEL, signed_model, model_number)
                case Topic.RENEW:
                    self.send_message(
                        site_name,
                        Topic.CERTIFICATE,
                        self._keys.issue_certificate(envelope.peer, envelope.body).encode(),
                    )
                    log.info("Renewed the certificate of %s.", site_name)
                case Topic.REPLY | Topic.FAILED | Topic.UPLOADING:
                    self.on_reply(site_name, envelope)
        except ValidationError, ValueError:
            log.warning("Ignored a malformed '%s' message from %s.", envelope.topic, site_name)
        except (UserError, OSError) as error:
            log.error("Cannot respond to %s: %s", site_name, error)

    def _reject_peers(self, peers: set[str]) -> None:
        """Notify new `peers` of their revocation, and disconnect those that the previous sync notified."""
        for peer in peers & self._rejected_peers:
            self._channel.disconnect_peer(peer)
        self._rejected_peers = peers - self._rejected_peers
        for peer in self._rejected_peers:
            self._channel.send_message(
                Envelope(peer, Topic.HUB_STATUS, HubStatus(revoked=True).model_dump_json().encode())
            )

    def _save_online_sites(self, db: Database) -> None:
        """Log and store changes of the online sites' reports, and refresh their `last_seen` periodically."""
        online_reports = {
            site_name: report
            for site_name in self.site_names
            if not self.get_offline_reason(site_name) and (report := self.get_report(site_name))
        }
        if online_reports == self._saved_reports and time.monotonic() - self._saved_at < 2 * REPORT_INTERVAL_S:
            return
        for site_name in sorted(online_reports.keys() - self._saved_reports.keys()):
            mismatch = (
                ""
                if is_compatible_version(online_reports[site_name].version)
                else f", but {get_training_blocker(online_reports[site_name])}"
            )
            log.info("%s is online%s.", site_name, escape_unprintable(mismatch))
        for site_name in sorted(self._saved_reports.keys() - online_reports.keys()):
            log.info("%s is unavailable: %s.", site_name, self.get_offline_reason(site_name) or "it is offline")
        self._saved_reports, self._saved_at = online_reports, time.monotonic()
        with open_transaction(db):
            db.execute("UPDATE sites SET online = 0 WHERE online")
            db.executemany(
                "UPDATE sites SET online = 1, last_seen = ?, report = ? WHERE name = ?",
                [(time.time(), report.to_json(), site_name) for site_name, report in online_reports.items()],
            )

    def _sync_database(self, db: Database) -> None:
        """Load invitations, revocations and the latest model number from `db`, and store the online sites in it."""
        # Peers are listed before the query, or a site that is invited in between would be rejected as revoked.
        peers = set(self._channel.get_peers())
        self._identities = dict(db.execute("SELECT name, identity FROM sites WHERE identity NOT NULL").fetchall())
        self._names = {identity: site_name for site_name, identity in self._identities.items()}
        self._reject_peers(peers - self._names.keys())
        if (model_number := hub_database.get_latest_model_number(db)) != self._latest_model:
            self._latest_model = model_number
            for site_name in self.site_names:
                self.send_message(site_name, Topic.HUB_STATUS, self._serialize_hub_status())
        self._save_online_sites(db)

    def _run_sync_loop(self, stop_event: threading.Event) -> None:
        with hub_database.open_database(self._directory) as db:
            while not stop_event.wait(SYNC_INTERVAL_S):
                try:
                    self._sync_database(db)
                except Exception as error:  # A full disk must not end the thread that enforces revocations.
                    log.error("Cannot update hub.db: %s", error)

    @contextmanager
    def accept_connections(self, db: Database) -> Iterator[None]:
        """Listen for sites, and synchronize with the database in a background thread, during the block."""
        self._sync_database(db)
        stop_event = threading.Event()
        sync_thread = threading.Thread(
            target=self._run_sync_loop, args=(stop_event,), name="registry-sync", daemon=True
        )
        with closing(self._channel):
            self._channel.start()
            sync_thread.start()
            try:
                yield
            finally:
                stop_event.set()
                sync_thread.join()
