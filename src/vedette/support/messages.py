"""Logging, progress reports and escaping of untrusted text. The command line sends the log to standard error."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("vedette")

PROGRESS_INTERVAL_S = 3.0


def create_progress_reporter(task_name: str, total: int) -> Callable[[int], None]:
    """Return a callback that takes the count done so far, of `total`, and logs it every `PROGRESS_INTERVAL_S`."""
    last_report_time = time.monotonic()

    def report_progress(done_count: int) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time >= PROGRESS_INTERVAL_S:
            last_report_time = time.monotonic()
            log.info("%s: %s of %s", task_name, f"{done_count:,}", f"{total:,}")

    return report_progress


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Drop log messages below the level ERROR within the block."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def escape_unprintable(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot control a terminal or forge a log line."""
    return (
        text
        if text.isprintable()
        else "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    )


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join up to `max_count` of `items` for a message: `a, b, c and 5 more`."""
    texts = [escape_unprintable(str(item)) for item in items]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count:,} more" if len(texts) > max_count else "")


def escape_formula(text: str) -> str:
    """Prefix `text` with `'` if a spreadsheet would run it as a formula. Numbers such as -1 are unchanged."""
    is_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return f"'{text}" if text.lstrip(" ").startswith(tuple("=+-@\t\r")) and len(text) > 1 and not is_number else text
