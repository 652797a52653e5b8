"""Parsers of JSON logs: Zeek's conn.log, the flow events of Suricata's EVE, and nfdump's records."""

import json
import re
from collections import Counter

import polars as pl

from vedette.tables.cells import deduplicate_names
from vedette.tables.files import MAX_LINE_BYTES

MAX_KEYS = 200
MAX_BRACKETS = 200
"""A line with more objects and arrays than this is not a flow record, and could overflow the parser's stack."""

_ZEEK_KEYS = """ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state
    history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"""
_EVE_KEYS = "timestamp src_ip src_port dest_ip dest_port proto app_proto icmp_type icmp_code vlan"
_EVE_OBJECTS = {
    "flow": "pkts_toserver pkts_toclient bytes_toserver bytes_toclient start end state reason",
    "tcp": "tcp_flags_ts tcp_flags_tc state",
    "ether": "src_macs dest_macs",
}
_NFDUMP_KEYS = """first last t_first t_last proto src4_addr dst4_addr src6_addr dst6_addr src_port dst_port icmp_type
    icmp_code tcp_flags in_packets in_bytes out_packets out_bytes src_vlan"""
_SAMPLE_LINES = 50
_EVENT_KEY = r'"(?:event_type|conn_state)"'
_EMBEDDED_EVENT = r'("[^"\\]*\{\s*\\"(?:[^"\\]|\\.)*")'
"""Matches a JSON string that contains a JSON object."""


def _parse_object(line: str) -> dict[str, object] | None:
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _format_value(value: object) -> str | None:
    text = value if isinstance(value, str) else None if value is None else json.dumps(value)
    return text and text.encode(errors="replace").decode()


def _find_event_path(value: object) -> str | None:
    """Return the JSONPath suffix of the event in `value`: empty for `value` itself, and None if it holds no event."""
    if not isinstance(value, dict):
        return None
    if "event_type" in value or "conn_state" in value:
        return ""
    for key, member in value.items():
        if re.fullmatch(r"[\w@.-]+", key, re.ASCII) and (path := _find_event_path(member)) is not None:
            return f"['{key}']{path}"
    return None


def _unwrap_events(lines: pl.Series, has_escapes: bool) -> pl.Series:
    """Return the event in each of `lines`, without a syslog header or the JSON envelope of a log shipper."""
    if has_escapes and not (is_bare := lines.str.contains(_EVENT_KEY)).all():
        embedded = lines.set(is_bare, None).str.extract(_EMBEDDED_EVENT).str.json_path_match("$")
        lines = embedded.str.strip_chars().fill_null(lines)
    if not lines.str.starts_with("{").all():
        lines = lines.str.replace(r'^.*?(\{\s*")', "$1")
    sample = lines.head(_SAMPLE_LINES)
    for line in sample.filter(sample.str.contains(_EVENT_KEY)).head(1):
        if line.count("{") + line.count("[") <= MAX_BRACKETS and (path := _find_event_path(_parse_object(line))):
            lines = lines.str.json_path_match(f"${path}").fill_null(lines)
    return lines


class JsonLogParser:
    """Parses one log, block by block, into String columns such as `id.orig_h` or `flow.start`."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts

    def parse_block(self, block: bytes) -> list[pl.DataFrame]:
        """Return the flows in `block`, which consists of whole lines. Skipped lines are added to `counts`."""
        lines = pl.Series([block.decode(errors="replace")]).str.split("\n").explode().str.strip_chars()
        lines = _unwrap_events(lines.filter(lines != ""), has_escapes=b"\\" in block)
        is_event = lines.str.contains('"event_type"', literal=True)
        is_flow = lines.str.contains(r'"event_type"\s*:\s*"flow"') if is_event.any() else is_event
        self._counts["events other than flows, skipped"] += int((is_event & ~is_flow).sum())
        connections = lines.filter(~is_event & lines.str.contains('"conn_state"', literal=True))
        self._counts["lines that are not connections, skipped"] += int((~is_event).sum()) - len(connections)
        if not connections.str.contains('"id.orig_h"', literal=True).all():  # Zeek's scope separator is configurable.
            connections = connections.str.replace_all(r'"id.((?:orig|resp)_[hp])"', '"id.$1"')
        frames = (
            self._decode_lines(lines.filter(is_flow), _EVE_KEYS, _EVE_OBJECTS),
            self._decode_lines(connections, _ZEEK_KEYS, {}),
        )
        return [frame for frame in frames if frame.height]

    def _decode_lines(self, lines: pl.Series, standard_keys: str, nested_keys: dict[str, str]) -> pl.DataFrame:
        """Return a column for each of `standard_keys`, each other top-level key, and each member in `nested_keys`."""
        shallow = lines.filter(lines.str.len_bytes() < 2 * MAX_BRACKETS)
        if len(shallow) < len(lines):
            shallow = lines.filter(lines.str.count_matches(r"[\[{]") <= MAX_BRACKETS)
        # Additional keys, such as labels, occur on every line, so a sample finds them.
        sample = filter(None, map(_parse_object, shallow.gather_every(len(shallow) // _SAMPLE_LINES + 1)))
        sampled_keys = [
            key for line in sample for key, value in line.items() if not isinstance(value, dict) and key.isprintable()
        ]
        keys = [key for key in dict.fromkeys([*standard_keys.split(), *sampled_keys]) if key not in nested_keys][
            :MAX_KEYS
        ]
        paths = [(key,) for key in keys] + [(key, part) for key, parts in nested_keys.items() for part in parts.split()]
        fields = dict.fromkeys(keys, pl.String) | {
            key: pl.Struct(dict.fromkeys(parts.split(), pl.String)) for key, parts in nested_keys.items()
        }
        names = deduplicate_names(".".join(path) for path in paths)
        try:
            if not (shallow.str.starts_with("{") & shallow.str.ends_with("}")).all():
                raise pl.exceptions.ComputeError("not an object")
            decoded = shallow.str.json_decode(pl.Struct(fields))
            columns = [
                decoded.struct[path[0]] if len(path) == 1 else decoded.struct[path[0]].struct[path[1]] for path in paths
            ]
            frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        except pl.exceptions.PolarsError:
            rows = [
                [_format_value(_get_nested_value(line, path)) for path in paths]
                for line in filter(None, map(_parse_object, shallow))
            ]
            frame = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
        self._counts["lines that are not a whole JSON object, skipped"] += len(lines) - frame.height
        return frame


class NfdumpJsonParser(JsonLogParser):
    """Parses nfdump's flat JSON objects, which may be in an array and span lines and blocks."""

    _incomplete_object = b""

    def parse_block(self, block: bytes) -> list[pl.DataFrame]:
        objects, brace, remainder = (self._incomplete_object + block).rpartition(b"}")
        self._incomplete_object = remainder[-MAX_LINE_BYTES:]
        texts = pl.Series([(objects + brace).decode(errors="replace")]).str.extract_all(r"\{[^{}]*\}")[0]
        frame = self._decode_lines(texts, _NFDUMP_KEYS, {})
        # nfdump's `label` is the name of a filter, and `<none>` without one.
        if "label" in frame.columns and (frame["label"] == "<none>").all():
            frame = frame.drop("label")
        return [frame] if frame.height else []


def _get_nested_value(value: object, path: tuple[str, ...]) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
