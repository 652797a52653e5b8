"""The compiled rules with their tables: `RuleEngine` evaluates records, and `BaselineLearner` learns from them."""

import mmap
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vedette.detect import tables
from vedette.detect.baseline import Baseline
from vedette.detect.core.allowlist import build_allowlist_rows
from vedette.detect.core.hits import Hit, convert_hits
from vedette.detect.core.state import MAC_ENTRY, PREDICTION
from vedette.detect.evaluation import evaluate_records, link_allowlist, link_baseline
from vedette.detect.incident import AllowlistEntry
from vedette.detect.kinds import ALWAYS_ALLOWLISTED_KINDS, DISRUPTIVE_KINDS
from vedette.kernels.hash_table import FIRST_ENTRY, get_capacity, get_entries, get_eviction_count, init_table
from vedette.meter.features import FEATURE_ROW
from vedette.meter.records import IDENTITY, Records
from vedette.protocols.domains import load_suffix_tables
from vedette.protocols.services import DNS_SERVICES
from vedette.support.messages import log

MAX_SAMPLE_ROWS = 8192


class RuleOutput(NamedTuple):
    """The result of evaluating one batch of records."""

    runs: list[Hit]
    """In the order of their first hits."""
    members: np.ndarray
    """The `run` and `record` index of each hit, in the order of the records."""
    conversation_keys: np.ndarray
    """One for each record."""


class RuleEngine:
    """Evaluates records against `baseline` or, if `is_learning`, adds them to a copy of it.

    With neither, it reports the model's predictions and the attacks that exceed the rules' fixed limits.
    """

    def __init__(self, baseline: Baseline | None = None, *, is_learning: bool = False) -> None:
        # `np.zeros` would allocate huge pages, so scattered writes would commit hundreds of megabytes.
        memory = mmap.mmap(-1, tables.ENGINE_STATE.itemsize, access=mmap.ACCESS_COPY)
        self._states = np.frombuffer(memory, tables.ENGINE_STATE)
        self._state = state = self._states[0]
        hosts, conversations = (baseline.hosts, baseline.conversations) if baseline else (None, None)
        for name, rows, max_rows, spare_rows in (
            ("hosts", hosts, tables.MAX_HOST_ROWS, tables.SPARE_HOST_ROWS),
            ("conversations", conversations, tables.MAX_CONVERSATIONS, tables.SPARE_CONVERSATIONS),
        ):
            spare_capacity = max_rows - (0 if rows is None else len(rows)) if is_learning else spare_rows
            init_table(state[name], spare_capacity, rows, pinned=not is_learning)
        init_table(state["counters"], tables.MAX_COUNTER_ROWS)
        init_table(state["findings"], tables.MAX_FINDING_ROWS)
        init_table(state["allowlist"], 1)
        state["is_disruptive"][list(DISRUPTIVE_KINDS)] = True
        self.site = site = state["site"]
        site["is_learning"], site["is_detecting"] = is_learning, baseline is not None and not is_learning
        if baseline is not None:
            self._load_baseline(baseline)

    def _load_baseline(self, baseline: Baseline) -> None:
        site, conversations = self.site, baseline.conversations
        site["learned_s"], site["longest_gap_s"] = baseline.learned_s, baseline.longest_gap_s
        site["peak_unknown_sources"] = baseline.peak_unknown_sources
        site["has_macs"] = (baseline.hosts["tag"] == MAC_ENTRY).any()
        site["has_operations"] = conversations["client_operations"].any()
        site["has_dns"] = conversations["max_name_bytes"][np.isin(conversations["service"], DNS_SERVICES)].any()
        if site["is_detecting"]:
            self._state["suffix_parents"][:] = load_suffix_tables().parents
            tables.finalize_tables(self.hosts, self.conversations, baseline.learned_s)
        link_baseline(self._states)

    @property
    def hosts(self) -> np.ndarray:
        return get_entries(self._state["hosts"])

    @property
    def conversations(self) -> np.ndarray:
        return get_entries(self._state["conversations"])

    @property
    def table_utilization(self) -> float:
        """The fraction in use of the hosts table or the conversations table, whichever is fuller."""
        both_tables = self._state["hosts"], self._state["conversations"]
        return max(len(get_entries(table)) / get_capacity(table) for table in both_tables)

    @property
    def eviction_counts(self) -> dict[str, int]:
        """The number of rows evicted from each table that traffic can fill, by the table's name."""
        names = ("hosts", "conversations", "counters", "findings")
        return {name: get_eviction_count(self._state[name]) for name in names}

    def to_monotonic_time(self, time: float) -> float:
        """Convert a Unix `time` of the traffic to the monotonic clock. The result is never before the last record."""
        return float(max(self.site["now"], time + self.site["clock_offset_s"]))

    def set_allowlist(self, entries: Iterable[AllowlistEntry]) -> None:
        """Replace the allowlist with `entries`. All other state is kept."""
        table = self._state["allowlist"]
        rows = build_allowlist_rows(entries, self.hosts, ALWAYS_ALLOWLISTED_KINDS)[-tables.MAX_ALLOWLIST_ROWS :]
        table[: FIRST_ENTRY + get_capacity(table)] = 0
        init_table(table, 1, rows)
        self.site["has_allowlist"] = len(rows) > 0
        if len(rows):
            link_allowlist(self._states, len(rows))

    def evaluate_records(self, records: Records, predictions: np.ndarray | None = None) -> RuleOutput:
        """Run the rules on `records`, in order. `predictions` has one row of dtype `PREDICTION` for each."""
        identity = np.ascontiguousarray(records.identity).view((np.record, IDENTITY))
        features = np.ascontiguousarray(records.features).view(FEATURE_ROW).reshape(-1)
        predictions = np.zeros(len(records), PREDICTION) if predictions is None else predictions
        conversation_keys, next_index = np.zeros(len(records), np.int64), 0
        runs: list[Hit] = []
        members: list[np.ndarray] = []
        while not members or next_index < len(records):
            next_index = evaluate_records(self._states, identity, features, predictions, conversation_keys, next_index)
            members.append(self._state["members"][: self.site["member_count"]].copy())
            members[-1]["run"] += len(runs)
            runs += convert_hits(self._state["runs"][: self.site["run_count"]])
        return RuleOutput(runs, np.concatenate(members), conversation_keys)


class BaselineLearner:
    """Learns a baseline from benign records in time order, optionally continuing from `initial_baseline`."""

    def __init__(self, initial_baseline: Baseline | None = None) -> None:
        self._engine = RuleEngine(initial_baseline, is_learning=True)
        self._sample = Records.create_blank().features if initial_baseline is None else initial_baseline.sample
        self._record_count, self._sample_stride = 0, 1

    @property
    def learned_s(self) -> float:
        return float(self._engine.site["learned_s"])

    def add_records(self, records: Records) -> None:
        self._engine.evaluate_records(records)
        # The sample is evenly spaced. Its stride doubles whenever it would exceed `MAX_SAMPLE_ROWS`.
        while len(self._sample) + len(records) // self._sample_stride > MAX_SAMPLE_ROWS:
            self._sample, self._sample_stride = self._sample[::2], 2 * self._sample_stride
        first_index = -self._record_count % self._sample_stride
        self._sample = np.concatenate([self._sample, records.features[first_index :: self._sample_stride]])
        self._record_count += len(records)

    def build_baseline(self) -> Baseline:
        """Return what has been learned so far. Warn if a table is full."""
        engine, site = self._engine, self._engine.site
        if engine.table_utilization >= 1:
            log.warning(
                "The baseline is full, at %s rows of hosts or conversations, and has evicted the least used ones. "
                "Check the training traffic for a scan or a flood.",
                f"{tables.MAX_CONVERSATIONS:,}",
            )
        baseline = Baseline(
            engine.hosts,
            engine.conversations,
            self.learned_s,
            float(site["longest_gap_s"]),
            float(site["peak_unknown_sources"]),
            self._sample,
        )
        return Baseline.from_bytes(baseline.to_bytes())  # The round trip zeroes the unstored columns.
