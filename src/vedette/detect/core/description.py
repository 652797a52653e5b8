"""The input and the result of a kind's `describe` function."""

import math
from typing import NamedTuple

from vedette.detect.core.hits import Hit, HitEndpoint, build_party
from vedette.detect.core.selector import TrafficExtent
from vedette.detect.core.state import MULTICAST
from vedette.detect.incident import Evidence
from vedette.protocols.registry import PROTOCOLS
from vedette.protocols.services import get_service_name
from vedette.support.plurals import format_count
from vedette.support.timestamps import to_utc_datetime

_IRREGULAR_SINGULARS = {
    "addresses": "address",
    "writes and commands": "write or command",
    "bytes sent": "byte sent",
    "bytes received": "byte received",
}


class Description(NamedTuple):
    """The kind-specific part of a finding."""

    sentence: str
    evidence: list[Evidence]
    is_about_flow: bool = True  # If not, the finding omits the record's ports and IP protocol.
    has_target: bool = True  # If not, the hit's target is only an example.
    identifies_sender: bool = False  # If not, a note on the true sender is appended when the source is spoofed.


def _format_endpoint(endpoint: HitEndpoint, multicast_name: str) -> str:
    return multicast_name if endpoint.device_key == MULTICAST else build_party(endpoint).name


class HitText:
    """A `hit` and the `extent` of its traffic, with their parts as text. `class_name` is set for a classifier's hit."""

    def __init__(self, hit: Hit, extent: TrafficExtent, class_name: str) -> None:
        self.hit, self.extent, self.class_name = hit, extent, class_name
        self.source = _format_endpoint(hit.source, "an unnamed station")
        self.target = _format_endpoint(hit.target, "everyone")
        self.service, self.protocol = get_service_name(hit.service, hit.application), PROTOCOLS[hit.application]

    def format_count(self, plural_noun: str) -> str:
        """Return the extent's count as `43 connections` or, for a lower bound, `at least 43 connections`."""
        singular_noun = _IRREGULAR_SINGULARS.get(plural_noun, plural_noun.removesuffix("s"))
        count = format_count(self.extent.count or 0, singular_noun, plural_noun)
        return count if self.extent.is_exact else f"at least {count}"

    def format_period(self) -> str:
        """Return the extent's duration, rounded up to seconds or, beyond 600 s, to minutes."""
        duration_s = self.extent.end - self.extent.start
        unit_s, unit = (1, "second") if duration_s <= 600 else (60, "minute")
        return format_count(max(math.ceil(duration_s / unit_s), 1), unit)

    def build_count_evidence(self, name: str, usual: float | str | None, unit: str = "") -> list[Evidence]:
        """Return the extent's count under `name`, and the period that it is measured over."""
        extent = self.extent
        times = (f"{to_utc_datetime(time):%Y-%m-%d %H:%M:%S.%f}" for time in (extent.start, extent.end))
        return [
            Evidence(name if extent.is_exact else f"{name}, at least", extent.count or 0, usual, unit),
            Evidence("period", f"{' to '.join(times)} UTC"),
        ]
