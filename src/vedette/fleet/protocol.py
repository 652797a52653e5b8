"""The messages between a hub and a site. `federation.messages` defines the bodies of a run's requests and replies."""

import json
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from vedette import __version__
from vedette.support.stored_format import RecordSchema

HUB_IDENTITY = "server"
"""FLARE's name for the listening cell, and the common name in the hub's certificate."""
MAX_MESSAGE_BYTES = 2**29
REPORT_INTERVAL_S = 3.0
OFFLINE_TIMEOUT_S = 30.0
"""A site that sends no report for this long is offline, even if its connection is still open."""


class Topic(StrEnum):
    """A message type. The values are sent on the wire, also between different versions, so they do not change."""

    # From a site.
    REPORT = "report"
    FETCH = "fetch"  # Requests the latest model.
    RENEW = "renew"  # The body is a new public key to certify.
    UPLOADING = "uploading"  # A large reply follows, which will delay the site's reports.
    REPLY = "reply"  # Has the tag of its request.
    FAILED = "failed"  # Replaces a reply. The body is the reason for the failure.
    # From the hub.
    HUB_STATUS = "news"
    MODEL = "model"  # The body is a signature followed by the model. The tag is the model number.
    CERTIFICATE = "certificate"
    OPEN = "open"  # The first request of a run. Tags increase from OPEN to CLOSE.
    REQUEST = "ask"
    CLOSE = "close"
    # Local events of the channel, which are never sent.
    CONNECTED = "connected"
    DISCONNECTED = "disconnected"

    @classmethod
    def get_wire_topics(cls) -> list[Topic]:
        return [topic for topic in cls if topic not in (cls.CONNECTED, cls.DISCONNECTED)]


class Envelope(NamedTuple):
    peer: str
    """The identity of the sender of a received message, or of the recipient of an outgoing one."""
    topic: Topic
    body: bytes = b""
    tag: int = 0


BoundedText = Annotated[str, Field(max_length=300)]
ModelNumber = Annotated[int, Field(ge=0, lt=2**31)]


class SiteReport(BaseModel, frozen=True):
    """A site's periodic report. `REPORT_SCHEMA` gives its keys on the wire and in `hub.db`.

    Every field has a default and unknown fields are ignored, so any two versions can exchange reports.
    """

    version: BoundedText = "unknown"
    session: BoundedText = ""
    """A random token that changes with each connection."""
    model_number: ModelNumber | None = None
    """The number of the model in use."""
    last_evaluated_model: ModelNumber = 0
    """The number of the latest model that the site has adopted or declined."""
    bad_signature_model: ModelNumber | None = None
    """The number of a model that the site rejected for an invalid signature."""
    spare_cores: Annotated[float, Field(ge=0, le=4096)] = 0
    unavailable_reason: BoundedText | None = None
    """The reason why the site cannot train now."""
    expires_at: Annotated[float, Field(ge=0, lt=2**35)] | None = None
    """The expiry of the site's certificate, in Unix seconds."""

    def to_json(self) -> str:
        """Return the form in which a site sends the report, and `hub.db` stores it."""
        return json.dumps(REPORT_SCHEMA.encode(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> SiteReport:
        """Invert `to_json`. Raise pydantic's ValidationError if `text` is malformed."""
        return REPORT_SCHEMA.decode(_JSON_OBJECT.validate_json(text))


_JSON_OBJECT = TypeAdapter(dict[str, Any])
REPORT_SCHEMA = RecordSchema(
    SiteReport,
    {
        "version": "version",
        "session": "session",
        "model": "model_number",
        "judged": "last_evaluated_model",
        "forged": "bad_signature_model",
        "spare_cores": "spare_cores",
        "unavailable": "unavailable_reason",
        "expires": "expires_at",
    },
)


class HubStatus(BaseModel, frozen=True):
    """The hub's response to a `SiteReport`. The field names are keys on the wire."""

    version: BoundedText = "unknown"
    model: ModelNumber = 0
    """The number of the latest model, or 0."""
    revoked: bool = False


def is_compatible_version(version: str) -> bool:
    """Return whether `version` has this major and minor version. Steps do not change in patch releases."""
    return version.split(".")[:2] == __version__.split(".")[:2]


def get_training_blocker(report: SiteReport) -> str | None:
    """Return why the online site that sent `report` cannot train with this hub, or None if it can."""
    if is_compatible_version(report.version):
        return report.unavailable_reason
    return f"it runs Vedette {report.version} and the hub runs {__version__}; install the same version on both"
