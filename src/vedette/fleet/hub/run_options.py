"""The options of a training run at the hub. The command line imports this module, so it has no slow imports."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from vedette.learn.methods import POOLED_METHODS
from vedette.learn.options import TrainingOptions
from vedette.support.durations import parse_duration
from vedette.support.errors import UserError
from vedette.support.stored_format import RecordSchema, keep_names

DEFAULT_PORT = 8002
QUORUM_TIMEOUT_S = 60.0
STRAGGLER_TIMEOUT_S = 12.0
"""Slightly longer than the maximum interval between a site's reconnection attempts."""


def parse_seconds(duration: str | float) -> float:
    """Return `duration` in seconds. It is a number of seconds, or text such as `24h`."""
    text = str(duration).strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    return parse_duration(text)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Site selection and timeouts. The field names are public keywords."""

    wait: str | float | None = field(
        default=None,
        metadata={
            "help": "How long to wait for offline sites before training without them.  "
            f"[default: {STRAGGLER_TIMEOUT_S:g}s, and up to {QUORUM_TIMEOUT_S:g}s while fewer than three are online]",
            "metavar": "TIME",
            "type": str | None,
        },
    )
    deadline: str | float = field(
        default="5m",
        metadata={"help": "The timeout of one step. A slower site is left out.", "metavar": "TIME", "type": str},
    )
    most_sites: int | None = field(
        default=None, metadata={"help": "Train on only the N sites with the most spare cores.", "metavar": "N"}
    )

    def __post_init__(self) -> None:
        parse_seconds(self.wait or 0)
        if not parse_seconds(self.deadline):
            raise UserError("--deadline is 0. Give a positive duration, such as 5m.")
        if self.most_sites is not None and self.most_sites < 1:
            raise UserError(f"--most-sites is {self.most_sites}. Give 1 or more.")


# A queued run stores the keywords that the user gave. A new option needs an entry here.
RUN_OPTIONS_SCHEMA = RecordSchema(RunOptions, keep_names("wait deadline most_sites"))
TRAINING_OPTIONS_SCHEMA = RecordSchema(
    TrainingOptions,
    keep_names(
        "method seed holdout screen novelty trees depth select select_count swarm_size swarm_steps swarm_rows balance "
        "rounds local_epochs learning_rate aggregate site_share target choose round_deadline asynchronous proximal "
        "relevance bad_share server_epochs pretrain_rounds validation per_site evaluate_on evaluate_sites hidden "
        "filters kernel pooling lstm_inputs code_units optimiser epsilon batch dropout l2 decay calibrate scaling "
        "log_scale boost_rounds boost_depth"
    ),
)


def serialize_keywords(keywords: Mapping[str, object]) -> str:
    """Return the JSON that `hub.db` stores for the `keywords` of `hub.train`, which `parse_run_options` has checked."""
    return json.dumps(RUN_OPTIONS_SCHEMA.encode_keywords(keywords) | TRAINING_OPTIONS_SCHEMA.encode_keywords(keywords))


def deserialize_keywords(text: str) -> dict[str, Any]:
    """Invert `serialize_keywords`."""
    stored = json.loads(text)
    return RUN_OPTIONS_SCHEMA.decode_keywords(stored) | TRAINING_OPTIONS_SCHEMA.decode_keywords(stored)


def parse_run_options(keywords: Mapping[str, object]) -> tuple[RunOptions, TrainingOptions]:
    """Validate and split the `keywords` of `hub.train`. They are queued as JSON, so lists are read as tuples."""
    try:
        json.dumps(keywords)
    except TypeError:
        raise UserError(
            "The hub trains in its own process, so it takes only numbers, text and tuples as options. "
            "Use a custom aggregation rule, or evaluate_on, in a simulation with vedette.train."
        ) from None
    run_option_names = {option.name for option in fields(RunOptions)}
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in keywords.items()
    }
    if unknown := values.keys() - run_option_names - {option.name for option in fields(TrainingOptions)}:
        raise UserError(f"There is no option {min(unknown)!r} for training on a fleet.")
    options = TrainingOptions(**{name: value for name, value in values.items() if name not in run_option_names})
    if options.method in POOLED_METHODS:
        raise UserError(
            f"--method {options.method} needs all rows on one machine. On a fleet, use forest or a network."
        )
    return RunOptions(**{name: value for name, value in values.items() if name in run_option_names}), options
