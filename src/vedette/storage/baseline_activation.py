"""Activating and comparing serialized baselines. The rules are imported on use: listing models does not need them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vedette.storage.baseline import save_baseline
from vedette.support.durations import format_duration
from vedette.support.errors import UserError
from vedette.support.messages import log
from vedette.support.plurals import format_count

if TYPE_CHECKING:
    from vedette.detect.inventory import ConversationActivity, DeviceActivity


class _BaselineSummary(NamedTuple):
    devices: list[DeviceActivity]
    conversations: list[ConversationActivity]
    device_count: int
    conversation_count: int
    learned_s: float


def _summarize_baseline(blob: bytes) -> _BaselineSummary:
    from vedette.detect.baseline import Baseline
    from vedette.detect.engine import RuleEngine
    from vedette.detect.inventory import build_inventory, count_devices

    baseline = Baseline.from_bytes(blob)
    engine = RuleEngine(baseline)
    return _BaselineSummary(
        *build_inventory(engine.hosts, engine.conversations),
        count_devices(engine.hosts),
        int(engine.conversations["is_known"].sum()),
        baseline.learned_s,
    )


def validate_baseline(blob: bytes, path: Path) -> None:
    """Raise UserError if `blob`, the content of `path`, is not a baseline that this version reads."""
    from vedette.detect.baseline import Baseline

    try:
        Baseline.from_bytes(blob)
    except UserError as error:
        raise UserError(
            f"{path} is corrupt, or from a later Vedette. Nothing was changed. "
            "Choose another model with --to, or delete that file to keep the active baseline."
        ) from error


def activate_baseline(directory: Path, blob: bytes) -> None:
    """Replace the baseline in `site.db`, and the inventory that shows it, in one transaction."""
    from vedette.detect.core.state import MIN_MATURE_BASELINE_S

    summary = _summarize_baseline(blob)
    save_baseline(directory, blob, summary.devices, summary.conversations)
    log.info(
        "The baseline knows %s and %s, from %s of traffic.%s",
        format_count(summary.device_count, "device"),
        format_count(summary.conversation_count, "conversation"),
        format_duration(summary.learned_s),
        " What happens less often will seem new: a day or more is best."
        if summary.learned_s < MIN_MATURE_BASELINE_S
        else "",
    )


def _collect_entries(summary: _BaselineSummary) -> dict[str, set[object]]:
    conversations = [((row["client"], row["server"], row["service"]), row) for row in summary.conversations]
    return {
        "Addresses": {row["address"] for row in summary.devices},
        "Conversations": {key for key, _ in conversations},
        "Operations": {(key, operation) for key, row in conversations for operation in row["operations"]},
    }


def describe_baseline_change(old_blob: bytes, new_blob: bytes) -> str:
    """Return sentences that count the inventory entries that `new_blob` adds to `old_blob` and removes from it."""
    try:
        old_summary = _summarize_baseline(old_blob)
    except UserError:
        return "That baseline was unreadable."
    old_entries, new_entries = _collect_entries(old_summary), _collect_entries(_summarize_baseline(new_blob))
    changes = [
        f"{name}: {len(new_entries[name] - old):,} added, {len(old - new_entries[name]):,} removed."
        for name, old in old_entries.items()
        if old != new_entries[name]
    ]
    return " ".join([f"That baseline was learned from {format_duration(old_summary.learned_s)} of traffic.", *changes])
