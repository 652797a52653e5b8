"""Receivers that reject an alert, limit the rate or the window, speak another protocol or use a private CA."""

import json
import select
import socket
import socketserver
import subprocess
import threading
import time
from datetime import UTC, datetime

import pytest

from tests.incidents import make_incident, save_incidents, wait_until, write_settings
from tests.needs import require_program
from tests.receivers import LOOPBACK, Mosquitto, Rsyslog, WebhookServer
from vedette import outputs
from vedette.alerting import dispatch
from vedette.alerting.sinks.webhook import MAX_RETRY_AFTER_S, parse_retry_after


@pytest.fixture(autouse=True)
def extend_shutdown_timeout(monkeypatch):
    monkeypatch.setattr(dispatch, "DRAIN_TIMEOUT_S", 60)


def configure_output(directory, settings):
    write_settings(directory, f"[outputs.it]\n{settings}")


def get_counts(directory):
    (status,) = outputs.status(directory)
    return {name: status[name] for name in ("delivered", "waiting", "rejected", "dropped") if status[name]}


@pytest.mark.parametrize("status", [400, 409, 413, 422])
def test_rejected_alert_blocks_no_later_alert_and_is_resent_by_the_next_watch(tmp_path, caplog, status):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(tmp_path, web.settings)
        web.get_response = lambda body: (status if b"invalid" in body else 200, {})
        save_incidents(tmp_path, make_incident("a"), make_incident("b", sentence="invalid"), make_incident("c"))
        assert (web.get_incident_numbers(), len(web.requests)) == ([1, 3], 3)
        assert get_counts(tmp_path) == {"delivered": 2, "rejected": 1}
        assert f"HTTP {status}" in outputs.status(tmp_path)[0]["rejection"]
        assert f"HTTP {status}" in caplog.text

        del web.get_response
        save_incidents(tmp_path)
        assert (web.get_incident_numbers(), get_counts(tmp_path)) == ([1, 3, 2], {"delivered": 3})


def test_receiver_that_rejects_every_alert_is_failing_and_its_queue_is_bounded(tmp_path):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(tmp_path, web.settings + "queue = 2")
        web.status = 422
        with dispatch.Dispatcher(tmp_path) as dispatcher:
            for key in "abc":
                dispatcher.save_updates([(make_incident(key), None, True)])
                wait_until(lambda: "waiting" not in get_counts(tmp_path))
        assert get_counts(tmp_path) == {"rejected": 2, "dropped": 1}
        assert "HTTP 422" in outputs.status(tmp_path)[0]["error"]
        assert "HTTP 422" in outputs.send_test(tmp_path)[0]["error"]


@pytest.mark.parametrize("status", [401, 403, 404, 405, 408, 410, 415, 429, 503])
def test_endpoint_failure_keeps_every_alert_waiting(tmp_path, status):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(tmp_path, web.settings)
        web.status = status
        save_incidents(tmp_path, make_incident("a"), make_incident("b"))
    assert get_counts(tmp_path) == {"waiting": 2}


def test_retry_after_delays_the_next_request_even_when_the_watch_ends(tmp_path):
    request_times = []

    def limit_rate(_body):
        request_times.append(time.monotonic())
        return (429, {"Retry-After": "1"}) if len(request_times) == 1 else (200, {})

    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(tmp_path, web.settings)
        web.get_response = limit_rate
        save_incidents(tmp_path, make_incident("a"), make_incident("b"))
    assert web.get_incident_numbers() == [1, 2]
    assert request_times[1] - request_times[0] >= 1


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("120", 120),
        ("9" * 400, MAX_RETRY_AFTER_S),
        ("Thu, 01 Jan 2026 00:01:30 GMT", 90),
        ("Thu Jan  1 00:01:30 2026", 90),
        ("Wed, 31 Dec 2025 00:00:00 GMT", None),
        *((invalid, None) for invalid in ("", "-1", "nan", "soon")),
    ],
)
def test_parse_retry_after(header, expected):
    assert parse_retry_after(header, datetime(2026, 1, 1, tzinfo=UTC)) == expected


def test_webhook_body_has_slack_text_without_mentions_or_links(tmp_path):
    sentence = "10.0.0.1 asked for <!channel> @here & <https://a.example|b> [c](d)"
    with WebhookServer(tmp_path / "web", "tcp") as web:
        write_settings(tmp_path, f'sensor = "plant"\n[outputs.it]\n{web.settings}')
        save_incidents(tmp_path, make_incident(sentence=sentence), eve=tmp_path / "eve.json")
    (body,) = web.alerts
    assert body.pop("text") == (
        "Vedette: New operation (high severity, incident 1 on plant): "
        "10.0.0.1 asked for &lt;!channel&gt; [@]here &amp; &lt;https[:]//a[.]example|b&gt; [c] (d)"
    )
    assert body.pop("mrkdwn") is False
    assert body == json.loads((tmp_path / "eve.json").read_text())


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize("receive_maximum", [1, 10])
def test_mqtt_respects_receive_maximum(tmp_path, version, receive_maximum):
    broker = Mosquitto(tmp_path / "mqtt", "tcp")
    broker.extra_config = [f"max_inflight_messages {receive_maximum}"]
    with broker:
        configure_output(tmp_path, f'{broker.settings}version = "{version}"')
        save_incidents(tmp_path, *(make_incident(str(key)) for key in range(25)))
        assert get_counts(tmp_path) == {"delivered": 25}
        wait_until(lambda: len(broker.alerts) >= 25)
    assert broker.get_incident_numbers() == list(range(1, 26))


class StrictBroker(socketserver.BaseRequestHandler):
    """Disconnects a client that exceeds a Receive Maximum of 2, which Mosquitto 2.0 tolerates at QoS 1."""

    def read_packet(self):
        header, length, shift = self.request.recv(1), 0, 0
        while header:
            (byte,) = self.request.recv(1)
            length, shift = length | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                break
        return header, self.request.recv(length, socket.MSG_WAITALL) if length else b""

    def handle(self):
        is_version_5 = self.read_packet()[1][6] == 5
        self.request.sendall(bytes.fromhex("2006 0000 03 210002" if is_version_5 else "2002 0000"))
        packet_ids = []
        while len(packet_ids) <= 2:
            if packet_ids and not select.select([self.request], [], [], 0.05)[0]:
                self.request.sendall(b"\x40\x02" + packet_ids.pop(0))
                continue
            header, body = self.read_packet()
            if header != b"\x32":  # Not a PUBLISH with QoS 1.
                return
            packet_ids.append(body[2 + int.from_bytes(body[:2]) :][:2])


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_broker_that_enforces_receive_maximum_gets_every_alert(tmp_path, version):
    with socketserver.TCPServer((LOOPBACK, 0), StrictBroker) as broker:
        threading.Thread(target=broker.serve_forever, args=(0.02,), daemon=True).start()
        port = broker.server_address[1]
        configure_output(tmp_path, f'type = "mqtt"\nhost = "{LOOPBACK}"\nport = {port}\nversion = "{version}"')
        save_incidents(tmp_path, *(make_incident(str(key)) for key in range(5)))
        broker.shutdown()
    assert get_counts(tmp_path) == {"delivered": 5}


@pytest.mark.parametrize("option", ["max_packet_size", "message_size_limit"])
def test_oversized_mqtt_alert_blocks_no_later_alert(tmp_path, option):
    broker = Mosquitto(tmp_path / "mqtt", "tcp")
    broker.extra_config = [f"{option} 2000"]
    with broker:
        configure_output(tmp_path, broker.settings)
        save_incidents(tmp_path, make_incident("a"), make_incident("b", sentence="x" * 2000), make_incident("c"))
        assert get_counts(tmp_path) == {"delivered": 2, "rejected": 1}
        wait_until(lambda: len(broker.alerts) >= 2)
    assert broker.get_incident_numbers() == [1, 3]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_http_reply_is_not_a_syslog_delivery(tmp_path, transport):
    with WebhookServer(tmp_path / "web", transport) as web:
        settings = (
            f'type = "syslog"\nhost = "{LOOPBACK}"\nport = {web.port}\ntransport = "{transport}"\n{web.ca_setting}'
        )
        configure_output(tmp_path, settings)
        save_incidents(tmp_path, make_incident())
    assert get_counts(tmp_path) == {"waiting": 1}


def test_udp_reply_is_not_a_syslog_delivery(tmp_path, monkeypatch):
    monkeypatch.setattr("vedette.alerting.sinks.syslog._UDP_REPLY_TIMEOUT_S", 60)
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((LOOPBACK, 0))
        threading.Thread(target=lambda: server.sendto(b"error", server.recvfrom(1)[1]), daemon=True).start()
        port = server.getsockname()[1]
        configure_output(tmp_path, f'type = "syslog"\nhost = "{LOOPBACK}"\nport = {port}\ntransport = "udp"')
        assert "sent a reply" in outputs.send_test(tmp_path)[0]["error"]


@pytest.mark.parametrize("receiver_class", [Mosquitto, Rsyslog, WebhookServer])
def test_ca_without_key_usage_is_trusted_and_host_name_is_verified(tmp_path, receiver_class):
    """The certificates are those of mosquitto-tls(7): no keyUsage in the CA, and a server name only in the CN."""
    receiver = receiver_class(tmp_path / "receiver", "tls")
    key_options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        f"req -new -x509 -days 1 -extensions v3_ca {key_options} -keyout ca.key -out ca.crt -subj /CN=authority",
        f"req -new {key_options} -keyout server.key -out server.csr -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.pem -days 1",
    ):
        subprocess.run([require_program("openssl"), *arguments.split()], cwd=receiver.directory, check=True)
    receiver.ca_setting = f'ca_file = "{receiver.directory / "ca.crt"}"\n'
    with receiver:
        configure_output(tmp_path, receiver.settings.replace(LOOPBACK, "localhost"))
        assert outputs.send_test(tmp_path)[0]["error"] is None
        configure_output(tmp_path, receiver.settings)
        assert "mismatch" in outputs.send_test(tmp_path)[0]["error"]
