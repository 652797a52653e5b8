"""Detection of non-feature columns: identifiers, which say where and when a row was recorded, and second labels.

The column name decides where possible, because it is the same at every site. Content decides only with enough rows, and
needs stronger evidence if the name indicates a traffic measurement.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np
import polars as pl

from vedette.tables.cells import normalize_text, parse_numbers
from vedette.tables.class_names import MAX_CLASSES, is_benign, normalize_class_name

MIN_EVIDENCE_ROWS = 30
"""Fewer rows than this can resemble a counter, a timestamp or a label by chance."""
SAMPLE_ROWS = 2_000

ADDRESS, TIMESTAMP, ROW_NUMBER, ID = "an address", "a clock time", "a row number", "an identifier"
SOURCE_PORT, SECOND_LABEL = "a source port, which the client picks at random", "a second label"
IDENTIFIER_ROLES = (ADDRESS, TIMESTAMP, ROW_NUMBER, ID, SOURCE_PORT)

_CLIENT = "s|src|source|orig|origin|client|sender"
_ENDPOINT = f"{_CLIENT}|d|dst|dest|destination|resp|server|target|remote|local|device|host"
_LAYER = "id|ip|ipv4|ipv6|eth|arp|wlan|tcp|udp|l4"
_ADDRESS_WORD = "ip|ipv4|ipv6|mac|addr|address"
_TIME_PREFIX = "start|end|first|last|stop|begin|creation|created|event|capture|flowstart|flowend"
_PLACEHOLDER = "column1"
"""Excel's name for a blank first header, which is often a saved index, and Polars' name for any headerless column."""
_INDEX = "unnamed[01]|index|idx"
"""Names that mean a row number unless the values are fractional."""
_NAME_PATTERNS = {
    ADDRESS: rf"({_LAYER})?({_ENDPOINT})(({_ADDRESS_WORD}){{1,2}}|host|hostname)"
    rf"|(ip|mac)(addr|address)?({_ENDPOINT})|(ip|mac)(addr|address)"
    r"|id(orig|resp)h|eth(src|dst)|(wlan)?bssid|wlan[rdts]a",
    SOURCE_PORT: rf"({_LAYER}|(post)?nap?t|xlate)?({_CLIENT})(transport)?(port|pt)(no|num|number)?|idorigp"
    r"|port(src|source)",
    TIMESTAMP: rf"ts|[sl]time|date|datetime|({_TIME_PREFIX}|unix|epoch)?timestamp(s|ms|us|ns|utc)?"
    r"|(unix|epoch)time|epoch"
    rf"|({_TIME_PREFIX})(time|date|seen|ts|at)|time(start|end|first|last)"
    r"|frametime(epoch|relative|utc)?|flow(start|end)\w*seconds",
    ROW_NUMBER: rf"{_PLACEHOLDER}|{_INDEX}|indexlevel\d+"
    r"|(row|record|frame|line|serial)(id|no|nr|num|number|index)|pkseqid",
    ID: r"u?uid|guid|seq(no|nr|num)?|(flow|session|conn|connection|community|event|sample|[sd]?ip)id",
}
_LABEL_NAME = re.compile(
    r"(\w*label(led|ed)?s?|labels?\w*|groundtruth|(is)?(attack|malicious|anomaly|anomalous|intrusion|malware|benign)"
    r"|(attack|threat|malware|anomaly|intrusion)s?(sub)?"
    r"(type|cat|category|class|name|family|kind|code|id|flag|tool|detected|binary|encoded))\d*"
)
_POSSIBLE_LABEL_NAME = re.compile(
    r"((traffic|sub|binary|multi)?(class|category|cat|type)|target|y|traffic|outcome|result|verdict|family|threat|normal|alert)"
    r"(name|id|code|num|encoded)?\d*"
)
_GENERIC_LABEL_NAME = re.compile(r"class|target|y")
_MEASUREMENT_NAME = re.compile(
    r"byte|byts|octet|pkts|packets|count(?!ry)|cnt|total|dur|rate|load|size|len|port|proto|service|state|flags|ttl|win|iat"
    r"|jit|mean|avg|std|sum|syn|ack(?<!attack)(?<!pack)|(?<!fi)rst|fin|fail|error|login|logged|request|func|delta"
)
_TIME_NAME = re.compile(
    r"time|date|seen|stamp|epoch|start|begin|first|last|\b(end|stop|at|ts|when|day)\b|(creat|generat|logg|receiv|record)ed"
)
_DURATION_NAME = re.compile(r"inter|resp|delay|latency|cycle|period|idle|dur|delta|mean|avg|\b[mun]?s(ec)?\b")
_DESTINATION_NAME = re.compile(r"dst|dest|resp|server|srv|service|target|\b(ds?p(or)?t?|d|to)\b")
_ID_SUFFIX = re.compile(r"(?i:(^|[\W_])(id|no|nr|index|idx|key|hash)\W*)$|[a-z](Id|ID)$")
_LABEL_WORDS = {"attack", "malicious", "anomaly", "anomalous", "abnormal", "intrusion"}
_ATTACK_WORDS = {"dos", "ddos", "scan", "probe", "reconnaissance", *_LABEL_WORDS}

_IP = r"(\d{1,3}\.){3}\d{1,3}(:\d+)?|[0-9a-f]*(:[0-9a-f]*){0,6}::[0-9a-f:.]*|([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}"
_MAC = r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CONTENT_PATTERNS = {
    ADDRESS: rf"(?i)^({_IP}|{_MAC})$|^(\d{{1,3}}\.){{3}}\d{{1,3}}[-_ >]",
    TIMESTAMP: r"^\d{4}[-/]\d\d?[-/]\d\d?|^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})($|[ ,T])|\d\d?:\d\d:\d\d"
    rf"|^\d{{8}}[T_ -]\d{{6}}|(?i)^(\w+,? )?(\d\d?[-. ]+{_MONTH}|{_MONTH} \d\d?,?)[- ]\d\d|^\d\d?:[0-5]\d( ?[ap]m)?$",
}
_UNIX_TIME_RANGE_S = (9.5e8, 2.2e9)  # The years 2000 to 2039.
_MIN_UNIX_TIME_MS = 1e3 * _UNIX_TIME_RANGE_S[0]
_SERIAL_DATE_RANGE = (36_526, 51_136)  # The same years, in a spreadsheet's days since 1899-12-30.
# The same years as YYYYMMDDhhmmss, as a Windows FILETIME, and as .NET ticks.
_OTHER_TIME_RANGES = ((2000e10, 2040e10), (1.259e17, 1.386e17), (6.308e17, 6.435e17))
_MIN_EPHEMERAL_PORT = 32_768  # Linux starts here, and Windows and macOS at 49,152.


@lru_cache(1 << 14)
def _strip_name(name: str) -> str:
    """Return `name` in lowercase, without punctuation or spaces."""
    return re.sub(r"[\W_]", "", name.casefold())


def _split_name(name: str) -> str:
    """Return the words of `name` in lowercase, separated by spaces."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold()


def _is_measurement_name(name: str) -> bool:
    return bool(_MEASUREMENT_NAME.search(_strip_name(name)))


def _sample_non_null(column: pl.Series) -> pl.Series:
    """Return at most `SAMPLE_ROWS` evenly spaced non-null cells of `column`."""
    non_null = column.drop_nulls() if column.has_nulls() else column
    return non_null.gather_every(len(non_null) // SAMPLE_ROWS + 1)


def get_timestamp_fraction(numbers: np.ndarray) -> float:
    """Return the fraction of `numbers` that are Unix times (s, ms, us or ns) within a year of their median."""
    numbers, count = numbers[numbers > _UNIX_TIME_RANGE_S[0]], len(numbers)
    for unit in (1, 1e3, 1e6, 1e9) if len(numbers) else ():
        times = numbers[(numbers > _UNIX_TIME_RANGE_S[0] * unit) & (numbers < _UNIX_TIME_RANGE_S[1] * unit)] / unit
        if len(times) >= MIN_EVIDENCE_ROWS and np.ptp(times) > 0:
            is_near_median = np.abs(times - np.median(times)) < 365 * 86_400
            if is_near_median.mean() > 0.9:
                return float(is_near_median.sum() / count)
    return 0.0


def _are_compact_dates(values: np.ndarray) -> bool:
    """Return whether each of `values` has a valid month and day as YYYYMMDD."""
    return bool((np.isin(values // 100 % 100, range(1, 13)) & np.isin(values % 100, range(1, 32))).all())


def _is_clock_time(name: str, sample: np.ndarray) -> bool:
    """Return whether the numbers `sample` of the column `name` are Unix times, serial dates or other clock times."""
    values = sample[sample > 0]  # Exporters write 0 or -1 for an event that did not occur.
    if len(values) < MIN_EVIDENCE_ROWS or values.max() < _SERIAL_DATE_RANGE[0]:
        return False
    low, median, high = np.percentile(values, (2, 50, 98))
    has_time_name = bool(_TIME_NAME.search(_split_name(name)))
    is_measurement = _is_measurement_name(name)
    # A byte count or a bit rate can be as large as a Unix time in seconds, but hardly as one in milliseconds.
    if has_time_name or not is_measurement or median > _MIN_UNIX_TIME_MS:
        if low > _UNIX_TIME_RANGE_S[0] and get_timestamp_fraction(values) > 0.95:
            return True
        if any(start < low and high < end for start, end in _OTHER_TIME_RANGES):
            return True
        if low > 2000e4 and high < 2040e4 and np.ptp(values) and _are_compact_dates(values):
            return True
    if (is_measurement and not has_time_name) or _DURATION_NAME.search(_split_name(name)):
        return False
    if not _SERIAL_DATE_RANGE[0] <= low <= high <= min(_SERIAL_DATE_RANGE[1], low + 2 * 365) or not np.ptp(values):
        return False
    if (values % 1 == 0).all():
        return bool(re.search(r"\b(date|day)\b", _split_name(name)))
    is_whole_seconds = (np.abs((values * 86_400 + 0.5) % 1 - 0.5) < 0.01).all() and (values.round(3) != values).any()
    return bool(has_time_name or is_whole_seconds or (np.diff(values) >= 0).mean() > 0.95)


def _is_source_port(name: str, sample: np.ndarray) -> bool:
    """Return whether the numbers `sample` of the column `name` are mostly ephemeral ports, with many distinct ones."""
    ports = sample[sample > 0]
    if len(ports) < MIN_EVIDENCE_ROWS or not 1024 <= ports.max() <= 65_535 or (ports % 1 != 0).any():
        return False
    words = _split_name(name)
    if _DESTINATION_NAME.search(words) or _is_measurement_name(words.replace("port", "")):
        return False
    if words == "sp":  # nfdump's source port, but also a process's setpoint.
        return len(np.unique(ports[ports >= 1024])) >= len(ports) / 4 and bool(ports.max() >= _MIN_EPHEMERAL_PORT)
    ephemeral = np.unique(ports[ports >= _MIN_EPHEMERAL_PORT])
    # Replies have a service's port, mostly below 10,000. Checksums and IP IDs fill the range in between as well.
    is_between = (ports >= 10_000) & (ports < _MIN_EPHEMERAL_PORT)
    if len(ephemeral) < max(MIN_EVIDENCE_ROWS, len(ports) / 4) or is_between.mean() > 0.05:
        return False
    if "port" in words:
        return True
    # Without a name as evidence, the values must fill a wide range evenly, which a sensor's readings rarely do.
    quantiles = np.percentile(ephemeral, (0, 25, 50, 75, 100))
    return bool(np.diff(quantiles).min() > 0.15 * np.ptp(quantiles) and np.ptp(quantiles) > 14_000)


def _is_row_number(column: pl.Series, sample: np.ndarray) -> bool:
    """Return whether `column` increases by one per row, or is a permutation of such a sequence."""
    if (sample % 1 != 0).any():
        return False
    if (np.diff(column.head(SAMPLE_ROWS).to_numpy()) == 1).mean() >= 0.95:
        return True
    is_distinct = len(np.unique(sample)) == len(sample)
    return is_distinct and bool(np.ptp(column.to_numpy()) == len(column) - 1) and column.n_unique() == len(column)


def _is_unique(column: pl.Series, min_fraction: float) -> bool:
    """Return whether at least `min_fraction` of the non-null cells are distinct. A sample is tested first."""
    return all(cells.n_unique() >= min_fraction * cells.count() for cells in (_sample_non_null(column), column))


def detect_identifier_by_name(name: str) -> str | None:
    """Return the role in `IDENTIFIER_ROLES` that the column `name` alone implies, or None."""
    return next((role for role, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, _strip_name(name))), None)


def _has_fractions(column: pl.Series) -> bool:
    return column.dtype != pl.String and bool((_sample_non_null(column).to_numpy() % 1 != 0).any())


def _values_confirm_name(column: pl.Series) -> bool:
    """Return False if `column` has an ambiguous name for a row number, and values that do not fit one."""
    name = _strip_name(column.name)
    if not re.fullmatch(f"{_PLACEHOLDER}|{_INDEX}", name):
        return True
    if column.dtype == pl.String:
        return name != _PLACEHOLDER
    if _has_fractions(column):
        return False
    values = column.drop_nulls().to_numpy()
    # An index still increases after rows were filtered out. `_is_row_number` detects a shuffled one.
    steps = np.diff(values)
    is_increasing = (steps > 0).all() if len(values) >= MIN_EVIDENCE_ROWS else len(values) > 2 and (steps == 1).all()
    return name != _PLACEHOLDER or bool(is_increasing)


def detect_identifier(column: pl.Series) -> str | None:
    """Return the role of `column` in `IDENTIFIER_ROLES`, or None. A numeric column must have a float dtype."""
    name = _strip_name(column.name)
    if (named_role := detect_identifier_by_name(column.name)) and _values_confirm_name(column):
        return named_role
    if column.dtype == pl.String:
        text = _sample_non_null(column.filter(column != "0"))  # Some exports put 0 where a packet has no such field.
        for role, pattern in _CONTENT_PATTERNS.items():
            if len(text) and text.str.contains(pattern).sum() >= 0.8 * len(text):
                return role
    non_null_count = len(column) - column.null_count()
    if non_null_count < (2 if name in ("id", "no") else MIN_EVIDENCE_ROWS):
        return None
    if _ID_SUFFIX.search(column.name) and _is_unique(column, 0.9) and not _has_fractions(column):
        return ID
    is_measurement = _is_measurement_name(name)
    if column.dtype == pl.String:
        is_id = not is_measurement and non_null_count >= 10 * MIN_EVIDENCE_ROWS and _is_unique(column, 0.98)
        return ID if is_id else None
    # Most columns are measurements, and their maximum is faster to compute than a sample.
    is_plain_measurement = is_measurement and "port" not in name and not _TIME_NAME.search(_split_name(column.name))
    if is_plain_measurement and cast(float, column.max()) < _MIN_UNIX_TIME_MS:
        return None
    sample = _sample_non_null(column).to_numpy()
    is_monotonic = name in ("time", "start", "end") and (np.diff(sample) >= 0).all() and sample[0] < sample[-1]
    if is_monotonic or _is_clock_time(column.name, sample):
        return TIMESTAMP
    if not is_measurement and _is_row_number(column.drop_nulls(), sample):
        return ROW_NUMBER
    return SOURCE_PORT if _is_source_port(column.name, sample) else None


def is_label_name(name: str) -> bool:
    stripped = _strip_name(name)
    return bool(_LABEL_NAME.fullmatch(stripped)) and not re.search("flowlabel|mpls|dns|len|count", stripped)


def find_label_columns(columns: Iterable[pl.Series]) -> list[str]:
    """Return the names of the `columns` that clearly contain classes, as candidates for a missing `--label`."""
    candidates = []
    for column in columns:
        name = _strip_name(column.name)
        if is_label_name(column.name):
            candidates.append(column.name)
        elif column.dtype == pl.String or _GENERIC_LABEL_NAME.fullmatch(name):
            values = _sample_non_null(column).unique()
            words = (
                {normalize_class_name(value) for value in values}
                if column.dtype == pl.String and len(values) <= 100
                else set()
            )
            matches_name = (
                _GENERIC_LABEL_NAME.fullmatch(name) and 0 < len(values) <= 100 and (words or ((values % 1) == 0).all())
            )
            matches_values = "benign" in words or (
                _POSSIBLE_LABEL_NAME.fullmatch(name) and words & {"normal", "normal.", *_LABEL_WORDS}
            )
            if matches_name or matches_values or ("normal" in words and words & _ATTACK_WORDS):
                candidates.append(column.name)
    return candidates


def is_second_label(column: pl.Series, labels: pl.Series, benign: Sequence[str]) -> bool:
    """Return whether `column` restates `labels` at the same, a coarser or a finer granularity."""
    has_label_name = bool(_POSSIBLE_LABEL_NAME.fullmatch(_strip_name(column.name)))
    if not has_label_name and _is_measurement_name(column.name):
        return False
    # A small sample rules out nearly every feature.
    step = len(column) // SAMPLE_ROWS + 1
    if column.dtype != pl.String and not has_label_name and not _is_class_code(column.head(SAMPLE_ROWS), MAX_CLASSES):
        return False
    return all(
        _duplicates_labels(column.gather_every(stride), labels.gather_every(stride), benign, has_label_name)
        for stride in sorted({step, 1}, reverse=True)
    )


def _is_class_code(column: pl.Series, class_count: int) -> bool:
    """Return whether all values of `column` are integers from -1 to `class_count`."""
    values = column.to_numpy()
    return bool(((values >= -1) & (values <= class_count) & (values % 1 == 0)).all())


def _duplicates_labels(column: pl.Series, labels: pl.Series, benign: Sequence[str], has_label_name: bool) -> bool:
    """Test the distinct pairs of `column` and `labels`. With `has_label_name`, a one-way dependency is enough."""
    pairs = pl.DataFrame({"value": column, "label": labels}).drop_nulls("label").unique()
    if pairs.height > 100 + 4 * pairs["label"].n_unique():
        return False
    values = [normalize_class_name(value) for value in normalize_text(pairs["value"]).fill_null("")]
    names = pairs["label"].to_list()
    benign_flags = [name in benign for name in names]

    def is_functional_mapping(keys: Sequence[object], targets: Sequence[object]) -> bool:
        """Return whether equal `keys` always have equal `targets`."""
        return len(set(zip(keys, targets, strict=True))) == len(set(keys))

    if column.dtype == pl.String:
        value_benign_flags = [is_benign(value) and value not in ("0", "false") for value in values]
        if values == [normalize_class_name(name) for name in names] or (
            any(value_benign_flags) and value_benign_flags == benign_flags and (has_label_name or not all(benign_flags))
        ):
            return True
        # If all rows have one class, as at a site with only attacks, the words are the only evidence.
        if has_label_name and (set(values) & _ATTACK_WORDS or _strip_name(column.name).startswith("subcat")):
            return True
    if not 2 <= len(set(values)) <= len(column) / 3 or len(set(names)) < 2:
        return False
    determines_benign = len(set(benign_flags)) == 2 and is_functional_mapping(values, benign_flags)
    if has_label_name or set(values) & _LABEL_WORDS:
        return (
            is_functional_mapping(values, names)
            or determines_benign
            or (len(column) >= MIN_EVIDENCE_ROWS and is_functional_mapping(names, values))
        )
    is_one_to_one = is_functional_mapping(values, names) and is_functional_mapping(names, values)
    is_code = _is_class_code(parse_numbers(pairs["value"]), len(set(names))) or set(values) == {"yes", "no"}
    return (
        len(column) >= MIN_EVIDENCE_ROWS
        and is_code
        and (is_one_to_one or (determines_benign and is_functional_mapping(benign_flags, values)))
    )
