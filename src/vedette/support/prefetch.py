"""Running one stage of a pipeline in a background thread."""

import queue
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import Any

_END_OF_ITEMS = object()
_JOIN_TIMEOUT_S = 2.0


def prefetch_items[Item](
    items: Iterable[Item], buffer_size: int = 2, timeout_s: float | None = None
) -> Generator[Item]:
    """Yield `items` from a background thread that buffers up to `buffer_size`. Its exceptions are re-raised in order.

    With `timeout_s`, yield None whenever no item arrives for that long. If the consumer stops early, the thread ends
    after its next item. It is joined only if `timeout_s` is None, since otherwise that item may never arrive.
    """
    buffer: queue.Queue[Any] = queue.Queue(buffer_size)
    cancelled = threading.Event()

    def produce_items() -> None:
        try:
            for item in items:
                buffer.put(item)
                if cancelled.is_set():
                    return
            buffer.put(_END_OF_ITEMS)
        except BaseException as error:
            buffer.put(error)

    producer = threading.Thread(target=produce_items, daemon=True)
    producer.start()
    try:
        while True:
            try:
                item = buffer.get(timeout=timeout_s)
            except queue.Empty:
                item = None
            if item is _END_OF_ITEMS:
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        cancelled.set()
        with suppress(queue.Empty):
            while True:
                buffer.get_nowait()
        if timeout_s is None:
            producer.join(_JOIN_TIMEOUT_S)  # Python must not exit while a thread runs compiled code.
