"""The `webhook` output: POSTs each alert's EVE record with a `text` summary. It uses no redirect and no proxy."""

import html
import json
import re
from contextlib import closing
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from vedette import __version__
from vedette.alerting.sink import Rejections, RetryAfterError, Sink
from vedette.detect.incident import Severity
from vedette.settings.outputs import WebhookOutput
from vedette.storage.outbox import Alert
from vedette.support.messages import escape_unprintable

MAX_RETRY_AFTER_S = 3_600.0

# These statuses concern one request's body. Any other failure concerns the endpoint, and so every alert.
_REJECTION_STATUSES = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
}
# What a chat service turns into a link or a mention: a dot in a domain name, a URL's colon, `@` and `#`.
_LINK_SYNTAX = re.compile(r"\.(?=[^\W\d])|:(?=//)|[@#]")


def format_chat_text(alert: Alert) -> str:
    """Return a one-line summary. Names from packets are defanged (`example[.]com`) and escaped as Slack requires."""
    details = alert["alert"]
    severity, metadata = Severity(details["severity"]).name.lower(), details["metadata"]
    context = f"{severity} severity, incident {metadata['incident'][0]} on {alert['host']}"
    text = escape_unprintable(f"{details['signature']} ({context}): {metadata['sentence'][0]}")
    defanged = _LINK_SYNTAX.sub(r"[\g<0>]", text).replace("](", "] (")  # `](` would form a Markdown link.
    return html.escape(defanged, quote=False)


def parse_retry_after(header: str, now: datetime) -> float | None:
    """Return the seconds that a Retry-After `header` asks for, up to `MAX_RETRY_AFTER_S`, or None if it is invalid."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return min(float(header), MAX_RETRY_AFTER_S)
    try:
        retry_time = parsedate_to_datetime(header)
    except ValueError, OverflowError:
        return None
    delay_s = (retry_time.replace(tzinfo=retry_time.tzinfo or UTC) - now).total_seconds()
    return min(delay_s, MAX_RETRY_AFTER_S) if delay_s > 0 else None


class WebhookSink(Sink):
    def __init__(self, output: WebhookOutput) -> None:
        self.output = output
        self.url = urlsplit(output.url.get_secret_value())
        self.headers = {"Content-Type": "application/json", "User-Agent": f"vedette/{__version__}"}
        self.headers |= {name.title(): value.get_secret_value() for name, value in output.headers.items()}
        if output.token:
            self.headers["Authorization"] = f"Bearer {output.token.get_secret_value()}"

    def _create_connection(self) -> HTTPConnection:
        if self.output.uses_tls:
            return HTTPSConnection(
                *self.output.endpoint, timeout=self.output.timeout, context=self.output.create_tls_context()
            )
        return HTTPConnection(*self.output.endpoint, timeout=self.output.timeout)

    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        target = (self.url.path or "/") + (f"?{self.url.query}" if self.url.query else "")
        rejections = {}
        for index, alert in enumerate(alerts):
            body = json.dumps(alert | {"text": format_chat_text(alert), "mrkdwn": False}).encode()
            # Errors quote only the status code, since the rest of a response could echo a secret path or header.
            try:
                with closing(self._create_connection()) as connection:
                    connection.request("POST", target, body, self.headers)
                    with connection.getresponse() as response:
                        status, retry_after = response.status, response.getheader("Retry-After", "")
            except HTTPException:
                raise ConnectionError("the receiver gave no HTTP answer") from None
            if 200 <= status < 300:
                continue
            advice = "; redirects are not followed, so set url to the final address" if status // 100 == 3 else ""
            message = f"the receiver answered HTTP {status}{advice}"
            if status not in _REJECTION_STATUSES:
                delay_s = parse_retry_after(retry_after, datetime.now(UTC))
                raise RetryAfterError(message, delay_s) if delay_s else ConnectionError(message)
            rejections[index] = f"the receiver rejected an alert with HTTP {status}"
        return rejections


def create_sink(output: WebhookOutput) -> Sink:
    return WebhookSink(output)
