"""Findings and incidents, as plain data. Times are Unix times in seconds, taken from the packets' timestamps.

`storage.incident_schema` holds the stored name of every field.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

Detector = Literal["baseline", "novelty", "classifier"]


class Severity(IntEnum):
    """Suricata's severity numbers, so the most severe sorts first."""

    HIGH = 1
    MEDIUM = 2
    LOW = 3


class Party(NamedTuple):
    """One endpoint of a flow. An unknown value is None. `mac` is never that of a router in front of the host."""

    address: str | None = None
    mac: str | None = None
    port: int | None = None

    @property
    def name(self) -> str:
        return self.address or self.mac or "the sensor"


UNKNOWN_PARTY = Party()


class Evidence(NamedTuple):
    """A measurement that decided a finding: its `observed` value, and its `usual` value if that is known."""

    name: str
    observed: float | str
    usual: float | str | None = None
    unit: str = ""


class Technique(NamedTuple):
    """An entry of MITRE ATT&CK for ICS."""

    id: str
    name: str


@dataclass(frozen=True)
class Finding:
    """One detector's result. Its endpoints and protocol are those of the flow record that triggered it."""

    time: float  # The earliest time at which the detector could decide.
    start: float  # The time of the first packet that it concerns.
    detector: Detector
    kind: str  # The name of a rule's kind, such as `scan`, or of one of the classifier's classes.
    severity: Severity
    sentence: str
    source: Party = UNKNOWN_PARTY
    target: Party = UNKNOWN_PARTY
    protocol: int | None = None  # The IP protocol's number. For ICMP the two ports hold type and code.
    application: str | None = None  # The decoded application protocol, such as `modbus`.
    evidence: tuple[Evidence, ...] = ()
    technique: Technique | None = None
    many_sources: bool = False  # A spoofed or distributed flood: `source` is one example.
    many_targets: bool = False  # A sweep: `target` is one example.
    frame_macs: tuple[str | None, str | None] = (None, None)  # Source and target as on the wire, routers included.
    # For a source or target whose `mac` spoofs its `address`: the MAC that owns the address. None in 0.1.0.
    owner_macs: tuple[str | None, str | None] | None = None
    display_filter: str = ""  # The Wireshark filter for the packets that its numbers describe. Empty in 0.1.0.


@dataclass
class PacketSeries:
    """The packet counts of an incident's conversation, in intervals of `step` seconds from `start`."""

    start: float = 0.0
    step: float = 10.0
    packets: list[int] = field(default_factory=list)
    usual: float | None = None  # The baseline's highest count in one interval.


@dataclass(frozen=True, kw_only=True)
class AllowlistEntry:
    """Traffic that raises no finding once its incident is learned as normal. Keys are those of the rules' tables."""

    incident_key: str = ""
    kind: int | None = None  # A `Kind`. None in an entry that only has `silence_s`.
    service: int = 0
    source_key: int = 0
    source_mac: int = 0  # Set if the MAC address identifies the source, whose key may change with its IP address.
    target_key: int = 0
    target_mac: int = 0
    detail: int = 0  # With `kind` and the two keys, this makes the key of the finding.
    operations: int = 0  # A bit mask of the protocol's operations.
    level: float = 0.0  # The highest value that the rule measured.
    peer_keys: tuple[int, ...] | None = None  # The external addresses and domains. Release 0.1.0 stored none.
    addresses: tuple[str, ...] = ()  # If `peer_keys` is None, the incident's addresses identify the external hosts.
    silence_s: float = 0.0  # How long the sensor received no packet.


@dataclass
class Incident:
    """A group of related findings. It grows while they continue, and ends after ten minutes without one."""

    key: str  # Determined by the traffic alone, so that a replay creates no duplicate.
    time: float  # When it was first raised.
    start: float  # The time of the attack's first packet.
    end: float  # The time of its latest packet.
    findings: list[Finding]  # The first of each kind, with the headline first.
    flows: int = 0  # The number of flow records that it covers.
    devices: list[str] = field(default_factory=list)  # Its addresses, or a sample of them; the main one first.
    series: PacketSeries = field(default_factory=PacketSeries)
    allowlist_entries: list[AllowlistEntry] = field(default_factory=list)  # In effect once it is learned as normal.
    display_filter: str = ""  # The Wireshark filter for the attack's packets. Empty in 0.1.0.
    coverage: list[float] = field(default_factory=list)  # First and last packet of all findings, side effects included.
    attack_name: str | None = None  # The confirmed attack that it resembles.
    similarity: float | None = None  # From 0 to 1: to `attack_name` or, without one, to incidents learned as normal.

    @property
    def headline(self) -> Finding:
        """The finding that gives the incident its kind, severity, sentence, parties and technique."""
        return self.findings[0]

    def describe_resemblance(self) -> str | None:
        """Return the sentence that says which example incidents it resembles, or None if there are none."""
        if self.similarity is None:
            return None
        verdict = f"confirmed as '{self.attack_name}'" if self.attack_name else "learned as normal"
        return f"It resembles incidents {verdict} (similarity {self.similarity:.0%})"

    def get_covered_period(self) -> tuple[float, float]:
        """Return the times of the first and last packet of all findings: `coverage`, or else `start` and `end`."""
        start, end = self.coverage or (self.start, self.end)
        return start, end
