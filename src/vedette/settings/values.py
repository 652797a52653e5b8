"""The value types of settings. A validator's `ValueError` states what was expected, and never contains a secret."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
)

from vedette.support.durations import parse_duration
from vedette.support.errors import UserError


def _validate_duration(value: object) -> float:
    try:
        return parse_duration(str(value))
    except UserError:
        raise ValueError('expected a length of time in quotes, such as "90s", "24h" or "7d"') from None


def _validate_host(text: str) -> str:
    text = text.strip()
    try:
        return str(ip_address(text.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", text, re.ASCII):
            raise ValueError("expected a host name or an IP address, without a scheme or a port") from None
        return text


def _validate_url(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and _validate_host(url.hostname or "") and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch("[!-~]+", text):
        raise ValueError("expected an http:// or https:// address, with any spaces or accents percent-encoded")
    if url.username is not None:
        raise ValueError("expected an address without a user name; use token, or an Authorization entry in headers")
    return SecretStr(text)


def _validate_header(secret: SecretStr) -> SecretStr:
    if not re.fullmatch("[ -~]+", secret.get_secret_value()):
        raise ValueError("expected one line of ASCII")
    return secret


def _validate_topic(text: str) -> str:
    if not text.isprintable() or not re.fullmatch("[^+#]{1,1000}", text):
        raise ValueError('expected a topic without + or #, such as "vedette/alerts"')
    return text


def _resolve_path(text: object, info: ValidationInfo) -> Path:
    """Return the path `text`, with `~` expanded, relative to the directory of the settings file."""
    if not isinstance(text, str) or not text or not text.isprintable():
        raise ValueError("expected a file's path in quotes")
    expanded = os.path.expanduser(text)  # noqa: PTH111 (`Path.expanduser` raises for an unknown user.)
    return (info.context or {}).get("directory", Path()) / expanded


def _require_existing_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"expected a file at {path}")
    return path


CASE_INSENSITIVE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Duration = Annotated[float, BeforeValidator(_validate_duration)]
"""Seconds, written in the file as a string such as "90s"."""
HostName = Annotated[str, AfterValidator(_validate_host)]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
HeaderValue = Annotated[SecretStr, AfterValidator(_validate_header)]
Url = Annotated[SecretStr, AfterValidator(_validate_url)]
MqttTopic = Annotated[str, AfterValidator(_validate_topic)]
FilePath = Annotated[Path, BeforeValidator(_resolve_path)]
ExistingFile = Annotated[FilePath, AfterValidator(_require_existing_file)]


class SettingsSection(BaseModel):
    """One TOML table. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
