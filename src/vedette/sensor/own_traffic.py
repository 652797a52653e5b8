"""Excludes the sensor's own traffic, to its hub and its outputs, from detection and from learning.

A flow is the sensor's own only if it is between such an endpoint and this machine. Other hosts use the same brokers and
collectors, and their flows are still evaluated.
"""

import math
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from vedette.meter.addresses import parse_ip
from vedette.meter.records import Records
from vedette.storage import state
from vedette.storage.database import open_site_database
from vedette.support.errors import UserError

Endpoint = tuple[str, int]
"""A host name or IP address, and a port."""

RESOLVE_INTERVAL_S, RESOLVE_RETRY_S, FIRST_RESOLVE_TIMEOUT_S = 300.0, 5.0, 2.0
ROUTE_CHECK_INTERVAL_S = 1.0
MAX_ADDRESSES = 64


def parse_endpoint(text: str) -> Endpoint:
    """Parse `HOST:PORT`, where an IPv6 address is in brackets, or raise `UserError`."""
    host, _, port = text.rpartition(":")
    if not (host.strip("[]") and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UserError(f"{text[:80]!r} is not HOST:PORT. Give one such as 10.0.0.5:8002 or [fd00::5]:8002.")
    return host.strip("[]"), int(port)


def parse_endpoints(texts: str | Iterable[str]) -> list[Endpoint]:
    return [parse_endpoint(text) for text in ([texts] if isinstance(texts, str) else texts)]


def save_hub_endpoint(directory: str | Path, host: str, port: int) -> None:
    """Store the hub's endpoint, so that every later watch in `directory` excludes this machine's traffic to it."""
    with open_site_database(directory, create=True) as db:
        state.set_value(db, "hub", f"{host}:{port}")


def load_hub_endpoints(directory: Path) -> list[Endpoint]:
    """Return the stored hub endpoint as a list, which is empty if `directory` has not joined a fleet."""
    with open_site_database(directory, create=True) as db:
        return [parse_endpoint(hub)] if (hub := state.get_value(db, "hub")) else []


def find_source_address(address: str, port: int) -> str | None:
    """Return the local address from which this machine connects to `address`, or None if it has no route."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, port))  # A route lookup: connecting a datagram socket sends nothing.
        return probe.getsockname()[0]
    return None


def _match_address(records: Records, side: str, rows: np.ndarray, address: str) -> np.ndarray:
    """Return a mask of the `rows` of `records` whose `side`, "src" or "dst", has the IP `address`."""
    hi, lo = parse_ip(address)
    return (records[f"{side}_hi"][rows] == hi) & (records[f"{side}_lo"][rows] == lo)


class OwnTrafficFilter:
    """Drops this machine's flows with `own_endpoints`, and every host's flows with `ignored_endpoints`.

    Host names are resolved every `RESOLVE_INTERVAL_S` on another thread, so a slow resolver never blocks the watch.
    `local_addresses` is the attribute of that name from an earlier run.
    """

    def __init__(
        self,
        own_endpoints: Iterable[Endpoint],
        ignored_endpoints: Iterable[Endpoint] = (),
        local_addresses: Mapping[str, float] | None = None,
    ) -> None:
        self._own_endpoints, self._ignored_endpoints = set(own_endpoints), set(ignored_endpoints)
        self._addresses: dict[Endpoint, list[str]] = {
            endpoint: [] for endpoint in self._own_endpoints | self._ignored_endpoints
        }
        self.local_addresses = dict(local_addresses or {})
        """The Unix time at which this machine last used each IP address. Flows that opened later are not its own."""
        self._current_addresses: set[str] = set()
        self._resolve_due_at = self._route_check_due_at = 0.0
        if self._addresses:
            self._start_resolver().join(FIRST_RESOLVE_TIMEOUT_S)

    def _start_resolver(self) -> threading.Thread:
        self._resolve_due_at = time.monotonic() + RESOLVE_INTERVAL_S
        thread = threading.Thread(target=self._resolve_endpoints, daemon=True)
        thread.start()
        return thread

    def _resolve_endpoints(self) -> None:
        for (host, port), previous_addresses in self._addresses.items():
            try:
                resolved_addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, port)]
            except OSError, ValueError:
                self._resolve_due_at = time.monotonic() + RESOLVE_RETRY_S
                continue
            # Keep earlier addresses, since a connection can outlive its DNS record.
            self._addresses[host, port] = list(dict.fromkeys(resolved_addresses + previous_addresses))[:MAX_ADDRESSES]

    def _check_routes(self) -> None:
        """Update `local_addresses` with the source addresses of the current routes to the sensor's endpoints."""
        self._route_check_due_at = time.monotonic() + ROUTE_CHECK_INTERVAL_S
        source_addresses = (
            find_source_address(address, port)
            for host, port in self._own_endpoints
            for address in self._addresses[host, port]
        )
        current_addresses = set(filter(None, source_addresses))
        last_used = self.local_addresses | dict.fromkeys(current_addresses | self._current_addresses, time.time())
        self.local_addresses = dict(sorted(last_used.items(), key=lambda item: item[1])[-MAX_ADDRESSES:])
        self._current_addresses = current_addresses

    def _match_local(self, records: Records, side: str, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` of `records` whose `side` was this machine when the flow opened."""
        is_local = np.zeros(len(rows), bool)
        for address, last_used in self.local_addresses.items():
            until = math.inf if address in self._current_addresses else last_used
            is_local |= _match_address(records, side, rows, address) & (records["opened"][rows] <= until)
        return is_local

    def filter_records(self, records: Records) -> Records:
        """Return `records` without the excluded flows."""
        if not self._addresses:
            return records
        if time.monotonic() >= self._resolve_due_at:
            self._start_resolver()
        if time.monotonic() >= self._route_check_due_at:
            self._check_routes()
        is_excluded = np.zeros(len(records), bool)
        for endpoint, addresses in self._addresses.items():
            for server_side, client_side in (("src", "dst"), ("dst", "src")):
                rows = np.flatnonzero(records[f"{server_side}_port"] == endpoint[1])
                if endpoint not in self._ignored_endpoints:
                    rows = rows[self._match_local(records, client_side, rows)]
                for address in addresses:
                    is_excluded[rows] |= _match_address(records, server_side, rows, address)
        return records.take(~is_excluded) if is_excluded.any() else records
