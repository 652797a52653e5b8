"""The constants, table columns and row dtypes that all rules share."""

from typing import Any, NamedTuple

import numpy as np

from vedette.detect.core.hits import ENDPOINT
from vedette.kernels.hash_table import create_entry_dtype

CORRELATION_WINDOW_S = 60.0
"""Findings within this interval may belong to one event."""
IDLE_TIMEOUT_S = 600.0
"""A finding or an incident ends after this long without a hit."""
MIN_MATURE_BASELINE_S = 3600.0
"""After this much training, the baseline should contain even the devices that rarely send."""
BURST_GAP_S = 12.0
"""A pause that separates two bursts of traffic. It is longer than a record that the meter emits."""

TIME_SCALES_S = (30.0, 300.0, 3600.0)
"""The time constants of a conversation's volume levels: a level decays by a factor of e in this many seconds."""
MEASURE_NAMES = ("connections", "packets", "messages", "writes and commands", "errors", "bytes sent", "bytes received")
CONNECTIONS, PACKETS, MESSAGES, CHANGES, ERRORS, BYTES_SENT, BYTES_RECEIVED = range(len(MEASURE_NAMES))
VOLUME_SHAPE = (len(TIME_SCALES_S), len(MEASURE_NAMES))

# Substitutes for a device key: any external host, any multicast or broadcast address, and many devices at once.
EXTERNAL, MULTICAST, MANY_DEVICES = 2, 4, 6

# Key tags: the first argument of `hash_key`. Baselines and allowlist entries store the keys, so tags never change.
# Rules define the tags 108 to 115 for the counters table. A new rule uses its kind number as its tag.
ADDRESS_ENTRY = 101  # An IP address.
MAC_ENTRY = 102  # A MAC address.
BINDING_ENTRY = 103  # An additional MAC address that training saw with an IP address.
NETWORK_ENTRY = 104  # An internal /24 or /64 network.
PEER_ENTRY = 105  # An external network or domain.
SERVICE_ENTRY = 106  # A service on which a device answered.
CONVERSATION_ENTRY = 107
DEVICE_PAIR_ENTRY = 116  # Two devices that used dynamic UDP ports with each other.

# Values of `flow.attack_group`: the many-record attack that a record is part of.
UNGROUPED, IN_PORT_SCAN, IN_SWEEP, IN_TARGET_FLOOD, IN_SITE_FLOOD = range(5)

RETRACTION = 27
"""The `kind` of a run that reports no finding: the address key in its `finding_key` belongs to a known device."""
MAX_KIND_NUMBER = 99

type EngineState = Any
"""A record of dtype `detect.tables.ENGINE_STATE`, whose fields a kernel reads as attributes."""


class Column(NamedTuple):
    """A column of the hosts table or the conversations table. It is zero in a new row."""

    name: str
    dtype: str
    shape: tuple[int, ...] = ()
    stored_name: str | None = None
    """If set, baselines store the column under this name, which never changes. One that lacks it reads as zeros."""


HOST_COLUMNS = (
    Column("tag", "u1", stored_name="tag"),  # ADDRESS_ENTRY or MAC_ENTRY. The other entries have only a key.
    Column("ip_hi", "i8", stored_name="hi"),
    Column("ip_lo", "i8", stored_name="lo"),
    Column("mac", "i8", stored_name="mac"),
    Column("device_key", "i8", stored_name="device"),  # The key of the first address that the device had.
    Column("first_seen", "f8", stored_name="first_seen"),
    Column("last_seen", "f8", stored_name="last_seen"),
    Column("packet_count", "f8", stored_name="packets"),
    Column("is_known", "?"),  # It is in the baseline.
    # ARP or DHCP bound this IP address to its MAC address, or this MAC address to its device.
    Column("is_claimed", "?", stored_name="claimed"),
    Column("is_shared", "?", stored_name="shared"),  # This MAC address carries several hosts' traffic, as a router's.
    # In a DEVICE_PAIR_ENTRY: see `dynamic_ports.derive_sessions`.
    Column("session_key", "i8"),
    Column("session_count", "i4"),
)

CONVERSATION_COLUMNS = (
    Column("client_key", "i8", stored_name="client"),
    Column("server_key", "i8", stored_name="server"),
    # Set in a row that only redirects to the conversation with client and server reversed.
    Column("reverse_key", "i8", stored_name="mirrors"),
    Column("device_pair_key", "i8", stored_name="device_pair"),  # Set if its first record had dynamic UDP ports.
    Column("service", "i4", stored_name="service"),
    Column("application", "u1", stored_name="application"),
    Column("client_operations", "i8", stored_name="client_operations"),
    Column("server_operations", "i8", stored_name="server_operations"),
    Column("first_seen", "f8", stored_name="first_seen"),
    Column("last_seen", "f8", stored_name="last_seen"),
    Column("packet_count", "f8", stored_name="packets"),
    Column("record_count", "i8", stored_name="records"),  # A watch does not add to that of a known conversation.
    Column("is_known", "?"),
    # Its protocol and roles were identified by payload. Version 0.1.0 identified them by port.
    Column("is_identified_by_content", "?", stored_name="by_content"),
    # The length of `protocols.registry.PROTOCOLS` when it was first seen. Version 0.1.0 did not store it.
    Column("protocol_count", "u1", stored_name="protocol_count"),
    Column("max_name_bytes", "f4", stored_name="longest_name"),  # The longest name in its DNS queries in training.
    Column("totals", "f8", (len(MEASURE_NAMES),), "total"),  # Of each measure in training.
    Column("peak_levels", "f4", VOLUME_SHAPE, "usual"),  # Learned by `rules.volume`. Every incident's plot shows one.
)

COUNTER_ROW = create_entry_dtype(("updated_at", "f8"), ("level", "f4"), ("total", "f4"), ("service", "i4"))
"""A short-lived count that is never stored, such as the ports that one host has probed on another."""

FINDING_ROW = create_entry_dtype(
    ("opened_at", "f8"),
    ("last_hit_at", "f8"),  # The latest hit while it was open.
    ("start", "f8"),  # The first packet of the hits that have accumulated in `weight`.
    ("counted_at", "f8"),  # When a hit last added to `weight`.
    ("decayed_at", "f8"),
    ("call_number", "i8"),  # The kernel call in whose output `run_index` is valid.
    ("weight", "f4"),
    ("run_index", "i4"),
    ("aggregation", "u1"),
)

ALLOWLIST_FIELDS = [
    *((name, "i8") for name in ("kind", "source_key", "target_key", "detail", "operations")),
    ("max_level", "f8"),
]
ALLOWLIST_ROW = create_entry_dtype(*ALLOWLIST_FIELDS)
"""A finding that the operator has marked as normal, for the mask `operations` and up to `max_level`."""

FLOW_CONTEXT = np.dtype(
    [
        ("client", ENDPOINT),
        ("server", ENDPOINT),
        ("now", "f8"),  # When the record was emitted, on the monotonic clock.
        ("time", "f8"),  # The same instant as a Unix time.
        ("start", "f8"),
        ("end", "f8"),
        ("conversation_key", "i8"),
        ("domain_hash", "i8"),  # Of the registrable domain that was queried or resolved to the server, or 0.
        ("amounts", "f4", len(MEASURE_NAMES)),
        ("max_name_bytes", "f4"),
        ("age_s", "f4"),  # From the first packet of the whole flow to the last of this record.
        ("record_index", "i4"),
        ("service", "i4"),
        ("reverse_service", "i4"),  # The service if client and server were reversed.
        ("protocol", "u1"),
        ("application", "u1"),
        ("role", "u1"),
        ("attack_group", "u1"),
        ("is_decoded", "?"),  # It was metered from packets. A log contains neither operations nor DNS lookups.
        ("has_syn", "?"),  # It contains the client's SYN.
        ("has_handshake", "?"),  # This record or an earlier one of its connection contains a SYN or SYN-ACK.
        ("has_nonstandard_port", "?"),  # Its application protocol was recognised by payload on another port.
        ("is_answered", "?"),
        ("is_established", "?"),  # Payload crossed a TCP connection, which a forged source cannot cause.
        ("is_failed_attempt", "?"),  # A new flow or a probe that exchanged no payload.
        ("has_request", "?"),  # It contains a request or, if its protocol is not decoded, payload from the client.
        ("is_address_claim", "?"),  # ARP or neighbour discovery: the sender asserts that the address is its own.
        ("is_flagged", "?"),  # It is a hit of an open finding.
        ("is_reversed", "?"),  # Client and server are the reverse of the record's source and destination.
    ],
    align=True,
)
"""What the rules derive from the current record."""

RUN_MEMBER = np.dtype([("run", "i4"), ("record", "i4")])
"""One hit: the indices of its run and of its record."""

PREDICTION = np.dtype([("label", "i8"), ("confidence", "f4"), ("novelty", "f4")])
"""The model's output for a record: the hash of an attack class's name or 0, and the novelty score / its threshold."""

SITE_STATE = np.dtype(
    [
        ("flow", FLOW_CONTEXT),
        ("now", "f8"),  # The monotonic clock.
        ("clock_offset_s", "f8"),  # The monotonic clock minus the traffic's clock.
        ("backward_step_s", "f8"),  # The backward clock steps that no forward step has undone.
        ("resumed_at", "f8"),  # When traffic began, or resumed after `IDLE_TIMEOUT_S`.
        ("learned_s", "f8"),
        ("longest_gap_s", "f8"),  # Between two records in training.
        ("peak_unknown_sources", "f4"),  # Over the whole site, in training.
        ("call_number", "i8"),
        ("run_count", "i4"),
        ("member_count", "i4"),
        ("is_learning", "?"),
        ("is_detecting", "?"),  # A watch with a baseline. Without one, only fixed limits and the model report.
        ("has_allowlist", "?"),
        # What the training traffic contained:
        ("has_macs", "?"),
        ("has_operations", "?"),
        ("has_dns", "?"),
    ],
    align=True,
)
