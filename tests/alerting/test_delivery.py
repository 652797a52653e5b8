"""Delivery by each network output to a real receiver on loopback."""

import re
import socket
from itertools import product

import pytest

from tests.incidents import HMI, PLC, SPECIAL_CHARACTERS, make_incident, save_incidents, wait_until, write_settings
from tests.receivers import Mosquitto, Rsyslog, WebhookServer, create_certificate
from vedette import devices, incidents, outputs
from vedette.alerting import delivery, dispatch
from vedette.alerting.cef import format_cef_line
from vedette.alerting.dispatch import Dispatcher
from vedette.alerting.eve import build_eve_alert
from vedette.detect.incident import Party, Severity

RECEIVER_CLASSES = [Rsyslog, Mosquitto, WebhookServer]
RECEIVER_TRANSPORTS = [(Rsyslog, "udp"), *product(RECEIVER_CLASSES, ["tcp", "tls"])]


@pytest.fixture(autouse=True)
def shorten_retry_delays(monkeypatch):
    monkeypatch.setattr(delivery, "MIN_RETRY_DELAY_S", 0.05)
    monkeypatch.setattr(delivery, "MAX_RETRY_DELAY_S", 0.2)
    monkeypatch.setattr(dispatch, "DRAIN_TIMEOUT_S", 60)


def configure_output(receiver, directory, extra_settings=""):
    write_settings(directory, f"[outputs.it]\n{receiver.settings}{extra_settings}")


def get_output_status(directory):
    return outputs.status(directory)[0]


def build_alert_updates(*keys):
    return [(make_incident(str(key)), None, True) for key in keys]


@pytest.mark.parametrize(("receiver_class", "transport"), RECEIVER_TRANSPORTS)
def test_no_alert_is_lost_when_the_receiver_or_the_watch_restarts(tmp_path, receiver_class, transport):
    with receiver_class(tmp_path / "receiver", transport) as receiver:
        configure_output(receiver, tmp_path)

        def has_delivered(count):
            return lambda: (
                len(set(receiver.get_incident_numbers())) == count and not get_output_status(tmp_path)["waiting"]
            )

        with Dispatcher(tmp_path) as dispatcher:
            dispatcher.save_updates(build_alert_updates(1, 2))
            wait_until(has_delivered(2))
            receiver.stop()
            dispatcher.save_updates(build_alert_updates(*range(3, 61)))
            wait_until(lambda: get_output_status(tmp_path)["error"])
            receiver.start()
            wait_until(has_delivered(60))
            receiver.stop()
            dispatcher.save_updates(build_alert_updates(61, 62))
        assert get_output_status(tmp_path)["waiting"] == 2
        receiver.start()
        save_incidents(tmp_path)
        wait_until(has_delivered(62))
        assert sorted(set(receiver.get_incident_numbers())) == list(range(1, 63))
        assert [get_output_status(tmp_path)[key] for key in ("delivered", "dropped", "error")] == [62, 0, None]


def test_mute_applies_to_every_output_and_replayed_alert_is_not_resent(tmp_path):
    with (
        Rsyslog(tmp_path / "syslog", "tcp") as syslog,
        Mosquitto(tmp_path / "mqtt", "tcp") as mqtt,
        WebhookServer(tmp_path / "web", "tcp") as web,
    ):
        receivers = (syslog, mqtt, web)
        write_settings(
            tmp_path, "".join(f"[outputs.{receiver.directory.name}]\n{receiver.settings}" for receiver in receivers)
        )
        save_incidents(tmp_path, make_incident("a"))
        save_incidents(tmp_path, make_incident("a"))
        incidents.mute(tmp_path, 1, scope="device")
        muted = [make_incident(name, detector=name, kind=name) for name in ("baseline", "novelty", "classifier")]
        last_number = save_incidents(tmp_path, *muted, make_incident("other", source=HMI))[-1]
        assert [result["error"] for result in outputs.send_test(tmp_path)] == [None] * 3
        wait_until(lambda: all(0 in receiver.get_incident_numbers() for receiver in receivers))
        assert [sorted(receiver.get_incident_numbers()) for receiver in receivers] == [[0, 1, last_number]] * 3


def test_stalled_receiver_does_not_block_the_dispatcher_and_its_queue_is_bounded(tmp_path):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(web, tmp_path, 'queue = 4\ntimeout = "5m"')
        web.answering.clear()
        with Dispatcher(tmp_path) as dispatcher:
            dispatcher.save_updates(build_alert_updates(1))
            wait_until(lambda: web.requests)
            for key, severity in enumerate(["LOW", "HIGH", "LOW", "LOW", "MEDIUM"], 2):
                dispatcher.save_updates([(make_incident(str(key), severity=Severity[severity]), None, True)])
            status = get_output_status(tmp_path)
            assert (web.alerts, status["waiting"], status["dropped"]) == ([], 4, 2)
            web.answering.set()
        assert web.get_incident_numbers() == [1, 3, 5, 6]


def test_close_times_out_on_a_stalled_receiver(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "DRAIN_TIMEOUT_S", 0.1)
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(web, tmp_path, 'timeout = "5m"')
        web.answering.clear()
        save_incidents(tmp_path, make_incident())
        assert get_output_status(tmp_path)["waiting"] == 1


@pytest.mark.parametrize("status", [302, 307, 401, 500])
def test_webhook_follows_no_redirect_and_leaks_no_secret(tmp_path, cli, caplog, status):
    with WebhookServer(tmp_path / "web", "tcp") as web:
        configure_output(web, tmp_path, 'headers = { X-Api-Key = "s3cret" }')
        web.status = status
        save_incidents(tmp_path, make_incident())
        output_text = (
            cli("outputs", "test", tmp_path, code=2).err + cli("outputs", "status", tmp_path).out + caplog.text
        )
    assert {path for path, _ in web.requests} == {"/hooks/s3cret?key=s3cret"}
    assert [web.requests[0][1][name] for name in ("Authorization", "X-Api-Key")] == ["Bearer s3cret", "s3cret"]
    assert f"HTTP {status}" in output_text
    assert "s3cret" not in output_text
    assert b"s3cret" not in (tmp_path / "site.db").read_bytes()
    assert get_output_status(tmp_path)["waiting"] == 1


@pytest.mark.parametrize("receiver_class", RECEIVER_CLASSES)
def test_tls_refuses_a_receiver_that_it_cannot_verify(tmp_path, receiver_class):
    with receiver_class(tmp_path / "receiver", "tls") as receiver:
        for ca_setting in ("", f'ca_file = "{create_certificate(tmp_path, "other")[0]}"'):
            write_settings(tmp_path, "[outputs.it]\n" + receiver.settings.replace(receiver.ca_setting, ca_setting))
            assert "certificate" in outputs.send_test(tmp_path)[0]["error"]
        assert receiver.get_incident_numbers() == []


def test_tls_refuses_a_trusted_certificate_for_another_host(tmp_path):
    receiver = Rsyslog(tmp_path / "receiver", "tls")
    create_certificate(receiver.directory, "server", "192.0.2.1")
    with receiver:
        configure_output(receiver, tmp_path)
        assert "mismatch" in outputs.send_test(tmp_path)[0]["error"]


def test_client_certificate_is_sent(tmp_path):
    web = WebhookServer(tmp_path / "web", "tls")
    web.client_ca_file, _ = create_certificate(tmp_path, "client")
    with web:
        configure_output(web, tmp_path)
        assert outputs.send_test(tmp_path)[0]["error"]
        configure_output(web, tmp_path, 'cert_file = "client.pem"\nkey_file = "client.key"')
        assert outputs.send_test(tmp_path)[0]["error"] is None
    assert web.get_incident_numbers() == [0]


@pytest.mark.parametrize("receiver_class", RECEIVER_CLASSES)
def test_delivery_times_out_if_the_receiver_never_reads(tmp_path, receiver_class):
    receiver = receiver_class(tmp_path / "receiver", "tcp")
    with socket.create_server(("127.0.0.1", receiver.port)):
        configure_output(receiver, tmp_path, 'timeout = "0.2s"')
        assert outputs.send_test(tmp_path)[0]["error"] == "timed out"


def test_broker_refusal_is_a_delivery_error(tmp_path):
    with Mosquitto(tmp_path / "mqtt", "tcp") as broker:

        def get_delivery_error(settings):
            write_settings(tmp_path, f"[outputs.it]\n{settings}")
            return outputs.send_test(tmp_path)[0]["error"]

        assert get_delivery_error(broker.settings.replace("s3cret", "wrong")) == "the broker refused: Not authorized"
        assert get_delivery_error(broker.settings + 'topic = "forbidden"') == "the broker refused: Not authorized"
        assert get_delivery_error(broker.settings + 'version = "3.1.1"') is None


def unescape_cef(text):
    return re.sub(r"\\(.)", r"\1", text)


def parse_cef_line(line):
    """Return the list of header fields and the dict of extension fields of a CEF line, both unescaped."""
    header = re.match(r"((?:\\.|[^\\|])*)\|" * 7, line)
    pairs = re.findall(r"(\w+)=((?:\\.|[^\\=])*?)(?= \w+=|$)", line[header.end() :])
    assert len(pairs) == len(dict(pairs))
    return [unescape_cef(field) for field in header.groups()], {key: unescape_cef(value) for key, value in pairs}


@pytest.mark.parametrize("transport", ["udp", "tcp", "tls"])
def test_special_characters_are_escaped_in_one_syslog_line(tmp_path, transport):
    with Rsyslog(tmp_path / "syslog", transport) as syslog:
        write_settings(tmp_path, f'sensor = "a b\\nc"\n[outputs.it]\n{syslog.settings}')
        save_incidents(tmp_path)
        name = devices.name(tmp_path, PLC.address, SPECIAL_CHARACTERS + " é")["name"]
        save_incidents(tmp_path, make_incident(kind=SPECIAL_CHARACTERS, sentence=SPECIAL_CHARACTERS))
        (line,) = wait_until(syslog.read_lines)
    priority, program, message = line.split(" ", 2)
    header, fields = parse_cef_line(message)
    escaped_text = SPECIAL_CHARACTERS.replace("\r\n", "\\r\\n")
    assert (priority, program, header[5], header[6]) == ("local0.crit", "vedette", f"Vedette: {escaped_text}", "8")
    assert (fields["msg"], fields["cs4"], fields["src"]) == (escaped_text, name, "192.168.1.101")


def test_cef_uses_custom_fields_for_ipv6():
    parties = {"source": Party("2001:db8::1", port=1), "target": Party("2001:db8::2", port=2)}
    fields = parse_cef_line(format_cef_line(build_eve_alert(make_incident(**parties), 1)))[1]
    assert (fields["c6a2"], fields["c6a3"], "src" in fields) == ("2001:db8::1", "2001:db8::2", False)
