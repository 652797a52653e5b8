"""The `syslog` output: sends each alert as a CEF line in an RFC 5424 message, over UDP, TCP or TLS.

Syslog has no acknowledgement. Each batch therefore uses its own connection, and counts as delivered when the receiver
reads to the end and closes its side without a reply. Over UDP, the only detectable failures are a closed port and a
reply.
"""

import re
import socket
import ssl
from contextlib import suppress
from datetime import datetime

from vedette.alerting.cef import format_cef_line
from vedette.alerting.sink import Rejections, Sink
from vedette.detect.incident import Severity
from vedette.settings.outputs import SYSLOG_FACILITIES, SyslogOutput
from vedette.storage.outbox import Alert

_SYSLOG_LEVELS = {Severity.HIGH: 2, Severity.MEDIUM: 4, Severity.LOW: 5}  # Critical, warning, notice.
_UDP_REPLY_TIMEOUT_S = 0.2
_UNEXPECTED_REPLY = "the receiver sent a reply, which a syslog server never does; check port and transport"


def format_syslog_message(alert: Alert, facility: str) -> bytes:
    """Return the RFC 5424 message for `alert`, without framing. `facility` is a key of `SYSLOG_FACILITIES`."""
    priority = SYSLOG_FACILITIES[facility] * 8 + _SYSLOG_LEVELS[alert["alert"]["severity"]]
    timestamp = datetime.fromisoformat(alert["timestamp"]).isoformat()
    host = re.sub(r"[^!-~]", "_", alert["host"])
    return f"<{priority}>1 {timestamp} {host} vedette - - - {format_cef_line(alert)}".encode()


def _expect_no_reply(connection: socket.socket) -> None:
    if connection.recv(1):
        raise ConnectionError(_UNEXPECTED_REPLY)


class SyslogSink(Sink):
    max_batch_size = 50

    def __init__(self, output: SyslogOutput) -> None:
        self.output = output

    def send_alerts(self, alerts: list[Alert]) -> Rejections:
        messages = [format_syslog_message(alert, self.output.facility) for alert in alerts]
        if self.output.transport == "udp":
            self._send_datagrams(messages)
        elif self.output.transport == "tcp":
            self._send_lines(messages)
        else:
            self._send_frames(messages)
        return {}

    def _send_datagrams(self, messages: list[bytes]) -> None:
        """Send one datagram per message, to the first address of the host that reports no error."""
        addresses = socket.getaddrinfo(*self.output.endpoint, type=socket.SOCK_DGRAM)
        while addresses:
            family, socket_type, _, _, address = addresses.pop(0)
            try:
                with socket.socket(family, socket_type) as connection, suppress(TimeoutError):
                    connection.settimeout(_UDP_REPLY_TIMEOUT_S)
                    connection.connect(address)
                    for message in messages:
                        connection.send(message)
                    _expect_no_reply(connection)  # This also raises for an ICMP "port unreachable".
                return
            except OSError:
                if not addresses:
                    raise

    def _send_lines(self, messages: list[bytes]) -> None:
        """Send `messages` over TCP, each terminated by a line feed."""
        with socket.create_connection(self.output.endpoint, self.output.timeout) as connection:
            connection.sendall(b"".join(message + b"\n" for message in messages))
            connection.shutdown(socket.SHUT_WR)
            _expect_no_reply(connection)

    def _send_frames(self, messages: list[bytes]) -> None:
        """Send `messages` over TLS, each prefixed by its length in bytes (RFC 5425)."""
        with (
            socket.create_connection(self.output.endpoint, self.output.timeout) as tcp_connection,
            self.output.create_tls_context().wrap_socket(
                tcp_connection, server_hostname=self.output.host
            ) as connection,
        ):
            connection.sendall(b"".join(b"%d %b" % (len(message), message) for message in messages))
            try:
                with suppress(ssl.SSLEOFError):  # Many receivers close without a close_notify.
                    connection.unwrap()
            except ssl.SSLError as error:
                if error.reason == "APPLICATION_DATA_AFTER_CLOSE_NOTIFY":
                    raise ConnectionError(_UNEXPECTED_REPLY) from None
                raise


def create_sink(output: SyslogOutput) -> Sink:
    return SyslogSink(output)
