"""The types with which a protocol's module declares its ports, role, operations, decoder and recogniser."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from vedette.kernels.primitives import Bytes, StructRow

MALFORMED = 0
"""A decoder's result for bytes that are not a message of its protocol."""

NO_MATCH, PROTOCOL_MATCH, REQUEST_MATCH = range(3)
"""A recogniser's results: no evidence; a message of its protocol; a message that only a master sends."""

MAX_OPERATIONS = 63
"""The limit per protocol, because each operation is one bit of an int64."""

MAX_CODE = 0x3FF
"""The largest operation code. A decoder uses codes above 0xFF for operations that share one code on the wire."""

ORDINARY, BACKGROUND, INDUSTRIAL, LOGIN, WEB = range(5)
"""Service roles, which select the rules and thresholds for a service.

`BACKGROUND` is traffic that any host sends routinely, such as name resolution and discovery. `INDUSTRIAL` enables the
rules for masters and outstations, `LOGIN` is interactive remote access, and `WEB` is HTTP.
"""


class OperationKind(StrEnum):
    READ = "read"
    WRITE = "write"
    CONTROL = "control"  # Operates, restarts, reprograms or disconnects a device.
    ERROR = "error"
    HOUSEKEEPING = "housekeeping"  # Session setup, keep-alives, acknowledgements and replies.
    OTHER = "other"


READ, WRITE, CONTROL, ERROR, HOUSEKEEPING, OTHER = OperationKind


class Operation(NamedTuple):
    name: str
    kind: OperationKind
    codes: tuple[int, ...] = ()


def declare_operations(**declarations: tuple[OperationKind, int | Iterable[int]]) -> tuple[Operation, ...]:
    """Return the operation `other`, followed by one for each `name=(kind, codes)`.

    An operation's position is its bit in the masks that records and baselines store, so add new ones at the end.
    """
    operations = [
        Operation(name, kind, (codes,) if isinstance(codes, int) else tuple(codes))
        for name, (kind, codes) in declarations.items()
    ]
    return (Operation("other", OTHER), *operations)


def build_operation_bits(operations: tuple[Operation, ...]) -> np.ndarray:
    """Return a lookup table from code to operation bit. An undeclared code gives `other`, and `ABSENT` gives 0."""
    table = np.ones(MAX_CODE + 2, np.int64)
    for bit, operation in enumerate(operations):
        table[list(operation.codes)] = 1 << bit
    table[-1] = 0
    return table


@dataclass(frozen=True)
class ServiceSpec:
    """A service with its standard ports."""

    name: str
    role: int = ORDINARY
    tcp_ports: tuple[int, ...] = ()
    udp_ports: tuple[int, ...] = ()
    ether_types: tuple[int, ...] = ()
    port_names: Mapping[int, str] = field(default_factory=dict)
    """The names to show instead of `name` for some of the ports."""
    identifies_server: bool = True
    """Whether a registered port of this service counts like a well-known one when the meter infers the server."""


@dataclass(frozen=True, kw_only=True)
class ProtocolSpec(ServiceSpec):
    """A service whose messages are decoded."""

    title: str
    """The name in sentences and headings."""
    operations: tuple[Operation, ...] = ()
    decoder: Callable[[Bytes, StructRow], int] | None = None
    """`decoder(message, packet)` decodes the message at the start of `message`, and returns its size or `MALFORMED`.

    It sets `packet.message_operations`, and `message_unit` and `message_target` if the message has them. The bytes may
    end before the message does. If they end before its size is known, it returns any size above `len(message)`.
    """
    recogniser: Callable[[Bytes, StructRow], int] | None = None
    """`recogniser(payload, packet)` matches a TCP or UDP payload on any port. Random bytes must give `NO_MATCH`."""
    needs_direction: bool = False
    """Whether a `REQUEST_MATCH` from `recogniser` overrides the `packet.is_to_server` that the ports imply."""
    outstation_requests: tuple[str, ...] = ()
    """The read, write and control operations that do not identify their sender as a master."""

    @property
    def is_industrial(self) -> bool:
        return self.role == INDUSTRIAL

    def get_operation_mask(self, *kinds: OperationKind) -> int:
        """Return the bit mask of all operations of these `kinds`."""
        return sum(1 << bit for bit, operation in enumerate(self.operations) if operation.kind in kinds)

    def encode_operation_names(self, names: Iterable[str]) -> int:
        """Return the bit mask of the operations called `names`. Unknown names are ignored."""
        selected = set(names)
        return sum(1 << bit for bit, operation in enumerate(self.operations) if operation.name in selected)

    def get_operation_names(self, mask: int) -> list[str]:
        """Return the names of the operations whose bits are set in `mask`."""
        return [operation.name for bit, operation in enumerate(self.operations) if int(mask) >> bit & 1]
