"""Classification of input files by their content, and selection of the files that a command reads."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from vedette.capture.files import is_pipe
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, format_list, log
from vedette.tables.files import HEAD_BYTES, detect_format, open_as_utf8
from vedette.tables.layout import detect_layout
from vedette.tables.log_records import has_flow_log_columns

InputKind = Literal["capture", "log", "table", "other log", "empty"]
LogSyntax = Literal["zeek", "json lines", "nfdump json", "delimited"]

_SKIP_REASONS: dict[InputKind, str] = {
    "log": "flow logs, among captures",
    "table": "neither captures nor flow logs",
    "other log": "Zeek logs other than conn.log",
    "empty": "empty",
}
_DOCUMENTATION_NAMES = re.compile(r"readme|licen[cs]e|.*\.md$", re.IGNORECASE)
_ZEEK_FIELDS = re.compile(rb"^#fields\W.*", re.MULTILINE)
# The optional backslashes match a key of an event that is a string inside a log shipper's envelope.
_JSON_LOG_KEY = re.compile(rb'"(?:event_type|conn_state|id.orig_h|_path)\\?"\s*:')
_JSON_FLOW_KEY = re.compile(rb'"(?:event_type|conn_state)\\?"\s*:')
_JSON_LOG_PATH = re.compile(rb'"_path\\?"\s*:\s*\\?"(\w+)')
_NFDUMP_JSON = re.compile(rb'\[?\s*\{[^{}]*"src[46]_addr"\s*:')
_NFDUMP_TEXT_HEADER = re.compile(rb"Date (?:first seen|flow start) {2}[^,;\t\n]* Src IP Addr:Port ")
_SOURCE_ADDRESS_NAME = re.compile(rb"\b(?:sa|src.?addr|id.orig.h)\b", re.IGNORECASE)
_IP_ADDRESS = re.compile(rb"\d\.\d+\.\d+\.\d|::|(?::[0-9a-f]{1,4}){7}")
# The zeek-long-connections package repeats open connections in a log with the fields of conn.log.
_LONG_CONNECTIONS_PATH = re.compile(rb"^#path\Wconn_long\b", re.MULTILINE)
_CONN_SUMMARY_PREFIX = b">== "
_HEADER_BYTES = 16 << 10
_MAX_LISTED_FILES = 1000


def _read_head(path: Path) -> bytes:
    with open_as_utf8(path) as stream:
        return stream.read(HEAD_BYTES).lstrip()


def detect_log_syntax(path: Path) -> LogSyntax | None:
    """Return the syntax of the log or flow export `path`, or None if it is another kind of file."""
    file_format = detect_format(path)
    if file_format not in ("zeek", "json", "delimited"):
        return None
    if file_format == "zeek":
        return "zeek"
    head = _read_head(path)
    if _NFDUMP_JSON.match(head):
        return "nfdump json"
    if re.match(rb"\[\s*\{", head):
        raise UserError(f"{path} is one JSON array. Expected one JSON object on each line, as `jq -c '.[]'` writes.")
    if _NFDUMP_TEXT_HEADER.match(head):
        raise UserError(f"{path} is nfdump's fixed-width output. Export it with `nfdump -o json` or `nfdump -o csv`.")
    if _JSON_LOG_KEY.search(head) and (file_format == "json" or _JSON_FLOW_KEY.search(head)):
        return "json lines"
    if file_format == "delimited" and _SOURCE_ADDRESS_NAME.search(head, 0, _HEADER_BYTES) and _IP_ADDRESS.search(head):
        return "delimited" if has_flow_log_columns(detect_layout(path).column_names) else None
    return None


def detect_input_kind(path: Path) -> InputKind:
    """Return the kind of the file `path`. Standard input (`-`) and pipes cannot be reread, and count as captures."""
    if is_pipe(path) or (file_format := detect_format(path)) == "capture":
        return "capture"
    if file_format not in ("zeek", "json", "delimited"):
        return "table"
    if not (head := _read_head(path)):
        return "empty"
    match detect_log_syntax(path):
        case None:
            return "other log" if head.startswith(_CONN_SUMMARY_PREFIX) else "table"
        case "zeek":
            headers = _ZEEK_FIELDS.findall(head)
            has_flows = not headers or any(b"conn_state" in header for header in headers)
            return "log" if has_flows and not _LONG_CONNECTIONS_PATH.search(head) else "other log"
        case "json lines":
            # In a stream of several Zeek logs, the first connection may come after `head`.
            log_paths = set(_JSON_LOG_PATH.findall(head))
            has_flows = len(log_paths) > 1 or bool(_JSON_FLOW_KEY.search(head))
            return "log" if has_flows and log_paths != {b"conn_long"} else "other log"
        case _:
            return "log"


def _log_skipped_files(names_by_reason: dict[str, list[Path]], location: str = "") -> None:
    for reason, names in names_by_reason.items():
        message = f"Skipped{location} ({reason}): {format_list(names, _MAX_LISTED_FILES)}"
        log.info("%s", escape_unprintable(message))


def _classify_directory(directory: Path) -> dict[Path, InputKind]:
    """Return the captures under `directory`, or else its flow logs, or else its tables. Log every other file."""
    kinds: dict[Path, InputKind] = {}
    names_by_reason: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory)
        if not path.is_file():
            if path.is_symlink():  # Such as zeekctl's `current`.
                names_by_reason["symbolic links to no file; give a linked directory as an input"].append(name)
            continue
        if any(part.startswith(".") for part in name.parts):
            names_by_reason["hidden"].append(name)
            continue
        try:
            kind = detect_input_kind(path)
        except (UserError, OSError) as error:
            log.warning("Skipped a file: %s", escape_unprintable(str(error)))
            continue
        if kind == "table" and _DOCUMENTATION_NAMES.match(path.name):
            names_by_reason["documentation"].append(name)
        else:
            kinds[path] = kind
    # The remaining text files of a Zeek directory, such as stderr.log, are not tables.
    priorities = ("capture", "log") if "other log" in kinds.values() else ("capture", "log", "table")
    selected_kind = next((kind for kind in priorities if kind in kinds.values()), None)
    for path, kind in kinds.items():
        if kind != selected_kind:
            names_by_reason[_SKIP_REASONS[kind]].append(path.relative_to(directory))
    _log_skipped_files(names_by_reason, f" in {directory}")
    if selected_kind is None:
        raise UserError(
            f"The directory {directory} holds no pcap or pcapng capture, flow log or table. Give one that does."
        )
    return {path: kind for path, kind in kinds.items() if kind == selected_kind}


def classify_inputs(paths: Sequence[Path]) -> list[tuple[Path, InputKind]]:
    """Return the files to read for the files and directories `paths`, each with its kind. Log those that are skipped.

    Among captures or flow logs, empty files and Zeek's other logs are skipped, as a shell pattern matches them too.
    Raise UserError if the remaining files are of several kinds, or are all Zeek's other logs.
    """
    inputs: list[tuple[Path, InputKind]] = []
    for path in paths:
        inputs += _classify_directory(path).items() if path.is_dir() else [(path, detect_input_kind(path))]
    paths_by_kind: dict[InputKind, list[Path]] = defaultdict(list)
    for path, kind in inputs:
        paths_by_kind[kind].append(path)
    kinds: list[InputKind] = [kind for kind in ("capture", "log", "table") if kind in paths_by_kind]
    if len(kinds) > 1:
        raise UserError(
            f"{paths_by_kind[kinds[0]][0]} is a {kinds[0]}, but {paths_by_kind[kinds[1]][0]} is a {kinds[1]}. "
            "Give inputs of one kind; a label file goes after --labels."
        )
    if kinds in (["capture"], ["log"]):
        _log_skipped_files({_SKIP_REASONS[kind]: files for kind, files in paths_by_kind.items() if kind not in kinds})
        return [(path, kind) for path, kind in inputs if kind in kinds]
    if other_logs := paths_by_kind.get("other log"):
        raise UserError(f"{other_logs[0]} holds no flows. Give Zeek's conn.log, not one of its other logs.")
    return inputs
