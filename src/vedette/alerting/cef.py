"""Formats an alert as one line of ArcSight's Common Event Format (CEF)."""

from datetime import datetime

from vedette import __version__
from vedette.detect.incident import Severity
from vedette.storage.outbox import Alert
from vedette.support.messages import escape_unprintable

_CEF_SEVERITIES = {Severity.HIGH: 8, Severity.MEDIUM: 5, Severity.LOW: 3}
_MAX_VALUE_LENGTH = 1_000  # The standard's `msg` holds 1,023 characters.


def _escape_value(value: object, separator: str) -> str:
    """Return `value` as printable text of bounded length, with backslashes and `separator` escaped."""
    return escape_unprintable(str(value))[:_MAX_VALUE_LENGTH].replace("\\", "\\\\").replace(separator, f"\\{separator}")


def _build_address_fields(ipv4_key: str, ipv6_key: str, label: str, address: str | None) -> dict[str, str | None]:
    """Return the extension fields for `address`. CEF's `src` and `dst` hold only IPv4, so IPv6 uses a custom field."""
    return {ipv6_key: address, f"{ipv6_key}Label": label} if address and ":" in address else {ipv4_key: address}


def format_cef_line(alert: Alert) -> str:
    """Return `alert`, an EVE record, as a CEF line without a line terminator."""
    details, ether = alert["alert"], alert.get("ether", {})
    metadata = {name: "; ".join(values) for name, values in details["metadata"].items()}
    severity = _CEF_SEVERITIES[details["severity"]]
    header = ["Vedette", "Vedette", __version__, details["signature_id"], details["signature"], severity]
    fields = {
        "rt": int(datetime.fromisoformat(alert["timestamp"]).timestamp() * 1000),
        "dvchost": alert["host"],
        "externalId": metadata["incident"],
        "cat": metadata["kind"],
        **_build_address_fields("src", "c6a2", "Source IPv6 Address", alert.get("src_ip")),
        "spt": alert.get("src_port"),
        "smac": ether.get("src_mac"),
        **_build_address_fields("dst", "c6a3", "Destination IPv6 Address", alert.get("dest_ip")),
        "dpt": alert.get("dest_port"),
        "dmac": ether.get("dest_mac"),
        "proto": alert.get("proto"),
        "app": alert.get("app_proto"),
        "msg": metadata["sentence"],
    }
    custom_strings = {
        "Community ID": alert.get("community_id"),
        "Technique": metadata.get("mitre_technique_id"),
        "Source name": metadata.get("source_name"),
        "Target name": metadata.get("target_name"),
        "Evidence": metadata.get("evidence"),
    }
    for index, (label, value) in enumerate(custom_strings.items(), 1):
        fields |= {f"cs{index}Label": label, f"cs{index}": value} if value else {}
    extension = " ".join(f"{key}={_escape_value(value, '=')}" for key, value in fields.items() if value is not None)
    return "|".join(["CEF:0", *(_escape_value(part, "|") for part in header), extension])
