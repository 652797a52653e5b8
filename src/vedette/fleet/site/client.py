"""The process that maintains a site's connection to its hub. It loads no training data."""

import os
import queue
import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from vedette import __version__
from vedette.fleet.keys import verify_model
from vedette.fleet.protocol import (
    HUB_IDENTITY,
    MAX_MESSAGE_BYTES,
    REPORT_INTERVAL_S,
    Envelope,
    HubStatus,
    SiteReport,
    Topic,
    is_compatible_version,
)
from vedette.fleet.site import status
from vedette.fleet.site.credentials import SiteCredentials
from vedette.fleet.site.processes import init_child
from vedette.fleet.site.task_queue import TaskQueue, WorkerTask
from vedette.fleet.site.worker_process import JobType, WorkerConfig
from vedette.fleet.transport.channel import Channel
from vedette.support.errors import UserError
from vedette.support.messages import escape_unprintable, log

RETRY_INTERVAL_S = 600.0
"""The delay before a model or certificate is requested again, if it did not arrive or could not be used."""
_LARGE_REPLY_BYTES = 2**16
_DIAGNOSIS_DELAY_S, _DIAGNOSIS_INTERVAL_S = 5.0, 60.0
_WORKER_IDLE_TIMEOUT_S = 5.0


class HubClient:
    """An event loop. Handlers run on the thread that calls `run_event_loop`; other threads only queue events."""

    def __init__(self, config: WorkerConfig) -> None:
        self._directory = Path(config.directory)
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._credentials = SiteCredentials(self._directory)
        self._invite = invite = self._credentials.invite
        self.task_queue = TaskQueue(
            config, lambda task, response: self._events.put(partial(self._handle_task_result, task, response))
        )
        self._channel = Channel(
            invite.identity,
            (invite.host, invite.port),
            self._credentials.ca_cert_path,
            self._credentials.key_pair_path,
            lambda envelope: self._events.put(partial(self._handle_message, envelope)),
        )
        self._last_evaluated_model = status.load_last_evaluated_model(self._directory, invite.signer)
        self._bad_signature_model: int | None = None
        self._session = self._logged_state = ""
        self._is_revoked = False
        self._last_tag = 0
        self._retry_times: dict[tuple[Topic, int], float] = {}
        self._last_request_time = 0.0
        self._next_diagnosis_time = time.monotonic() + _DIAGNOSIS_DELAY_S

    def run_event_loop(self) -> None:
        """Process events until `site join` changes the site's identity, which requires a new channel."""
        self._channel.start()
        next_report_time = time.monotonic() + REPORT_INTERVAL_S
        while self._credentials.invite.identity == self._invite.identity:
            try:
                if time.monotonic() >= next_report_time:
                    next_report_time = time.monotonic() + REPORT_INTERVAL_S
                    self._run_periodic_tasks()
                self._events.get(timeout=max(0, next_report_time - time.monotonic()))()
            except queue.Empty:
                pass
            except (UserError, OSError) as error:
                self._log_state(str(error))

    def _log_state(self, state: str) -> None:
        """Log the connection `state` if it differs from the last one logged."""
        if state != self._logged_state:
            self._logged_state = state
            log.info("%s", escape_unprintable(state))

    def _send_message(self, topic: Topic, body: bytes = b"", tag: int = 0) -> None:
        self._channel.send_message(Envelope(HUB_IDENTITY, topic, body, tag))

    def _run_periodic_tasks(self) -> None:
        # The worker outlives a run briefly, because the run's model is evaluated on the data that it has loaded.
        if time.monotonic() - self._last_request_time > _WORKER_IDLE_TIMEOUT_S:
            self.task_queue.stop_worker(only_if_idle=True)
        if HUB_IDENTITY in self._channel.get_peers():
            self._send_report()
        elif not self._is_revoked and time.monotonic() >= self._next_diagnosis_time:
            self._next_diagnosis_time = time.monotonic() + _DIAGNOSIS_INTERVAL_S
            threading.Thread(target=self._diagnose_connection, daemon=True).start()
        self._credentials.reload_if_changed()

    def _diagnose_connection(self) -> None:
        invite = self._credentials.invite
        reason = status.diagnose_connection(invite, self._credentials.key_pair_path)
        state = f"Cannot reach the hub at {invite.host}:{invite.port}: {reason}{'' if reason.endswith('?') else '.'}"
        self._events.put(lambda: None if HUB_IDENTITY in self._channel.get_peers() else self._log_state(state))

    def _send_report(self) -> None:
        spare_cores, unavailable_reason = status.get_availability(
            self._directory, is_training=self.task_queue.is_run_open
        )
        report = SiteReport(
            version=__version__,
            session=self._session,
            model_number=status.get_active_model_number(self._directory),
            last_evaluated_model=self._last_evaluated_model,
            bad_signature_model=self._bad_signature_model,
            spare_cores=spare_cores,
            unavailable_reason=unavailable_reason,
            expires_at=self._credentials.expires_at.timestamp(),
        )
        self._send_message(Topic.REPORT, report.to_json().encode())

    def _handle_message(self, envelope: Envelope) -> None:
        match envelope.topic if envelope.peer == HUB_IDENTITY else None:
            case Topic.CONNECTED:
                self._session, self._last_tag = secrets.token_hex(8), 0
                self._retry_times.clear()
                self._send_report()
            case Topic.DISCONNECTED:
                self.task_queue.close_run()
                self._next_diagnosis_time = time.monotonic() + _DIAGNOSIS_DELAY_S
                if not self._is_revoked:
                    self._log_state(
                        "Lost the hub connection. Detection continues, and this site keeps trying to reconnect."
                    )
            case Topic.HUB_STATUS:
                with suppress(ValidationError):
                    self._handle_hub_status(HubStatus.model_validate_json(envelope.body))
            case Topic.MODEL:
                self._handle_model(envelope.tag, envelope.body)
            case Topic.CERTIFICATE:
                self._credentials.install_certificate(envelope.body)
                self._send_report()
            case Topic.OPEN | Topic.REQUEST | Topic.CLOSE if envelope.tag > self._last_tag:
                self._last_tag, self._last_request_time = envelope.tag, time.monotonic()
                if envelope.topic == Topic.CLOSE:
                    self.task_queue.close_run()
                else:
                    job = JobType.OPEN_RUN if envelope.topic == Topic.OPEN else JobType.HANDLE_REQUEST
                    self.task_queue.submit_task(WorkerTask(job, envelope.body, envelope.tag))

    def _try_start_request(self, topic: Topic, model_number: int = 0) -> bool:
        """Return whether this request may be sent now. If so, block its repetition for `RETRY_INTERVAL_S`."""
        if time.monotonic() < self._retry_times.get((topic, model_number), 0):
            return False
        self._retry_times = {
            request_key: retry_time for request_key, retry_time in self._retry_times.items() if request_key[0] != topic
        }
        self._retry_times[topic, model_number] = time.monotonic() + RETRY_INTERVAL_S
        return True

    def _handle_hub_status(self, hub_status: HubStatus) -> None:
        self._is_revoked = hub_status.revoked
        if hub_status.revoked:
            return self._log_state(
                "The hub has revoked this site. Detection continues, but rejoining requires a new invite."
            )
        if self._try_start_request(Topic.RENEW) and (request := self._credentials.create_renewal_request()):
            self._send_message(Topic.RENEW, request)
        if not is_compatible_version(hub_status.version):
            return self._log_state(
                f"The hub runs Vedette {hub_status.version}, and this site runs {__version__}. "
                "Until both run the same version, this site neither trains nor receives models."
            )
        self._log_state(f"Connected to the hub at {self._invite.host}:{self._invite.port} as {self._invite.site}.")
        if hub_status.model > self._last_evaluated_model and self._try_start_request(Topic.FETCH, hub_status.model):
            self._send_message(Topic.FETCH)

    def _handle_model(self, model_number: int, signed_model: bytes) -> None:
        if not self._last_evaluated_model < model_number < 2**31:
            log.warning(
                "Refused model %d: this site has already evaluated model %d.", model_number, self._last_evaluated_model
            )
        elif (model := verify_model(self._invite.signer, model_number, signed_model)) is None:
            log.error("Refused model %d: its signature is wrong. The current model stays in use.", model_number)
            self._bad_signature_model = model_number
            self._send_report()
        else:
            self._bad_signature_model = None
            self.task_queue.submit_task(WorkerTask(JobType.EVALUATE_MODEL, model, model_number))

    def _handle_task_result(self, task: WorkerTask, response: bytes | None) -> None:
        if response is None:
            log.error("The worker process exited unexpectedly. The site may be out of memory.")
        if task.job == JobType.EVALUATE_MODEL:
            self._last_request_time = 0
            if response:
                log.info("Model %d of the fleet %s.", task.tag, escape_unprintable(response.decode()))
                self._last_evaluated_model = max(self._last_evaluated_model, task.tag)
                self._send_report()
                status.save_last_evaluated_model(self._directory, self._invite.signer, self._last_evaluated_model)
        elif response is None:
            self._send_message(Topic.FAILED, b"its worker process exited; it may be out of memory", task.tag)
        elif len(response) > MAX_MESSAGE_BYTES:
            self._send_message(
                Topic.FAILED, b"its reply is over a fleet's limit of %d MiB" % (MAX_MESSAGE_BYTES >> 20), task.tag
            )
        else:
            if len(response) > _LARGE_REPLY_BYTES:
                self._send_message(Topic.UPLOADING, tag=task.tag)
            self._send_message(Topic.REPLY, response, task.tag)


def main() -> None:
    client = HubClient(WorkerConfig.from_json(sys.argv[1]))
    init_child(client.task_queue.stop_worker)
    try:
        client.run_event_loop()
    except Exception:
        log.exception("The hub client failed.")
        os._exit(1)
    client.task_queue.stop_worker()
    os._exit(0)  # A normal exit would join FLARE's threads, one of which may be blocked in connect().


if __name__ == "__main__":
    main()
