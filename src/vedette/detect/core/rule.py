"""The declarations of a rule: its kinds of finding, its table columns and its kernel."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from vedette.detect.core.counters import AttackCounter
from vedette.detect.core.description import Description, HitText
from vedette.detect.core.hits import Hit
from vedette.detect.core.selector import PacketSelector, select_conversation
from vedette.detect.core.state import Column, EngineState
from vedette.detect.incident import Detector, Severity, Technique
from vedette.kernels.primitives import StructRow

# The MITRE ATT&CK for ICS techniques that more than one rule uses.
DENIAL_OF_SERVICE = Technique("T0814", "Denial of Service")
REMOTE_SERVICES = Technique("T0886", "Remote Services")


class AttackFamily(Enum):
    """Findings of one family may share an incident."""

    SCAN = auto()
    FLOOD = auto()
    WRITE = auto()


@dataclass(frozen=True)
class KindSpec:
    """One kind of finding."""

    number: int
    """From 1 to 99. Allowlist entries, incident keys and EVE signature IDs contain it, so it never changes."""
    name: str
    title: str
    severity: Severity
    technique: Technique | None = None
    _: KW_ONLY
    describe: Callable[[HitText], Description] | None
    """Returns a hit's sentence and evidence. None for a kind that no kernel reports."""
    select_packets: Callable[[Hit, bool, bool], PacketSelector] = select_conversation
    """Takes the first hit, and whether to match any source and any target. The result is the Wireshark filter."""
    build_counter: Callable[[Hit], AttackCounter | None] = lambda hit: None
    """Takes the first hit, and returns how to count the selected records if the sentence states a count."""
    detector: Detector = "baseline"
    family: AttackFamily | None = None
    is_generic: bool = False
    """It says only that traffic is unfamiliar, so the correlator holds it briefly for a more specific finding."""
    is_disruptive: bool = False
    """While it lasts, its victims' traffic is abnormal too."""
    is_symptom: bool = False
    """It can be a side effect of another attack. That implies `is_shared_by_clients`."""
    is_shared_by_clients: bool = False
    """All clients of a server show it when the server changes, so findings with one target share an incident."""
    has_fixed_sentence: bool = False
    """Its sentence and evidence remain those of the first hit."""
    is_always_allowlisted: bool = False
    """It accumulates slowly, so an allowlist entry of any kind also covers it between the same devices."""


class Stage(Enum):
    """When a rule's kernel runs on a record. The stages run in this order.

    A kernel that sets `flow.attack_group` excludes the record from the later stages, except `FINAL`.
    """

    INGRESS = auto()  # Before the record is entered in the hosts or conversations table.
    DEVICE = auto()  # Its endpoints are attributed to devices.
    ATTEMPT = auto()  # Its conversation has been looked up, but not inserted or updated.
    CONVERSATION = auto()  # Its conversation has been updated. Only in training, or in a watch with a baseline.
    FINAL = auto()  # Every record.


class RecordInput(NamedTuple):
    """The record that a kernel evaluates."""

    identity: StructRow  # Of dtype `meter.records.IDENTITY`.
    features: StructRow  # Of dtype `meter.features.FEATURE_ROW`.
    prediction: StructRow  # Of dtype `state.PREDICTION`.


type RuleKernel = Callable[[EngineState, StructRow, RecordInput], None]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What a module of `detect.rules` exports as `RULE`."""

    kinds: tuple[KindSpec, ...]
    evaluate: RuleKernel | None = None
    """A `helper_kernel` that takes the engine state, the record's conversation and the record.

    It runs both in training (`state.site.is_learning`) and in a watch (`state.site.is_detecting`). Where the record has
    no conversation, it gets the table's blank row, which it must not write to.
    """
    stage: Stage = Stage.CONVERSATION
    host_columns: tuple[Column, ...] = ()
    conversation_columns: tuple[Column, ...] = ()
    finalize: Callable[[np.ndarray, np.ndarray, float], None] | None = None
    """Derives unstored columns in place before a watch, from the hosts, the conversations and the seconds learned."""
