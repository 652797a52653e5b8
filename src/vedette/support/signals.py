"""Graceful shutdown on SIGINT and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handle_interrupt(on_interrupt: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `on_interrupt` for the first SIGINT or SIGTERM. A second one gets the previous handler."""
    with ExitStack() as handlers:

        def handle_signal(*_: object) -> None:
            handlers.close()
            on_interrupt()

        if threading.current_thread() is threading.main_thread():  # Only the main thread receives signals.
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
        yield
