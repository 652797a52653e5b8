"""Child processes that never outlive their parent.

A child's standard input is a pipe to which nothing is written. The child exits when the pipe closes, whether the parent
closed it or crashed.
"""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from vedette.support.messages import log

_STOP_TIMEOUT_S = 5.0
_MAX_BACKOFF_S = 60.0
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4

ChildProcess = subprocess.Popen[bytes]


def start_child(module: str, *arguments: object, pass_fds: Sequence[int] = ()) -> ChildProcess:
    """Run `python -m module` with `arguments`. The child inherits the file descriptors in `pass_fds`."""
    if sys.platform == "linux":
        # Clear the ambient capabilities: this process keeps CAP_NET_RAW, but its children do not inherit it.
        ctypes.CDLL(None).prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)))
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    # Ctrl-C signals the whole process group. The child starts with SIGINT blocked, so the parent controls shutdown.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=pass_fds)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def stop_child(child: ChildProcess, timeout_s: float = _STOP_TIMEOUT_S) -> None:
    """Close the standard input of `child`, and kill it if it has not exited after `timeout_s`."""
    assert child.stdin is not None
    child.stdin.close()
    try:
        child.wait(timeout_s)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def init_child(on_parent_exit: Callable[[], None] = lambda: None) -> None:
    """Configure logging in a child, and make it call `on_parent_exit` and exit when its standard input closes."""
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)

    def wait_for_parent_exit() -> None:
        os.read(0, 1)
        try:
            on_parent_exit()
        finally:
            os._exit(0)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


@contextmanager
def supervise_child(description: str, module: str, *arguments: object) -> Iterator[None]:
    """Keep `module` running as a child during the block, restarting it with exponential backoff.

    Exit code 0 requests a restart. Any other code is logged with `description`.
    """
    stop_event = threading.Event()

    def run_supervisor() -> None:
        backoff_s = 1.0
        while not stop_event.is_set():
            child, uptime_s = start_child(module, *arguments), 0.0
            while child.poll() is None and not stop_event.wait(0.2):
                uptime_s += 0.2
            stop_child(child)
            backoff_s = 1.0 if uptime_s > _MAX_BACKOFF_S or not child.returncode else backoff_s
            if not stop_event.wait(backoff_s) and child.returncode:
                log.warning("%s exited with code %d. Restarting it.", description, child.returncode)
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)

    supervisor = threading.Thread(target=run_supervisor, name="supervisor", daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop_event.set()
        supervisor.join()
