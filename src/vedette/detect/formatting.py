"""Formats evidence for alerts, the console and the terminal."""

import math

from vedette.detect.incident import Evidence
from vedette.support.plurals import format_count

_COUNTABLE_UNITS = ("bytes", "flows", "hosts", "messages", "packets", "services", "targets", "units")


def format_amount(value: float | str, unit: str = "") -> str:
    """Return `value` with its `unit`, as in `1,250 packets` or `0.0312 s`. A string is returned unchanged."""
    if isinstance(value, str):
        return value
    number = f"{value:,.0f}" if math.isfinite(value) and abs(value) >= 100 else f"{value:.3g}"
    if number == "1" and unit in _COUNTABLE_UNITS:
        return format_count(1, unit.removesuffix("s"))
    return f"{number} {unit}".rstrip()


def format_evidence(evidence: Evidence) -> str:
    usual = "" if evidence.usual is None else f" (usual: {format_amount(evidence.usual, evidence.unit)})"
    return f"{evidence.name}: {format_amount(evidence.observed, evidence.unit)}{usual}"
