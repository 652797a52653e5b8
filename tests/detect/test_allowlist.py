"""Which external hosts an allowlist entry covers."""

import dataclasses

import pytest

from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    PLC,
    build_dns_lookup,
    build_routed_host,
    build_tcp_exchange,
    detect_incidents,
    detect_kinds,
)
from tests.incidents import save_incidents
from vedette import incidents as incident_api
from vedette.alerting.dispatch import Dispatcher

VENDOR, VENDOR_MIRROR, ATTACKER = "203.0.113.5", "198.51.100.7", "203.0.113.99"


def connect_outbound(address, start=EVENT_TIME):
    return build_tcp_exchange(start, PLC, build_routed_host(address), 8443)


def connect_inbound(address, start=EVENT_TIME):
    return build_tcp_exchange(start, build_routed_host(address), PLC, 22)


@pytest.mark.parametrize("connect", [connect_outbound, connect_inbound])
def test_entries_cover_only_external_hosts_of_their_incident(connect):
    (normal,) = detect_incidents(connect(VENDOR), connect(VENDOR_MIRROR, EVENT_TIME + 20))
    allowlist = normal.allowlist_entries
    assert detect_incidents(connect(VENDOR_MIRROR), connect(VENDOR, EVENT_TIME + 20), allowlist=allowlist) == []
    (incident,) = detect_incidents(connect(VENDOR), connect(ATTACKER, EVENT_TIME + 20), allowlist=allowlist)
    assert ATTACKER in incident.headline.sentence


def test_allowlisted_domain_may_change_its_address():
    def resolve_and_connect(name, address):
        connection = build_tcp_exchange(EVENT_TIME + 1, CAMERA, build_routed_host(address), 8443)
        return build_dns_lookup(EVENT_TIME, CAMERA, name, address) + connection

    (normal,) = detect_incidents(resolve_and_connect("a.vendor.com", VENDOR))
    allowlist = normal.allowlist_entries
    assert detect_incidents(resolve_and_connect("b.vendor.com", VENDOR_MIRROR), allowlist=allowlist) == []
    assert detect_kinds(resolve_and_connect("a.other.com", ATTACKER), allowlist=allowlist) == ["new-outside-service"]


def test_allowlisted_upload_covers_routine_traffic_but_no_upload_to_another_host():
    def build_upload(address):
        return build_tcp_exchange(EVENT_TIME, CAMERA, build_routed_host(address), 443, bytes(1400), b"ok", 9000)

    (normal,) = detect_incidents(build_upload("52.1.0.8"))
    allowlist = normal.allowlist_entries
    small_request = build_tcp_exchange(EVENT_TIME + 25, CAMERA, build_routed_host("52.1.0.10"), 443)
    assert detect_incidents(build_upload("52.1.0.8"), small_request, allowlist=allowlist) == []
    assert detect_kinds(build_upload("52.1.0.9"), allowlist=allowlist) == [normal.headline.kind]


def test_entry_without_peer_keys_covers_addresses_of_its_incident(tmp_path):
    (normal,) = detect_incidents(connect_outbound(VENDOR))
    normal.allowlist_entries = [dataclasses.replace(entry, peer_keys=None) for entry in normal.allowlist_entries]
    incident_api.learn(tmp_path, save_incidents(tmp_path, normal))
    with Dispatcher(tmp_path) as dispatcher:
        allowlist = dispatcher.load_allowlist()
    assert detect_incidents(connect_outbound(VENDOR), allowlist=allowlist) == []
    assert detect_kinds(connect_outbound(ATTACKER), allowlist=allowlist) == ["new-outside-service"]
