"""The interface between the delivery of alerts and the code of one output type."""

from abc import ABC, abstractmethod

from vedette.storage.outbox import Alert

type Rejections = dict[int, str]
"""The reason for each alert that the receiver refused for its content, by the alert's index in the batch."""


class RetryAfterError(ConnectionError):
    """The receiver asked for no request during the next `delay_s` seconds."""

    def __init__(self, message: str, delay_s: float) -> None:
        super().__init__(message)
        self.delay_s = delay_s


class Sink(ABC):
    """Sends alerts to one receiver. Queuing, retries, mutes and the severity filter are the caller's job."""

    max_batch_size = 1
    """The maximum number of alerts in one call of `send_alerts`."""
    is_local = False
    """A local sink runs on the watch's thread, and receives the alerts of a replayed capture again.

    Any other sink has its own thread, and receives each alert once.
    """

    def prepare_destination(self) -> None:  # noqa: B027 (Most sinks need no preparation.)
        """Run once before the first alert. A `UserError` or an `OSError` prevents the watch from starting."""

    @abstractmethod
    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        """Return when each of `alerts` is delivered or rejected, or raise `OSError` to have the batch retried.

        The error's text is logged and stored, so it must not contain a secret.
        """
