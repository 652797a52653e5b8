"""Normalization of the names, labels and addresses that an operator enters."""

import unicodedata
from contextlib import suppress

from vedette.meter.addresses import format_ip, format_mac, parse_ip, parse_mac
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable

MAX_NAME_LENGTH = 120


def normalize_line(text: str, description: str) -> str:
    """Return `text` as one printable line. If it is too long, raise a UserError that calls it `description`."""
    if len(text) > MAX_NAME_LENGTH:
        raise UserError(f"The {description} has {len(text):,} characters. Shorten it to {MAX_NAME_LENGTH} or fewer.")
    return escape_unprintable(" ".join(text.split()))


def fold_case(text: str) -> str:
    """Return `text` in a form that ignores case and Unicode composition. SQLite's `lower` handles only ASCII."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def normalize_address(text: str) -> str | None:
    """Return the IP or MAC address `text` in canonical form, or None if it is neither."""
    with suppress(ValueError):
        return format_ip(*parse_ip(text.strip()))
    with suppress(ValueError):
        return format_mac(parse_mac(text))
    return None


def require_address(text: str) -> str:
    """Return `normalize_address(text)`. Raise UserError if `text` is no address."""
    if (address := normalize_address(text)) is None:
        raise UserError(f"{text[:60]!r} is not an IP or MAC address. Give one such as 192.168.1.20.")
    return address
