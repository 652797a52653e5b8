"""The dictionaries that `train` and the `incidents`, `devices` and `outputs` groups return.

`--json` prints the same keys. A time is an ISO 8601 string in UTC.
"""

from typing import NotRequired, TypedDict

from vedette.learn.report import LocalModelResults, TrainingReport


class TrainReport(TrainingReport):
    """The model's training report, with the entries that `train` adds."""

    classes: tuple[str, ...]
    columns_left_out: dict[str, str]  # The reason why each of these input columns is not a feature.
    out: NotRequired[str | None]  # The directory that was written. None if the method's models cannot be saved.
    alone: NotRequired[dict[str, LocalModelResults]]  # By site name.


class IncidentSummary(TypedDict):
    """An incident, described by its headline finding."""

    id: int
    time: str  # When it was first raised.
    start: str  # Its first packet.
    end: str  # Its latest packet.
    severity: str  # "high", "medium" or "low".
    state: str  # "open", "confirmed", "learned", "muted" or "closed".
    kind: str
    title: str  # The kind's display name.
    label: str | None  # The attack's name, once confirmed.
    attack_name: str | None  # The confirmed attack that it resembles.
    resemblance: str | None  # The sentence that says what it resembles, and how closely.
    sentence: str
    source: str | None  # The IP address, or else the MAC address.
    source_name: str | None
    source_mac: str | None
    source_owner_mac: str | None  # If `source_mac` spoofs `source`, the MAC address that owns `source`.
    target: str | None
    target_name: str | None
    target_mac: str | None
    target_owner_mac: str | None
    technique: str | None  # The ID and name of an ATT&CK for ICS technique.
    flows: int  # The number of flow records that it covers.
    evidence: str


class FindingSummary(TypedDict):
    """One finding of an incident."""

    detector: str  # "baseline", "novelty" or "classifier".
    kind: str
    sentence: str
    evidence: list[str]
    wireshark: NotRequired[str]  # The display filter for this finding's packets.


class HistoryEntry(TypedDict):
    """One action in an incident's history."""

    id: int
    incident: int
    state: str  # An incident state, "unmuted" or "undone".
    label: str | None
    at: str
    undoes: int | None  # The id of the action that this one cancels.
    skipped: bool  # Whether it belongs to a bulk action that left this incident unchanged.
    undone: bool
    silences: str | None  # For a mute, a description of what it silences.


class IncidentDetails(IncidentSummary):
    """An incident with all its findings and its history."""

    devices: list[str]
    findings: list[FindingSummary]
    records: int  # The number of its flow records that are still stored.
    wireshark: str
    history: list[HistoryEntry]


class ActionResult(TypedDict):
    """The state of one incident after an action."""

    id: int
    state: str
    label: str | None
    records: int  # The number of its flow records that are still stored.
    action: int | None  # The id of the new action, or of the cancelled one for `undo`. None if skipped.
    skipped: str | None  # The reason why the incident is unchanged.
    muted_by: list[int]  # The incidents whose active mutes silence this one's headline finding.


class MuteSummary(TypedDict):
    """An active mute."""

    incident: int
    until: str | None  # None if it has no end.
    silences: str


class DeviceSummary(TypedDict):
    """A device in the inventory."""

    address: str
    mac: str | None
    name: str | None
    known: bool  # Whether the baseline or the allowlist contains it.
    packets: int
    first_seen: str | None
    last_seen: str | None


class ConversationSummary(TypedDict):
    """The traffic from one client to one service of one server."""

    client: str
    server: str
    service: str
    operations: list[str]
    known: bool  # Whether the baseline or the allowlist contains it.
    packets: int
    first_seen: str | None
    last_seen: str | None


class OutputStatus(TypedDict):
    """An output's delivery counters. `type`, `to` and `severity` are None if it was removed from the settings."""

    name: str
    waiting: int
    delivered: int
    dropped: int
    error: str | None  # Why the latest delivery failed.
    rejected: int  # Alerts that the receiver refused. They are not counted in `waiting`.
    rejection: str | None  # Why the receiver refused the newest of them.
    type: str | None
    to: str | None  # The destination, without credentials.
    severity: str | None  # The lowest severity that it sends.


class OutputTestResult(TypedDict):
    """The result of sending a test alert to one output."""

    name: str
    to: str
    error: str | None  # None if the alert was delivered.
