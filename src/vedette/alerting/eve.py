"""Converts an incident to a Suricata EVE alert. Values without an EVE field go in `alert.metadata`, as string lists."""

import socket
import time
import zlib
from typing import Any

from vedette.alerting.community_id import ICMP, ICMPV6, PORT_PROTOCOLS, SCTP, TCP, UDP, compute_community_id
from vedette.detect.formatting import format_evidence
from vedette.detect.incident import Finding, Incident, Party, Severity
from vedette.detect.kind_keys import get_incident_title, get_kind_key
from vedette.detect.kinds import KIND_SPECS
from vedette.storage.outbox import Alert
from vedette.support.timestamps import to_utc_datetime

_PROTOCOL_NAMES = {
    ICMP: "ICMP",
    2: "IGMP",
    TCP: "TCP",
    UDP: "UDP",
    47: "GRE",
    50: "ESP",
    ICMPV6: "IPv6-ICMP",
    SCTP: "SCTP",
}
_CATEGORIES = {
    "baseline": "Departure from the site's baseline",
    "novelty": "Behaviour unlike any known device",
    "classifier": "Known attack",
}
_RULE_SIGNATURE_IDS = {spec.name: 9_000_000 + number for number, spec in KIND_SPECS.items()}
_MAX_DEVICES = 10


def _format_timestamp(seconds: float) -> str:
    return f"{to_utc_datetime(seconds):%Y-%m-%dT%H:%M:%S.%f%z}"


def _drop_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, {}, [], [None])}


def _get_signature_id(finding: Finding) -> int:
    """Return the fixed ID of a rule, or for an attack class a hash of its name, which is equal at every site."""
    return _RULE_SIGNATURE_IDS.get(get_kind_key(finding)) or 9_100_000 + zlib.crc32(finding.kind.encode()) % 900_000


def _build_flow_fields(finding: Finding) -> dict[str, Any]:
    source, target, protocol = finding.source, finding.target, finding.protocol
    frame_macs = finding.frame_macs  # For a host behind a router, this is the router's MAC address.
    source_key, target_key = ("icmp_type", "icmp_code") if protocol in (ICMP, ICMPV6) else ("src_port", "dest_port")
    has_ports = protocol in (*PORT_PROTOCOLS, ICMP, ICMPV6)
    return {
        "src_ip": source.address,
        "dest_ip": target.address,
        **({source_key: source.port, target_key: target.port} if has_ports else {}),
        "proto": None if protocol is None else _PROTOCOL_NAMES.get(protocol, str(protocol)),
        "app_proto": finding.application,
        "ether": _drop_empty_fields({"src_mac": source.mac or frame_macs[0], "dest_mac": target.mac or frame_macs[1]}),
        "community_id": compute_community_id(source, target, protocol),
    }


def build_eve_alert(
    incident: Incident,
    number: int,
    sensor_name: str | None = None,
    device_names: tuple[str | None, str | None] = (None, None),
) -> Alert:
    """Return the alert for the headline finding of `incident`, whose ID in the database is `number`.

    `sensor_name` defaults to the host name. `device_names` are the operator's names for the source and the target.
    """
    headline = incident.headline
    technique = headline.technique
    is_many_by_side = {"sources": headline.many_sources, "targets": headline.many_targets}
    metadata = {
        "incident": [str(number)],
        "kind": [headline.kind],
        "sentence": [headline.sentence],
        "attack_name": [incident.attack_name],
        "similarity": [None if incident.similarity is None else f"{incident.similarity:.2f}"],
        "resemblance": [incident.describe_resemblance()],
        "detector": list(dict.fromkeys(finding.detector for finding in incident.findings)),
        "evidence": [format_evidence(item) for item in headline.evidence],
        "devices": incident.devices[:_MAX_DEVICES],
        "many": [side for side, is_many in is_many_by_side.items() if is_many],
        "source_name": [device_names[0]],
        "target_name": [device_names[1]],
        "mitre_technique_id": [technique and technique.id],
        "mitre_technique_name": [technique and technique.name],
    }
    return _drop_empty_fields(
        {
            "timestamp": _format_timestamp(headline.time),
            "event_type": "alert",
            "host": sensor_name or socket.gethostname(),
            **_build_flow_fields(headline),
            "alert": {
                "action": "allowed",  # Vedette is passive and blocks nothing.
                "gid": 1,
                "signature_id": _get_signature_id(headline),
                "rev": 1,
                "signature": f"Vedette: {get_incident_title(incident)}",
                "category": _CATEGORIES[headline.detector],
                "severity": int(headline.severity),
                "metadata": _drop_empty_fields(metadata),
            },
            "flow": {"start": _format_timestamp(incident.start)},
        }
    )


def build_test_alert(sensor_name: str | None, severity: Severity) -> Alert:
    """Return an alert that is marked as a test, between two addresses reserved for documentation (RFC 5737)."""
    now = time.time()
    sentence = "This is a test alert from Vedette; nothing is wrong"
    source, target = Party("192.0.2.1", port=49152), Party("192.0.2.2", port=502)
    finding = Finding(now, now, "baseline", "test alert", severity, sentence, source, target, TCP)
    return build_eve_alert(Incident("test", now, now, now, [finding]), 0, sensor_name)
