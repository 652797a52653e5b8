"""Conversion and formatting of Unix timestamps."""

from datetime import UTC, datetime
from typing import overload

_MAX_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def to_utc_datetime(timestamp: float) -> datetime:
    """Return `timestamp` in UTC, clamped to the years 1970 to 9999 because a capture's clock can be wrong."""
    return datetime.fromtimestamp(min(max(timestamp, 0), _MAX_TIMESTAMP), UTC)


def format_local_time(timestamp: float) -> str:
    """Format `timestamp` in the local time zone, as in `2030-01-31 18:00:00 CET`."""
    return f"{to_utc_datetime(timestamp).astimezone():%Y-%m-%d %H:%M:%S %Z}"


@overload
def format_iso_time(timestamp: float) -> str: ...
@overload
def format_iso_time(timestamp: None) -> None: ...
def format_iso_time(timestamp: float | None) -> str | None:
    """Format `timestamp` in UTC, as in `2030-01-31T17:00:00Z`. None stays None."""
    return None if timestamp is None else f"{to_utc_datetime(timestamp):%Y-%m-%dT%H:%M:%SZ}"
