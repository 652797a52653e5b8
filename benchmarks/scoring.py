"""Scoring alerts against a scenario's ground truth."""

import csv
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

EARLY_S, LATE_S, REPEAT_S = 1.0, 60.0, 600.0


class Event(NamedTuple):
    """A row of `truth.csv`: an `attack`, a period to `ignore`, or the watched `span`."""

    kind: str
    start: float
    end: float
    parties: frozenset[str]

    def covers_alert(self, time: float, names: frozenset[str]) -> bool:
        return self.start - EARLY_S <= time <= self.end + LATE_S and bool(names & self.parties or not self.parties)


class Score(NamedTuple):
    attack_count: int
    delays: list[float]
    """From the start of each attack that was found to its first alert, in seconds."""
    false_count: int
    true_alert_count: int
    """Alerts that are not false."""

    @property
    def found_count(self) -> int:
        return len(self.delays)


def read_truth(path: Path) -> list[Event]:
    return [
        Event(row["kind"], float(row["start"]), float(row["end"]), frozenset(row["parties"].split()))
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def _get_parties(alert: dict[str, Any]) -> frozenset[str]:
    return frozenset(filter(None, (alert.get("src_ip"), alert.get("dest_ip"), *alert.get("ether", {}).values())))


def score_alerts(alerts: Iterable[dict[str, Any]], truth: Iterable[Event] = ()) -> Score:
    """An EVE alert finds an attack if it names one of its parties, between its start and a minute after its end.

    An alert that no event covers is false. False alerts for the same parties count once in ten minutes.
    """
    events = [event for event in truth if event.kind != "span"]
    attacks = [event for event in events if event.kind == "attack"]
    first_alert_times: dict[Event, float] = {}
    last_false_times: dict[frozenset[str], float] = {}
    false_count = true_count = 0
    timed = ((datetime.fromisoformat(alert["timestamp"]).timestamp(), _get_parties(alert)) for alert in alerts)
    for time, names in sorted(timed, key=lambda alert: alert[0]):
        covering = [event for event in events if event.covers_alert(time, names)]
        first_alert_times = dict.fromkeys(covering, time) | first_alert_times
        true_count += bool(covering)
        if not covering and time - last_false_times.get(names, 0) > REPEAT_S:
            last_false_times[names], false_count = time, false_count + 1
    return Score(
        len(attacks),
        [max(first_alert_times[attack] - attack.start, 0) for attack in attacks if attack in first_alert_times],
        false_count,
        true_count,
    )
