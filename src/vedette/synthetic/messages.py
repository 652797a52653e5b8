"""Builders of application-layer messages. Each returns a payload for the frame builders in `packets`."""

import struct
from collections.abc import Sequence
from ipaddress import ip_address

from vedette.synthetic.packets import encode_mac


def build_modbus(function: int, data: bytes = b"", *, unit: int = 1, transaction: int = 0) -> bytes:
    """Return a Modbus/TCP message. An exception response is `build_modbus(0x80 + function, bytes([code]))`."""
    return struct.pack("!HHHBB", transaction & 0xFFFF, 0, 2 + len(data), unit, function) + data


def build_modbus_read(address: int, count: int, *, function: int = 3, unit: int = 1, transaction: int = 0) -> bytes:
    return build_modbus(function, struct.pack("!HH", address, count), unit=unit, transaction=transaction)


def build_modbus_response(count: int, *, function: int = 3, unit: int = 1, transaction: int = 0) -> bytes:
    """Return the response to a read of `count` registers, all zero."""
    return build_modbus(function, bytes([2 * count]) + bytes(2 * count), unit=unit, transaction=transaction)


def build_modbus_write(address: int, value: int, *, unit: int = 1, transaction: int = 0) -> bytes:
    """Return a Write Single Register request. Its response consists of the same bytes."""
    return build_modbus(6, struct.pack("!HH", address, value), unit=unit, transaction=transaction)


def build_mqtt(packet_type: int, body: bytes = b"", flags: int = 0) -> bytes:
    """Return an MQTT control packet. `packet_type` 12 is PINGREQ, 13 is PINGRESP and 14 is DISCONNECT."""
    remaining, digits = len(body), bytearray()
    while remaining >= 0x80:
        digits.append(remaining & 0x7F | 0x80)
        remaining >>= 7
    return bytes([packet_type << 4 | flags, *digits, remaining]) + body


def _encode_mqtt_string(text: str) -> bytes:
    return len(text.encode()).to_bytes(2) + text.encode()


def build_mqtt_connect(client_id: str, user: str = "", password: str = "") -> bytes:
    login = _encode_mqtt_string(user) + _encode_mqtt_string(password) if user else b""
    header = _encode_mqtt_string("MQTT") + struct.pack("!BBH", 4, 0xC2 if user else 0x02, 60)
    return build_mqtt(1, header + _encode_mqtt_string(client_id) + login)


def build_mqtt_connack(code: int = 0) -> bytes:
    """Return a CONNACK. `code` 0 accepts the connection, and 5 refuses it as not authorised."""
    return build_mqtt(2, bytes([0, code]))


def build_mqtt_publish(topic: str, value: bytes) -> bytes:
    return build_mqtt(3, _encode_mqtt_string(topic) + value)


def build_mqtt_subscribe(topic: str) -> bytes:
    return build_mqtt(8, b"\x00\x01" + _encode_mqtt_string(topic) + b"\x00", flags=2)


def build_dns(
    name: str, answers: Sequence[str] | None = None, *, query_id: int = 0, query_type: int = 1, rcode: int = 0
) -> bytes:
    """Return a query for `name`, or its response if `answers` is a list of IP addresses."""
    flags = 0x0100 if answers is None else 0x8180 | rcode
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    message = (
        struct.pack("!6H", query_id & 0xFFFF, flags, 1, len(answers or ()), 0, 0)
        + labels
        + struct.pack("!BHH", 0, query_type, 1)
    )
    for address in (ip_address(answer).packed for answer in answers or ()):
        message += struct.pack("!HHHIH", 0xC00C, 1 if len(address) == 4 else 28, 1, 300, len(address)) + address
    return message


def build_dhcp(message_type: int, client_mac: str, leased_ip: str = "0.0.0.0") -> bytes:
    """Return a DHCP message. `message_type` 1 is DISCOVER, 2 is OFFER, 3 is REQUEST and 5 is ACK."""
    header = struct.pack(
        "!BBBBI8x4s8x", 2 if message_type in (2, 5, 6) else 1, 1, 6, 0, 1, ip_address(leased_ip).packed
    )
    return header + encode_mac(client_mac).ljust(208, b"\0") + bytes([0x63, 0x82, 0x53, 0x63, 53, 1, message_type, 255])
