"""Label files for captures: rows of `start,end,address,label`, and their application to flow records."""

import re
from collections import Counter
from datetime import UTC, datetime
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from vedette.meter.addresses import parse_ip, parse_mac
from vedette.meter.records import Records
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.tables.cells import concat_blocks, normalize_column_name
from vedette.tables.class_names import is_benign, normalize_class_name, normalize_labels
from vedette.tables.delimited import read_delimited_blocks
from vedette.tables.files import detect_format
from vedette.tables.layout import detect_layout

MAX_SPANS = 100_000
BENIGN, IGNORE = "benign", "ignore"

_COLUMN_PATTERNS = {
    "start": r"(start|begin|from)_?(time)?",
    "end": r"(end|stop|to|until)_?(time)?",
    "address": r"(ip|mac)?_?(address|addr)|ip|mac|host",
    "label": r"label|class|attack|kind",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_TIME_FORMAT_HINT = "Write Unix seconds, or an ISO time such as 2024-02-01T13:30:00Z."
_MAX_TIME_OFFSET_S = 20 * 365 * 86_400
"""Labels further from the traffic than this are spreadsheet serial dates, or are relative to the first packet."""
_MAX_TIMESTAMP_S = 1e11  # The year 5138. A greater timestamp is in milliseconds or a finer unit.


class LabelSpan(NamedTuple):
    """One row of a label file. `start` and `end` are Unix seconds."""

    start: float
    end: float
    label: str
    mac: int | None = None
    ip_range: tuple[tuple[int, int], tuple[int, int]] | None = None
    """The first and last address, as (high, low) 64-bit words. Without this and `mac`, every device matches."""


def _normalize_to_iso(text: str) -> str:
    """Rewrite the date and time in `text` in ISO 8601 form, if its field order is unambiguous."""
    text = re.sub(r"\s*(UTC|GMT)$", "Z", re.sub(r"\s*(UTC|GMT)(?=[-+])", "", text.upper()))
    for month_number, month in enumerate(_MONTHS, 1):
        text = re.sub(
            rf"^(?:(\d\d?)[- ]{month}[A-Z]*[- ]|{month}[A-Z]* +(\d\d?), )(?=\d{{4}})", rf"\1\2.{month_number}.", text
        )
    text = re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4}),?", r"\3-\2-\1", text)
    text = re.sub(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)", lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text)
    return re.sub(r" +(?=[-+Z])", "", re.sub(r" +(\d):", r" 0\1:", text))


def _parse_timestamp(text: str, counts: Counter[str]) -> float:
    """Return `text` in Unix seconds. Raise ValueError if it is invalid, ambiguous or rounded."""
    if match := re.fullmatch(r"\+?(\d{1,20})(?:[.,]|\b|(?=e))(\d*)(e\+?\d\d?)?", text, re.IGNORECASE):
        seconds = float(text.replace(",", "."))
        if match[3] and seconds > 1e9 and len(match[1] + match[2]) < 8:
            raise ValueError(f"the time '{text}' was rounded by a spreadsheet. Save all of its digits.")
        while seconds > _MAX_TIMESTAMP_S:
            seconds /= 1000
        return seconds
    if re.fullmatch(r"\d{1,3}([,.' ]\d{3}){3}([.,]\d+)?", text):
        return float(re.sub(r"[,.' ](?=\d{3}\D|\d{3}$)", "", text, count=3).replace(",", "."))
    try:
        parsed_time = datetime.fromisoformat(_normalize_to_iso(text))
    except ValueError:
        problem = "may have the day or the month first" if re.match(r"\d\d?[-/]\d\d?[-/]\d", text) else "is not a time"
        raise ValueError(f"'{text}' {problem}. {_TIME_FORMAT_HINT}") from None
    counts["label times without a zone, read as UTC"] += parsed_time.tzinfo is None
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()


def _parse_span(start: str, end: str, address: str, label: str, counts: Counter[str]) -> LabelSpan:
    if not label:
        raise ValueError(f"it has no label. Name the attack, or write '{IGNORE}'.")
    span = LabelSpan(_parse_timestamp(start, counts), _parse_timestamp(end, counts), label)
    if span.end < span.start:
        raise ValueError(f"it ends ({end}) before it starts ({start}). Swap them.")
    if address.lower() in ("*", "any", "all"):
        return span
    try:
        network = ip_network(address, strict=False)
        return span._replace(ip_range=(parse_ip(str(network[0])), parse_ip(str(network[-1]))))
    except ValueError:
        if re.fullmatch(r"(\w\w[:-]){5}\w\w|(\w{4}\.?){3}", address) and not re.search("(?i)[^0-9a-f:.-]", address):
            return span._replace(mac=parse_mac(address))
    raise ValueError(f"'{address}' is not an address. Write an IP or MAC address, a network such as 10.0.0.0/24, or *.")


def read_spans(path: Path, counts: Counter[str]) -> list[LabelSpan]:
    """Return the rows of the label file `path`. With a header, its four columns may be in any order, among others."""
    if detect_format(path) != "delimited":
        raise UserError(f"{path} is not a label file. Expected CSV with the columns {format_list(_COLUMN_PATTERNS)}.")
    layout = detect_layout(path, [tuple(_COLUMN_PATTERNS)])
    column_names = {}
    for field_name, pattern in _COLUMN_PATTERNS.items():
        matching_names = [name for name in layout.column_names if re.fullmatch(pattern, normalize_column_name(name))]
        if not matching_names:
            raise UserError(
                f"{path} has no column '{field_name}', only {format_list(layout.column_names)}. "
                f"Expected {format_list(_COLUMN_PATTERNS)}."
            )
        column_names[field_name] = min(matching_names, key=lambda name: normalize_column_name(name) != field_name)
    blocks = []
    for block in read_delimited_blocks(path, layout, counts, is_verbatim=lambda name: True):
        blocks.append(block.select(column_names.values()))
        if sum(map(len, blocks)) > MAX_SPANS:
            raise UserError(f"{path} has over {MAX_SPANS:,} rows, which is the limit. Merge adjacent spans.")
    if not blocks:
        return []
    frame = concat_blocks(blocks)
    spans = []
    for row_number, row in enumerate(
        frame.with_columns(normalize_labels(frame[column_names["label"]])).fill_null("").rows(), 1
    ):
        start, end, address, label = (" ".join(normalize("NFKC", cell).split()) for cell in row)
        try:
            spans.append(_parse_span(start, end, address, label, counts))
        except ValueError as error:
            raise UserError(f"{path}, row {row_number} of the labels: {error}") from None
    return spans


def _match_address(identity: np.ndarray, span: LabelSpan) -> np.ndarray:
    """Return a mask of the records in `identity` whose source or destination matches the address of `span`."""
    if span.mac is not None:
        return (identity["src_mac"] == span.mac) | (identity["dst_mac"] == span.mac)
    if span.ip_range is None:
        return np.ones(len(identity), bool)
    (first_hi, first_lo), (last_hi, last_lo) = span.ip_range
    src, dst = (
        (identity[hi] >= first_hi) & (identity[hi] <= last_hi) & (identity[lo] >= first_lo) & (identity[lo] <= last_lo)
        for hi, lo in (("src_hi", "src_lo"), ("dst_hi", "dst_lo"))
    )
    return src | dst


def check_span_times(spans: list[LabelSpan], records: Records, path: Path) -> None:
    """Warn if no span overlaps the time range of `records`, or raise UserError beyond `_MAX_TIME_OFFSET_S`.

    A small offset is not an error, because several sites may share one label file.
    """
    first, last = float(records["start"].min()), float(records["end"].max())
    offset_s = min((max(span.start - last, first - span.end) for span in spans), default=0)
    if offset_s > 0:
        message = (
            f"No row of {path} falls within the traffic, which runs from {_format_timestamp(first)} "
            f"to {_format_timestamp(last)}. Its first row starts at {_format_timestamp(spans[0].start)}. "
            "Check the times; those without a zone are read as UTC."
        )
        if offset_s > _MAX_TIME_OFFSET_S:
            raise UserError(message)
        log.warning(escape_unprintable(message))


def _format_timestamp(seconds: float) -> str:
    return f"{np.datetime64(int(seconds), 's')}Z"


def label_records(records: Records, spans: list[LabelSpan], counts: Counter[str]) -> pl.Series:
    """Return each record's class: the label of a span that it overlaps, or else benign. Null for `ignore`.

    Where spans overlap, `ignore` takes precedence, and otherwise the later row.
    """
    order = np.argsort(records["start"], kind="stable")
    identity = records.identity[order]
    starts, max_ends = np.ascontiguousarray(identity["start"]), np.maximum.accumulate(identity["end"])
    names: dict[str | None, int] = {BENIGN: 0}
    codes = np.zeros(len(records), np.int32)
    for span in sorted(spans, key=lambda span: normalize_class_name(span.label) == IGNORE):
        candidates = slice(np.searchsorted(max_ends, span.start), np.searchsorted(starts, span.end, "right"))
        rows = order[candidates][
            (identity[candidates]["end"] >= span.start) & _match_address(identity[candidates], span)
        ]
        name = None if normalize_class_name(span.label) == IGNORE else BENIGN if is_benign(span.label) else span.label
        codes[rows] = names.setdefault(name, len(names))
        counts["rows of the label file that match no flow record"] += len(rows) == 0
    return pl.Series("label", list(names), pl.String).gather(codes)
