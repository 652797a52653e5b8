"""The queue of the hub's requests and models that wait for the site's worker process."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from vedette.fleet.site.worker_process import JobType, WorkerConfig, WorkerProcess


class WorkerTask(NamedTuple):
    job: JobType
    body: bytes
    tag: int


class TaskQueue:
    """Runs one task at a time, requests before models, and starts the worker process on demand.

    `on_done(task, response)` is called on another thread, unless the task was aborted. `response` is None if the worker
    exited.
    """

    def __init__(self, config: WorkerConfig, on_done: Callable[[WorkerTask, bytes | None], None]) -> None:
        self.is_run_open = False
        self._config, self._on_done = config, on_done
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None
        self._running_task: WorkerTask | None = None
        self._pending_request: WorkerTask | None = None
        self._pending_model: WorkerTask | None = None

    def submit_task(self, task: WorkerTask) -> None:
        """Queue `task`. A request replaces a pending request, and a model replaces a pending model."""
        with self._lock:
            if task.job == JobType.OPEN_RUN:
                self._abort_run()
                self.is_run_open = True
            if task.job == JobType.EVALUATE_MODEL:
                self._pending_model = task
            else:
                self._pending_request = task
            self._start_next_task()

    def close_run(self) -> None:
        with self._lock:
            self._abort_run()
            self._start_next_task()

    def _abort_run(self) -> None:
        """Discard the pending request. A running step may have stalled, and only killing the worker stops it."""
        self.is_run_open, self._pending_request = False, None
        if self._running_task and self._running_task.job != JobType.EVALUATE_MODEL:
            self._stop_worker()

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = self._running_task = None

    def stop_worker(self, *, only_if_idle: bool = False) -> None:
        """Stop the worker and discard pending tasks. With `only_if_idle`, do nothing during a task or a run."""
        with self._lock:
            if not (only_if_idle and (self._running_task or self.is_run_open)):
                self._pending_request = self._pending_model = None
                self._stop_worker()

    def _start_next_task(self) -> None:
        if self._running_task or not (task := self._pending_request or self._pending_model):
            return
        if task is self._pending_request:
            self._pending_request = None
        else:
            self._pending_model = None
        self._running_task, self._worker = task, self._worker or WorkerProcess(self._config)
        threading.Thread(target=self._run_task, args=(self._worker, task), daemon=True).start()

    def _run_task(self, worker: WorkerProcess, task: WorkerTask) -> None:
        response = worker.run_job(task.job, task.body)
        with self._lock:
            if self._running_task is not task:
                return
            if response is None:
                self._stop_worker()
            self._running_task = None
            self._on_done(task, response)
            self._start_next_task()
