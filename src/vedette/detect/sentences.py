"""Builds a finding from a hit: the kind's own sentence and evidence, and the fields that all kinds have."""

from vedette.detect.core.description import HitText
from vedette.detect.core.hits import Hit, build_party
from vedette.detect.core.selector import TrafficExtent
from vedette.detect.core.state import MANY_DEVICES
from vedette.detect.incident import Finding
from vedette.detect.kinds import KIND_SPECS
from vedette.meter.addresses import format_mac
from vedette.protocols.services import NOT_IP


def _format_macs(source_mac: int, target_mac: int) -> tuple[str | None, str | None]:
    return format_mac(source_mac) if source_mac else None, format_mac(target_mac) if target_mac else None


def build_finding(hit: Hit, extent: TrafficExtent, class_name: str = "") -> Finding:
    """Return the finding of `hit`, with the count and period of `extent`. A classifier's hit has a `class_name`."""
    spec, text = KIND_SPECS[hit.kind], HitText(hit, extent, class_name)
    assert spec.describe is not None
    description = spec.describe(text)
    sentence = description.sentence
    if spec.detector == "baseline" and hit.detail < 0 and hit.target_key == MANY_DEVICES:  # An aggregated finding.
        others = "other devices" if hit.source_key == MANY_DEVICES else "other targets or services"
        sentence += f", and the same goes for many {others}"
    frame_macs = _format_macs(hit.source.mac, hit.target.mac)
    owner_macs = _format_macs(hit.source.owner_mac, hit.target.owner_mac)
    if owner_macs[0] and not description.identifies_sender:
        sentence += f"; the sender was {frame_macs[0]}, using the address of {owner_macs[0]}"
    is_ip_flow = description.is_about_flow and hit.service >> 16 != NOT_IP
    return Finding(
        time=hit.time,
        start=extent.start,
        display_filter=extent.format_filter(),
        detector=spec.detector,
        kind=class_name or spec.name,
        severity=spec.severity,
        sentence=sentence,
        source=build_party(hit.source, is_ip_flow),
        target=build_party(hit.target, is_ip_flow),
        protocol=hit.protocol if is_ip_flow else None,
        application=text.protocol.name or None,
        evidence=tuple(description.evidence),
        technique=spec.technique,
        many_sources=hit.source_key == MANY_DEVICES,
        many_targets=hit.target_key == MANY_DEVICES or not description.has_target,
        frame_macs=frame_macs,
        owner_macs=owner_macs,
    )
