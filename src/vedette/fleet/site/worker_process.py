"""The parent's handle on a `worker` process. Stopping that process releases all memory used in training."""

import json
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from multiprocessing import Pipe
from typing import Any, Self

from vedette.fleet.site import processes


class JobType(Enum):
    """A job for the worker. `worker.JobRunner` documents each one's body and response."""

    VALIDATE_DATA = auto()
    WARM_UP = auto()
    OPEN_RUN = auto()
    HANDLE_REQUEST = auto()
    EVALUATE_MODEL = auto()


@dataclass(frozen=True)
class WorkerConfig:
    """The configuration of a site's child processes, passed as one JSON command-line argument."""

    directory: str
    data_paths: list[str] = field(default_factory=list)
    read_options: dict[str, Any] = field(default_factory=dict)
    """The fields of `ReadOptions` for `data_paths`."""
    is_watching: bool = False

    def __str__(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


class WorkerProcess:
    def __init__(self, config: WorkerConfig) -> None:
        self._pipe, child_pipe = Pipe()
        with child_pipe:
            self._child = processes.start_child(
                "vedette.fleet.site.worker", config, child_pipe.fileno(), pass_fds=[child_pipe.fileno()]
            )

    def run_job(self, job: JobType, body: bytes = b"") -> bytes | None:
        """Return the response to `job`, or None if the process has exited. Nothing on the pipe is pickled."""
        try:
            self._pipe.send_bytes(job.name.encode())
            self._pipe.send_bytes(body)
            return self._pipe.recv_bytes()
        except EOFError, OSError:
            return None

    def close(self) -> None:
        """Kill the process, even during a job. That is safe because all of its writes are atomic."""
        processes.stop_child(self._child, timeout_s=0)
