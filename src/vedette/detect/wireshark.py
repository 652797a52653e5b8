"""The Wireshark display filter of an incident, with a fallback for incidents that were stored without one."""

import math

from vedette.detect.incident import Finding, Incident, Party


def _format_host_filter(party: Party, finding: Finding) -> str:
    """Return a filter for the packets to or from `party`, or "" if it has no address."""
    if party.address and finding.protocol is not None:
        return f"{'ipv6' if ':' in party.address else 'ip'}.addr == {party.address}"
    fields = ["wlan.addr"] if finding.application == "wifi" else ["eth.addr", "arp.src.hw_mac"]
    terms = [f"{field} == {party.mac}" for field in fields if party.mac]
    if party.address and ":" not in party.address:
        terms += [f"arp.{side}.proto_ipv4 == {party.address}" for side in ("src", "dst")]
    return f"({' || '.join(terms)})" if terms else ""


def _format_finding_filter(finding: Finding) -> str:
    """Return a filter for the packets between the parties of `finding`. A side with many hosts is unconstrained."""
    parties = [] if finding.many_sources and not finding.many_targets else [finding.source]
    # In non-IP traffic, the target is often a broadcast address, or a device that the packets only refer to.
    if not finding.many_targets and (finding.protocol is not None or not parties):
        parties.append(finding.target)
    return " && ".join(filter(None, (_format_host_filter(party, finding) for party in parties)))


def get_display_filter(incident: Incident) -> str:
    """Return the stored filter of `incident`, or else one for all packets between its parties during its period."""
    if incident.display_filter:
        return incident.display_filter
    finding_filters = list(dict.fromkeys(filter(None, map(_format_finding_filter, incident.findings))))
    party_filters = (
        [f"({' || '.join(f'({part})' for part in finding_filters)})"] if len(finding_filters) > 1 else finding_filters
    )
    start_s, end_s = math.floor(incident.start), math.floor(incident.end) + 1
    return " && ".join([*party_filters, f"frame.time_epoch >= {start_s}", f"frame.time_epoch <= {end_s}"])
