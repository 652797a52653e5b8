"""Real receivers on loopback, which a test can stop and start again: rsyslog, mosquitto and an HTTP server."""

import getpass
import json
import socket
import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.incidents import wait_until
from tests.needs import require_program

LOOPBACK = "127.0.0.1"


def create_certificate(directory, name, address=LOOPBACK):
    """Write a self-signed CA certificate for the IP `address` to NAME.pem and NAME.key, and return both paths."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    encoding, encryption = serialization.Encoding.PEM, serialization.NoEncryption()
    (directory / f"{name}.pem").write_bytes(certificate.public_bytes(encoding))
    (directory / f"{name}.key").write_bytes(key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, encryption))
    return directory / f"{name}.pem", directory / f"{name}.key"


class Receiver:
    """Base class. A subclass defines `start`, `settings` and `get_incident_numbers`.

    `settings` is the body of the `[outputs.NAME]` table that sends to it. `get_incident_numbers` returns the incident
    number of each received alert, in order of arrival.
    """

    def __init__(self, directory, transport):
        directory.mkdir()
        self.directory, self.transport, self.process = directory, transport, None
        self.cert_file, self.key_file = create_certificate(directory, "server")
        self.ca_setting = f'ca_file = "{self.cert_file}"\n' if transport == "tls" else ""
        with socket.socket(type=socket.SOCK_DGRAM if transport == "udp" else socket.SOCK_STREAM) as port_probe:
            port_probe.bind((LOOPBACK, 0))
            self.port = port_probe.getsockname()[1]

    def start_process(self, *command):
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None, f"{self.process.args} exited"
        with open("/proc/net/udp" if self.transport == "udp" else "/proc/net/tcp") as table:  # noqa: PTH123
            return any(f":{self.port:04X} 00000000:0000" in line for line in table)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Rsyslog(Receiver):
    @property
    def settings(self):
        destination = f'host = "{LOOPBACK}"\nport = {self.port}\ntransport = "{self.transport}"'
        return f'type = "syslog"\n{destination}\n{self.ca_setting}'

    def start(self):
        module = "imudp" if self.transport == "udp" else "imtcp"
        files = {"CAFile": self.cert_file, "CertFile": self.cert_file, "KeyFile": self.key_file}
        tls_options = 'StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="anon"'
        tls_files = " ".join(f'DefaultNetstreamDriver{name}="{path}"' for name, path in files.items())
        (self.directory / "rsyslog.conf").write_text(
            f"""
            global(workDirectory="{self.directory}" {tls_files})
            module(load="{module}" {tls_options if self.transport == "tls" else ""})
            template(name="parts" type="string" string="%pri-text% %app-name% %msg%\\n")
            ruleset(name="keep" queue.type="Direct")
            {{ action(type="omfile" file="{self.directory}/log" template="parts") }}
            input(type="{module}" address="{LOOPBACK}" port="{self.port}" ruleset="keep")
            """
        )
        self.start_process(require_program("rsyslogd"), "-n", "-f", self.directory / "rsyslog.conf", "-i", "NONE")

    def read_lines(self):
        log = self.directory / "log"
        return log.read_bytes().decode().split("\n")[:-1] if log.exists() else []

    def get_incident_numbers(self):
        return [int(line.split(" externalId=")[1].split()[0]) for line in self.read_lines()]


class JsonReceiver(Receiver):
    def __init__(self, directory, transport):
        super().__init__(directory, transport)
        self.alerts = []

    def get_incident_numbers(self):
        return [int(alert["alert"]["metadata"]["incident"][0]) for alert in self.alerts]


class Mosquitto(JsonReceiver):
    """A broker that requires a password, and a subscriber whose session persists across a broker restart."""

    subscriber = None
    extra_config = ()

    @property
    def settings(self):
        login = 'username = "vedette"\npassword = "s3cret"\n'
        tls = f"tls = true\n{self.ca_setting}" if self.ca_setting else ""
        return f'type = "mqtt"\nhost = "{LOOPBACK}"\nport = {self.port}\n{login}{tls}'

    def start(self):
        password_file, acl_file = self.directory / "passwords", self.directory / "rules"
        subprocess.run(
            [require_program("mosquitto_passwd"), "-b", "-c", password_file, "vedette", "s3cret"], check=True
        )
        acl_file.write_text("user vedette\ntopic readwrite vedette/#\n")
        lines = [f"user {getpass.getuser()}", f"listener {self.port} {LOOPBACK}", f"password_file {password_file}"]
        lines += [f"acl_file {acl_file}", "persistence true", f"persistence_location {self.directory}/"]
        lines += [f"certfile {self.cert_file}", f"keyfile {self.key_file}"] if self.ca_setting else []
        (self.directory / "mosquitto.conf").write_text("\n".join([*lines, *self.extra_config]) + "\n")
        self.start_process(require_program("mosquitto"), "-c", self.directory / "mosquitto.conf")

        subscribed = threading.Event()
        self.subscriber = client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        client.username_pw_set("vedette", "s3cret")
        if self.ca_setting:
            client.tls_set(cert_reqs=ssl.CERT_NONE)  # Tests vary the broker's certificate.
        client.on_connect = lambda *_: client.subscribe("vedette/alerts", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self.alerts.append(json.loads(message.payload))
        client.connect(LOOPBACK, self.port)
        client.loop_start()
        assert subscribed.wait(60)

    def stop(self):
        if self.subscriber:
            self.subscriber.disconnect()
            self.subscriber.loop_stop()
        super().stop()


class WebhookServer(JsonReceiver):
    """Responds with the HTTP `status`. Requests block while the event `answering` is clear."""

    status, server, client_ca_file = 200, None, None

    @property
    def settings(self):
        url = f"{'https' if self.ca_setting else 'http'}://{LOOPBACK}:{self.port}/hooks/s3cret?key=s3cret"
        return f'type = "webhook"\nurl = "{url}"\ntoken = "s3cret"\n{self.ca_setting}'

    def get_response(self, _body):
        """Return the status and the extra headers for a request body."""
        return self.status, {}

    def start(self):
        self.requests, self.answering, web = [], threading.Event(), self
        self.answering.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                web.requests.append((self.path, self.headers))
                web.answering.wait()
                status, headers = web.get_response(body)
                if status == 200:
                    web.alerts.append(json.loads(body))
                self.send_response(status, self.path)
                for name, value in {"Location": "/elsewhere", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer((LOOPBACK, self.port), Handler)
        if self.ca_setting:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.cert_file, self.key_file)
            if self.client_ca_file:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(self.client_ca_file)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.answering.set()
        self.server.shutdown()
        self.server.server_close()
