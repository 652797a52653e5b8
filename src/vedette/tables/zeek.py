"""Parser of Zeek's tab-separated log format."""

import re
from collections import Counter

import polars as pl

from vedette.support.errors import UserError
from vedette.tables.cells import deduplicate_names
from vedette.tables.layout import MAX_COLUMNS

_DIRECTIVE = re.compile(rb"^#.*\n?", re.MULTILINE)
_NUMBER_TYPES = {"time", "interval", "count", "int", "double", "port"}
# IoT-23 and similar data sets append their label columns with three spaces instead of a tab.
_APPENDED_SEPARATOR = b"   "


class ZeekLogParser:
    """Parses one log, block by block. A header may occur at any line, as in concatenated logs."""

    def __init__(self, source_name: str, counts: Counter[str]) -> None:
        self._source_name, self._counts = source_name, counts
        self._separator = b"\t"
        self._null_markers = {"unset_field": "-", "empty_field": "(empty)"}
        self._names: list[str] = []
        self._types: list[str] = []
        self._has_appended_columns = False

    def parse_block(self, block: bytes) -> list[pl.DataFrame]:
        """Return the rows of `block`, which consists of whole lines: one frame per run of lines between directives."""
        frames, offset = [], 0
        block = block if self._names else block.lstrip()
        for directive in _DIRECTIVE.finditer(block) if b"#" in block else ():
            frames.append(self._parse_rows(block[offset : directive.start()]))
            self._apply_directive(directive[0].rstrip())
            offset = directive.end()
        frames.append(self._parse_rows(block[offset:]))
        return [frame for frame in frames if frame.height]

    def _apply_directive(self, line: bytes) -> None:
        if match := re.match(rb"#separator +(?:\\x([0-7][0-9a-fA-F])|([!-~]))", line):
            self._separator = match[2] or bytes.fromhex(match[1].decode())
            return
        name, *values = (
            part.decode(errors="replace")
            for part in line[1:].replace(_APPENDED_SEPARATOR, self._separator).split(self._separator)
        )
        if name == "fields":
            if len(values) > MAX_COLUMNS:
                raise UserError(f"{self._source_name} has over {MAX_COLUMNS:,} fields, which is the limit.")
            self._names, self._types, self._has_appended_columns = (
                deduplicate_names(values),
                [],
                _APPENDED_SEPARATOR in line,
            )
        elif name == "types":
            self._types = values
        elif name in self._null_markers and values:
            self._null_markers[name] = values[0]

    def _parse_with_polars(self, lines: bytes, use_types: bool) -> pl.DataFrame:
        numeric_columns = {
            name
            for name, zeek_type in zip(self._names, self._types, strict=False)
            if use_types and zeek_type in _NUMBER_TYPES
        }
        return pl.read_csv(
            self._separator * (len(self._names) - 1) + b"\n" + lines,
            has_header=False,
            schema={name: pl.Float64 if name in numeric_columns else pl.String for name in self._names},
            separator=self._separator.decode(),
            quote_char=None,
            null_values=list(self._null_markers.values()),
            encoding="utf8-lossy",
        )[1:]

    def _parse_rows(self, lines: bytes) -> pl.DataFrame:
        if not lines or lines.isspace():
            return pl.DataFrame()
        if len(self._names) < 2 or self._separator in b"\r\n\0":
            raise UserError(
                f"{self._source_name} has rows before any #fields line. Give the log with the header that Zeek wrote."
            )
        if "conn_state" not in self._names:
            self._counts["lines of Zeek's other logs, skipped"] += len(lines.strip().splitlines())
            return pl.DataFrame()
        if self._has_appended_columns:
            lines = lines.replace(_APPENDED_SEPARATOR, self._separator)
        separator_count = len(self._names) - 1
        if lines.count(self._separator) == separator_count * (lines.count(b"\n") + (not lines.endswith(b"\n"))):
            try:
                return self._parse_with_polars(lines, use_types=True)
            except pl.exceptions.PolarsError:
                pass  # A line is malformed. The slower path below handles it.
        non_blank = [line for line in lines.split(b"\n") if line.strip()]
        well_formed = [line for line in non_blank if line.count(self._separator) == separator_count]
        self._counts["lines with another number of fields than #fields names, skipped"] += len(non_blank) - len(
            well_formed
        )
        return self._parse_with_polars(b"\n".join(well_formed), use_types=False)
