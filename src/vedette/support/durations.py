"""Parsing and formatting of durations such as `90s`, `15m`, `24h`, `1h30m` and `7 days`."""

import re

from vedette.support.errors import UserError
from vedette.support.plurals import format_count

_UNIT_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_ALIAS_SECONDS = {"min": 60, "mins": 60, "sec": 1, "secs": 1, "hr": 3_600, "hrs": 3_600} | {
    alias: unit_seconds for unit, unit_seconds in _UNIT_SECONDS.items() for alias in (unit[0], unit, f"{unit}s")
}
_TERM_PATTERN = r"(\d{1,9}(?:\.\d+)?) ?([a-z]+) ?"
_MAX_DURATION_S = 100 * 365 * 86_400


def parse_duration(text: str) -> float:
    """Return the duration `text` in seconds. Raise UserError unless it has a unit and is positive, up to 100 years."""
    normalized = " ".join(text.lower().split())
    terms = re.findall(_TERM_PATTERN, normalized) if re.fullmatch(f"(?:{_TERM_PATTERN}){{1,5}}", normalized) else []
    seconds = sum(float(number) * _ALIAS_SECONDS.get(unit, float("nan")) for number, unit in terms)
    if not 0 < seconds <= _MAX_DURATION_S:
        raise UserError(
            f"{text[:40]!r} is not a length of time. Give a number and a unit, such as 90s, 15m, 24h or 7d."
        )
    return seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives at least 2: `45 seconds`, `90 minutes`, `3 days`."""
    unit = next(
        (unit for unit, unit_seconds in _UNIT_SECONDS.items() if unit != "week" and seconds >= 2 * unit_seconds),
        "second",
    )
    return format_count(round(seconds / _UNIT_SECONDS[unit]), unit)
