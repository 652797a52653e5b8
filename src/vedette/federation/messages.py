"""The messages that a hub and a site exchange during a run."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from vedette.support.bundle import Arrays
from vedette.tables.options import ReadOptions

PROTOCOL_VERSION = 3
"""Raise it when a field of these messages changes. A message of any other version is refused."""
MIN_SITE_ROWS = 100
"""A site with fewer distinct rows is *small*: it takes part, but does not count towards `SitePolicy.min_sites`."""


type PortableOptions = dict[str, str | tuple[str, ...] | None]


def get_portable_options(read_options: ReadOptions) -> PortableOptions:
    """Return the read options that are valid on another machine: the names of columns, classes and the data set."""
    return {name: getattr(read_options, name) for name in ("label", "drop", "keep", "dataset", "benign")}


@dataclass(frozen=True)
class SitePolicy:
    """What a site allows a hub to request. Each field is a key under `[policy]` in the site's `vedette.toml`."""

    allow_each: bool = False
    """Whether to send unmasked replies, which screening and asynchronous rounds need."""
    min_sites: int = 3
    """The minimum number of sites with `MIN_SITE_ROWS` distinct rows that a sum must cover."""
    max_message_mb: int = 256
    """The maximum size of a request or a reply, in megabytes."""


@dataclass(frozen=True)
class SiteMetadata:
    """A site's reply to the request that opens a run. It contains no row count and no feature value."""

    public_key: str
    """The X25519 key in hexadecimal, followed by `SMALL_SITE_SUFFIX` if the site is small."""
    policy: SitePolicy
    columns: dict[str, Literal["number", "category", "empty"]]
    classes: tuple[str, ...]
    benign: tuple[str, ...]
    read_options: PortableOptions
    feature_version: int | None
    spare_cores: float
    """The number of CPU cores that the site offers for training."""


@dataclass(frozen=True)
class SiteRequest:
    kind: Literal["open", "sum", "each"]
    call_id: int
    """Increases with every request of a run, and is the nonce of the masks."""
    step: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    site_count: int = 1
    """The number of sites that a sum covers."""
    peer_keys: tuple[str, ...] = ()
    """The public keys of the sites with which to mask. If it is empty, the reply is unmasked."""
    seed: int | None = None
    """The run's seed, in the request that opens it."""
    dropout_count: int = 0
    """The number of sites that have dropped out of the run so far."""

    @property
    def size_bytes(self) -> int:
        return sum(
            value.nbytes if isinstance(value, np.ndarray) else len(str(value)) for value in self.arguments.values()
        )


@dataclass(frozen=True)
class SiteReply:
    call_id: int
    arrays: Arrays = field(default_factory=dict)
    metadata: SiteMetadata | None = None
    refusal: str | None = None
    """Why the reply has no result. A transport also uses it to report that the site is unreachable."""

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())
