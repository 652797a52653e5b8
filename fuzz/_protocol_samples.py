"""One message for each code path of the protocol decoders, with its expected operation."""

import struct
from typing import NamedTuple

from vedette.synthetic import messages as m


class Sample(NamedTuple):
    protocol: str
    operations: str | None
    message: bytes
    to_server: bool = True


def append_dnp3_crc(block: bytes) -> bytes:
    crc = 0
    for byte in block:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA6BC if crc & 1 else 0)
    return block + (crc ^ 0xFFFF).to_bytes(2, "little")


def build_dnp3(application: bytes, control: int = 0xC4, transport: int = 0xC0) -> bytes:
    user = bytes([transport, 0xC0]) + application if application else b""
    blocks = b"".join(append_dnp3_crc(user[offset : offset + 16]) for offset in range(0, len(user), 16))
    return append_dnp3_crc(struct.pack("<BBBBHH", 0x05, 0x64, 5 + len(user), control, 10, 1)) + blocks


def build_s7(rosctr: int, parameters: bytes, error: bytes = b"") -> bytes:
    pdu = struct.pack("!BBHHHH", 0x32, rosctr, 0, 1, len(parameters), 0) + error + parameters
    return struct.pack("!BBHBBB", 3, 0, 7 + len(pdu), 2, 0xF0, 0x80) + pdu


def build_iec104(kind: int, cause: int) -> bytes:
    return struct.pack("<BBIBBBBH3sB", 0x68, 14, 0, kind, 1, cause, 0, 10, b"\1\0\0", 1)


def build_enip(command: int, data: bytes = b"", status: int = 0) -> bytes:
    return struct.pack("<HHII12x", command, len(data), 1, status) + data


def build_cip(service: int, path: str = "2001 2401", data: bytes = b"") -> bytes:
    return bytes([service, len(bytes.fromhex(path)) // 2]) + bytes.fromhex(path) + data


def build_unconnected_cip(request: bytes) -> bytes:
    return build_enip(0x6F, struct.pack("<IHHHHHH", 0, 0, 2, 0, 0, 0xB2, len(request)) + request)


def build_connected_cip(request: bytes) -> bytes:
    return build_enip(0x70, struct.pack("<IHHHHIHHH", 0, 0, 2, 0xA1, 4, 7, 0xB1, 2 + len(request), 1) + request)


def build_bacnet(npdu: str, function: int = 0x0A) -> bytes:
    return struct.pack("!BBH", 0x81, function, 4 + len(bytes.fromhex(npdu))) + bytes.fromhex(npdu)


_ITEM = bytes.fromhex("01 120a10 02 0001 0001 84 000000")
_BUNDLE = struct.pack("<3H", 2, 6, 12) + build_cip(0x4C) + build_cip(0x4D)
_REQUESTOR = bytes.fromhex("07 4d00 01020304")

SAMPLES = [
    Sample("modbus", "read_holding_registers", m.build_modbus_read(0, 10)),
    Sample("modbus", "write_single_register", m.build_modbus_write(1, 2)),
    Sample("modbus", "write_multiple_coils", m.build_modbus(15, bytes.fromhex("0000 0008 01 ff"))),
    Sample("modbus", "diagnostics", m.build_modbus(8, bytes(4))),
    Sample("modbus", "force_listen_only", m.build_modbus(8, bytes.fromhex("0004 0000"))),
    Sample("modbus", "other", m.build_modbus(100)),
    Sample("modbus", None, m.build_modbus_write(1, 2), False),
    Sample("modbus", "illegal_data_address", m.build_modbus(0x83, b"\2"), False),
    Sample("mqtt", "connect", m.build_mqtt_connect("sensor", "user", "secret")),
    Sample("mqtt", "connack", m.build_mqtt_connack(), False),
    Sample("mqtt", "connection_refused", m.build_mqtt_connack(5), False),
    Sample("mqtt", "connection_refused", m.build_mqtt(2, b"\0\x86\0"), False),
    Sample("mqtt", "publish", m.build_mqtt_publish("plant/1", bytes(200))),
    Sample("mqtt", "subscribe", m.build_mqtt_subscribe("#")),
    Sample("mqtt", "ping disconnect", m.build_mqtt(12) + m.build_mqtt(14)),
    Sample("dnp3", "read", build_dnp3(bytes.fromhex("01 3c0106"))),
    Sample("dnp3", "direct_operate", build_dnp3(bytes.fromhex("05 0c01 28 0100 0000 03 01 64000000 64000000 00"))),
    Sample("dnp3", "write", build_dnp3(bytes.fromhex("02 2201 00 0000 0100"))),
    Sample("dnp3", "set_time", build_dnp3(bytes.fromhex("02 3201 07 01 000000000000"))),
    Sample("dnp3", "clear_restart", build_dnp3(bytes.fromhex("02 5001 00 0707 00"))),
    Sample("dnp3", "cold_restart", build_dnp3(b"\x0d")),
    Sample("dnp3", "link_control", build_dnp3(b"", 0xC9)),
    Sample("dnp3", "response", build_dnp3(b"\x81\0\0", 0x44), False),
    Sample("dnp3", "rejected", build_dnp3(b"\x81\0\1", 0x44), False),
    Sample("dnp3", None, build_dnp3(b"\x0d", 0x44, transport=0x81), False),
    Sample("s7", "connection", bytes.fromhex("0300000b 06e0 0000 0001 00")),
    Sample("s7", "read_variable", build_s7(1, b"\x04" + _ITEM)),
    Sample("s7", "write_variable", build_s7(1, b"\x05" + _ITEM)),
    Sample("s7", "plc_stop", build_s7(1, b"\x29\0\0\0\0\0\x09P_PROGRAM")),
    Sample("s7", "read_cpu_status", build_s7(7, bytes.fromhex("000112 04 11 44 01 00"))),
    Sample("s7", "set_clock", build_s7(7, bytes.fromhex("000112 04 11 47 02 00"))),
    Sample("s7", None, build_s7(3, b"\x05\x01", bytes(2)), False),
    Sample("s7", "error", build_s7(2, b"", b"\x81\x04"), False),
    Sample("iec104", "link_control", bytes.fromhex("6804 07000000")),
    Sample("iec104", "interrogation", build_iec104(100, 6)),
    Sample("iec104", "single_command", build_iec104(45, 6)),
    Sample("iec104", "set_point", build_iec104(49, 6)),
    Sample("iec104", "report", build_iec104(1, 3), False),
    Sample("iec104", "confirmation", build_iec104(45, 7), False),
    Sample("iec104", "negative_confirmation", build_iec104(45, 0x47), False),
    Sample("enip", "session", build_enip(0x65, b"\1\0\0\0")),
    Sample("enip", "list_identity", build_enip(0x63)),
    Sample("enip", "get_attribute", build_unconnected_cip(build_cip(0x0E))),
    Sample("enip", "session", build_unconnected_cip(build_cip(0x4E, "2006 2401"))),
    Sample("enip", "stop", build_unconnected_cip(build_cip(0x52, "2006 2401", b"\x07\xe9\x06\x00" + build_cip(0x07)))),
    Sample("enip", "read_tag", build_connected_cip(build_cip(0x52, "9102 6162"))),
    Sample("enip", "read_tag write_tag", build_connected_cip(build_cip(0x0A, "2002 2401", _BUNDLE))),
    Sample(
        "enip",
        "pccc_write",
        build_unconnected_cip(build_cip(0x4B, "2067 2401", _REQUESTOR + bytes.fromhex("0f00 0100 aa"))),
    ),
    Sample("enip", None, build_connected_cip(b"\xcd\0\0\0"), False),
    Sample("enip", "error", build_connected_cip(b"\xcd\0\x05\0"), False),
    Sample("enip", "error", build_enip(0x65, status=1), False),
    Sample("bacnet", "read_property", build_bacnet("0104 0005010c 0c00000001 1955")),
    Sample("bacnet", "write_property", build_bacnet("012c 0002 01 07 0003 01 09 ff 0005010f 0c00400001 1955")),
    Sample("bacnet", "reinitialize_device", build_bacnet("0a000001bac0 0104 00050114 0900", function=0x04)),
    Sample("bacnet", "who_is", build_bacnet("0120 ffff00 ff 1008", function=0x0B)),
    Sample("bacnet", "write_broadcast_table", build_bacnet("0a000001bac0ffffffff", function=0x01)),
    Sample("bacnet", "ack", build_bacnet("0100 20010f"), False),
    Sample("bacnet", "error", build_bacnet("0100 50010f 9102 9128"), False),
    Sample("coap", "get", bytes.fromhex("42010001 abcd b4") + b"temp"),
    Sample("coap", "put", bytes.fromhex("40030001 bd00") + b"a-longer-path\xffon"),
    Sample("coap", "response", bytes.fromhex("60450001 ff") + b"20", False),
    Sample("coap", "client_error", bytes.fromhex("60840001"), False),
    Sample("dns", "query", m.build_dns("example.org")),
    Sample("dns", "query_any", m.build_dns("example.org", query_type=255)),
    Sample("dns", "response", m.build_dns("example.org", ["192.0.2.1", "2001:db8::1"]), False),
    Sample("dns", "name_error", m.build_dns("example.org", [], rcode=3), False),
    Sample("dhcp", "discover", m.build_dhcp(1, "02:00:00:00:00:01")),
    Sample("dhcp", "ack", m.build_dhcp(5, "02:00:00:00:00:01", "10.0.0.9"), False),
]
