"""Parallel execution of kernels in a thread pool. Kernels release the GIL, so they need no processes."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_THREAD_NAME_PREFIX = "vedette-chunk"


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.process_cpu_count(), _THREAD_NAME_PREFIX)


def split_into_chunks(item_count: int, chunk_size: int = 1024) -> list[slice]:
    """Return slices of `chunk_size` that cover `item_count` items. The default suits the CPU cache."""
    return [slice(start, start + chunk_size) for start in range(0, item_count, chunk_size)]


def run_in_chunks(function: Callable[[slice], object], item_count: int, chunk_size: int, thread_count: int) -> None:
    """Call `function` with each slice of `chunk_size` out of `item_count` items, in the pool if `thread_count` > 1."""
    chunks = split_into_chunks(item_count, chunk_size)
    is_nested = threading.current_thread().name.startswith(
        _THREAD_NAME_PREFIX
    )  # A pool thread that waited for the pool could deadlock.
    for _ in (_get_pool().map if thread_count > 1 and len(chunks) > 1 and not is_nested else map)(function, chunks):
        pass
