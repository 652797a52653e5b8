"""An incident's site-relative feature vector: the kinds of its findings, its deviation and its shape.

It holds no address, time or process value. Model files store means of these vectors, so indices and weights are fixed.
A weight is the squared distance that a difference in its feature adds, and a name needs a total under about 0.5.
"""

import ipaddress
import math
import zlib

import numpy as np

from vedette.detect.core.rule import AttackFamily, KindSpec
from vedette.detect.incident import Finding, Incident
from vedette.detect.kinds import KIND_SPECS_BY_NAME
from vedette.learn.prototypes import FEATURE_COUNT, KIND_COUNT
from vedette.tables.table import IncidentExample

# The offsets of the one-hot blocks, and then the indices of the scalar features.
_KIND_GROUP, _HEADLINE_KIND, _OTHER_KINDS = 0, KIND_COUNT, 2 * KIND_COUNT
_SERVICE, _SERVICE_BUCKET_COUNT, _TRANSPORT = 3 * KIND_COUNT, 32, 3 * KIND_COUNT + 32
_TRANSPORT_INDICES = {None: 0, 6: 1, 17: 2, 1: 3, 58: 3}  # Not IP, TCP, UDP, and both versions of ICMP. Others are 4.
_SPOOFED_SOURCE, _NEW_OPERATION, _MANY_SOURCES, _MANY_TARGETS, _PUBLIC_PEER, _DEVIATION, _SIZE, _GENERIC_SIZE = range(
    _TRANSPORT + 5, _TRANSPORT + 13
)
_MAX_SYSTEM_PORT = 1023
_GROUP_BY_KIND = {
    "sweep": "port-scan",
    "control-command": "first-write",
    "write-burst": "first-write",
    "new-outside-host": "new-outside-service",
}
"""Kinds as which one attack can appear on different networks. Any other kind is a group of its own."""


def _has_public_address(finding: Finding) -> bool:
    addresses = finding.source.address, finding.target.address
    try:
        return any(ipaddress.ip_address(address).is_global for address in addresses if address)
    except ValueError:  # The party is a description, such as "multicast".
        return False


def _compute_deviation(finding: Finding) -> float:
    """Return the decimal orders of magnitude, at most 3, between the first numeric evidence and its usual value."""
    for item in finding.evidence:
        if not isinstance(item.observed, str) and isinstance(item.usual, int | float):
            return min(abs(math.log10((1 + abs(item.observed)) / (1 + abs(item.usual)))), 3.0)
    return 0.0


def _is_operation_kind(spec: KindSpec) -> bool:
    return spec.family is AttackFamily.WRITE or spec.name == "new-operation"


def build_example(incident: Incident, attack_name: str | None = None) -> IncidentExample | None:
    """Return `incident` as an example of `attack_name`, or None if it has only findings of a classifier."""
    findings = [
        finding
        for finding in incident.findings
        if finding.detector != "classifier" and finding.kind in KIND_SPECS_BY_NAME
    ]
    if not findings:
        return None
    headline = findings[0]
    spec, *other_specs = (KIND_SPECS_BY_NAME[finding.kind] for finding in findings)
    weights = np.zeros(FEATURE_COUNT, np.float32)
    weights[_KIND_GROUP + KIND_SPECS_BY_NAME[_GROUP_BY_KIND.get(spec.name, spec.name)].number] = 1.0
    weights[_HEADLINE_KIND + spec.number] = 0.08
    for other in other_specs:
        if other.detector == "baseline":  # Novelty depends on the model in use.
            weights[_OTHER_KINDS + other.number] = 0.02
    weights[_TRANSPORT + _TRANSPORT_INDICES.get(headline.protocol, 4)] = 0.04
    weights[_MANY_TARGETS] = 0.02 * headline.many_targets
    weights[_MANY_SOURCES] = 0.1 * headline.many_sources
    if spec.family is not AttackFamily.SCAN:  # A scan's service is that of an arbitrary probe.
        port = headline.target.port if headline.protocol in (6, 17) else None
        if service := headline.application or (port and port <= _MAX_SYSTEM_PORT and str(port)):
            weights[_SERVICE + zlib.crc32(service.encode()) % _SERVICE_BUCKET_COUNT] = 0.04
    if not headline.many_sources:  # Otherwise the source is one arbitrary, possibly forged, address.
        weights[_PUBLIC_PEER] = 0.1 * _has_public_address(headline)
        if spec.family is not AttackFamily.SCAN and spec.name != "arp-spoofing":
            weights[_SPOOFED_SOURCE] = 0.6 * bool(headline.owner_macs and headline.owner_macs[0])
            weights[_NEW_OPERATION] = 0.6 * any(map(_is_operation_kind, (spec, *other_specs)))
    features = np.sqrt(weights)
    size = math.log10(max(incident.flows, 1))
    features[_DEVIATION], features[_SIZE] = 0.07 * _compute_deviation(headline), 0.05 * min(size, 4.0)
    if spec.is_generic:  # Unfamiliar traffic is often benign, so it must also be about as persistent as the example.
        features[_GENERIC_SIZE] = 0.7 * min(size, 2.0)
    return IncidentExample(attack_name, spec.number, features)
