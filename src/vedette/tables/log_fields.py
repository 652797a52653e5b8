"""Typed access to the columns of a flow log."""

import re

import polars as pl

from vedette.capture.packet import ICMP, ICMPV6, TCP, UDP
from vedette.tables.cells import normalize_text, parse_numbers

ETHERNET_HEADER_BYTES = 14
MAX_TIMESTAMP_S = 4e9

_PROTOCOL_NUMBERS = {
    "icmp": ICMP,
    "igmp": 2,
    "tcp": TCP,
    "udp": UDP,
    "rtp": UDP,  # Argus names these three after the application protocol.
    "rtcp": UDP,
    "udt": UDP,
    "gre": 47,
    "esp": 50,
    "ah": 51,
    "ipv6-icmp": ICMPV6,
    "icmp6": ICMPV6,
    "ospf": 89,
    "pim": 103,
    "vrrp": 112,
    "sctp": 132,
}


def normalize_field_name(name: str) -> str:
    """Return `name` in lower case and without separators, so that `id.orig_h` equals `id_orig_h`."""
    return re.sub(r"[\W_]", "", name.lower())


def parse_protocols(texts: pl.Series) -> pl.Series:
    """Return the IP protocol number of each name or number in `texts`, or null if it is unknown."""
    names = texts.str.strip_chars().str.to_lowercase()
    return names.replace_strict(_PROTOCOL_NUMBERS, default=names.cast(pl.UInt8, strict=False), return_dtype=pl.UInt8)


class LogFields:
    """The columns of `rows`. Each getter takes alternative names, and a missing column is all null."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._row_count = rows.height
        self._columns = {normalize_field_name(column.name): column for column in reversed(rows.get_columns())}
        self.read_names: set[str] = set()
        """The names of the columns that a getter has read."""

    def __contains__(self, name: str) -> bool:
        return normalize_field_name(name) in self._columns

    def _get_columns(self, names: tuple[str, ...]) -> list[pl.Series]:
        columns = [self._columns[normalize_field_name(name)] for name in names if name in self]
        self.read_names.update(column.name for column in columns)
        return columns or [pl.repeat(None, self._row_count, dtype=pl.String, eager=True)]

    def get_text(self, *names: str) -> pl.Series:
        texts = (column if column.dtype == pl.String else normalize_text(column) for column in self._get_columns(names))
        return pl.select(pl.coalesce(texts)).to_series()

    def get_number(self, *names: str) -> pl.Series:
        """Return the column as floats. Values outside 0 to 1e18 become null."""
        numbers = pl.select(pl.coalesce(map(parse_numbers, self._get_columns(names)))).to_series()
        return numbers.set(((numbers < 0) | (numbers > 1e18)).fill_null(False), None)

    def get_time(self, *names: str) -> pl.Series:
        """Return the column in Unix seconds. It may hold seconds, milliseconds or year-first dates, by default UTC."""
        seconds = self.get_number(*names)
        seconds = seconds.zip_with((seconds < MAX_TIMESTAMP_S).fill_null(True), seconds / 1000)
        for zone_format in ("%#z", ""):
            if seconds.has_nulls():
                texts = self.get_text(*names)
                if not (zone_format and texts.str.contains("T", literal=True).all()):
                    texts = texts.str.strip_chars().str.replace(r"^(\d{4})[-/](\d\d)[-/](\d\d)[ T.]", "$1-$2-${3}T")
                datetimes = texts.str.to_datetime(f"%Y-%m-%dT%H:%M:%S%.f{zone_format}", time_unit="us", strict=False)
                seconds = seconds.fill_null(datetimes.dt.epoch("us") / 1e6)
        return seconds
