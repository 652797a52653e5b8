"""The `[outputs.NAME]` tables, with one class per output type. No type has a default destination.

`OutputSettings` registers the types. The code that sends to type T is in `vedette.alerting.sinks.T`. Error messages
never show the value of a key whose type contains `SecretStr`.
"""

import ssl
from abc import abstractmethod
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from vedette.detect.incident import Severity
from vedette.settings.values import (
    CASE_INSENSITIVE,
    Duration,
    ExistingFile,
    FilePath,
    HeaderValue,
    HostName,
    MqttTopic,
    Port,
    SettingsSection,
    Url,
)
from vedette.storage.outbox import DEFAULT_QUEUE_ALERTS

SYSLOG_FACILITIES = {"user": 1, "daemon": 3, "auth": 4, "authpriv": 10} | {f"local{n}": 16 + n for n in range(8)}


class _BaseOutput(SettingsSection):
    """The keys of every output."""

    severity: Annotated[Literal["high", "medium", "low"], CASE_INSENSITIVE] = "low"
    queue: int = Field(default=DEFAULT_QUEUE_ALERTS, ge=1, le=1_000_000, strict=True)

    @property
    def min_severity(self) -> Severity:
        return Severity[self.severity.upper()]

    @property
    def endpoint(self) -> tuple[str, int] | None:
        """The (host, port) that the output connects to, if any. A watch excludes this machine's traffic to it."""
        return None

    @property
    @abstractmethod
    def destination(self) -> str:
        """The destination as text for status reports. It contains no secret."""


class EveOutput(_BaseOutput):
    type: Literal["eve"]
    path: FilePath

    @property
    def destination(self) -> str:
        return str(self.path)


class _NetworkOutput(_BaseOutput):
    """The keys of an output that connects to one host and port, optionally with TLS."""

    timeout: Duration = Field(default=10.0, le=600)
    ca_file: ExistingFile | None = None
    cert_file: ExistingFile | None = None
    key_file: ExistingFile | None = None

    @property
    @abstractmethod
    def scheme(self) -> str:
        """The URL scheme in `destination`."""

    @property
    @abstractmethod
    def uses_tls(self) -> bool: ...

    @property
    @abstractmethod
    def endpoint(self) -> tuple[str, int]: ...

    @property
    def destination(self) -> str:
        host, port = self.endpoint
        return f"{self.scheme}://{f'[{host}]' if ':' in host else host}:{port}"

    @model_validator(mode="after")
    def _check_certificates_are_used(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is set without cert_file; set both, or neither")
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("certificates are set, but the connection would not use TLS; turn it on, or remove them")
        return self

    def create_tls_context(self) -> ssl.SSLContext:
        """Return a context that verifies the receiver's host name and certificate, with `ca_file` or the system CAs."""
        context = ssl.create_default_context(cafile=self.ca_file)
        # Strict mode refuses a CA without keyUsage, which `openssl req -x509` creates by default. The chain, the CA
        # flag, the validity period and the host name are verified without it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # A service cannot be prompted.
        return context


class SyslogOutput(_NetworkOutput):
    type: Literal["syslog"]
    host: HostName
    port: Port | None = None
    transport: Annotated[Literal["udp", "tcp", "tls"], CASE_INSENSITIVE] = "tcp"
    facility: Annotated[Literal[*SYSLOG_FACILITIES], CASE_INSENSITIVE] = "local0"  # type: ignore[valid-type]

    @property
    def scheme(self) -> str:
        return self.transport

    @property
    def uses_tls(self) -> bool:
        return self.transport == "tls"

    @property
    def endpoint(self) -> tuple[str, int]:
        return self.host, self.port or (6514 if self.uses_tls else 514)


class WebhookOutput(_NetworkOutput):
    type: Literal["webhook"]
    url: Url  # A secret, since many services put their key in the path.
    token: HeaderValue | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], HeaderValue] = Field(default={})

    @property
    def scheme(self) -> str:
        return urlsplit(self.url.get_secret_value()).scheme

    @property
    def uses_tls(self) -> bool:
        return self.scheme == "https"

    @property
    def endpoint(self) -> tuple[str, int]:
        url = urlsplit(self.url.get_secret_value())
        return url.hostname or "", url.port or (443 if self.uses_tls else 80)


class MqttOutput(_NetworkOutput):
    type: Literal["mqtt"]
    host: HostName
    port: Port | None = None
    tls: bool = False
    topic: MqttTopic = "vedette/alerts"
    version: Literal["5", "3.1.1"] = "5"
    client_id: str = Field(default="", max_length=256)
    username: str | None = Field(default=None, max_length=1000)
    password: SecretStr | None = None

    @property
    def scheme(self) -> str:
        return "mqtts" if self.tls else "mqtt"

    @property
    def uses_tls(self) -> bool:
        return self.tls

    @property
    def endpoint(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.tls else 1883)

    @model_validator(mode="after")
    def _check_password_has_username(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password is set without username; set both, or neither")
        return self


OutputSettings = EveOutput | SyslogOutput | WebhookOutput | MqttOutput
