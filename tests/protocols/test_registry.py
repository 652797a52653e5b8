"""The contract that every protocol must satisfy."""

import pytest

from fuzz._protocol_samples import SAMPLES
from tests.metering import assert_fields, create_connection, create_hosts, meter_single_record, meter_to_frame
from vedette.protocols.registry import PROTOCOL_NUMBERS, PROTOCOLS
from vedette.protocols.spec import CONTROL, ERROR, MAX_OPERATIONS, READ, WRITE
from vedette.synthetic.packets import build_udp


def build_sample_frame(sample, message, client_port=49152):
    protocol, (client, server) = PROTOCOLS[PROTOCOL_NUMBERS[sample.protocol]], create_hosts()
    if protocol.tcp_ports and protocol.name != "dns":
        connection = create_connection(protocol.tcp_ports[0], client_port)
        return connection.send_request(message) if sample.to_server else connection.send_reply(message)
    port = protocol.udp_ports[0]
    return (
        build_udp(client, server, client_port, port, message)
        if sample.to_server
        else build_udp(server, client, port, client_port, message)
    )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.protocol}-{sample.operations}")
def test_a_message_gives_its_operation_and_counts_as_its_kind(sample):
    record = meter_single_record([build_sample_frame(sample, sample.message)])
    expected = {"src_operations": None, "dst_operations": None}
    expected["src_operations" if sample.to_server else "dst_operations"] = sample.operations
    assert_fields(record, application=sample.protocol, app_malformed=0, **expected)
    names = (sample.operations or "").split()
    kinds = {
        operation.kind
        for operation in PROTOCOLS[PROTOCOL_NUMBERS[sample.protocol]].operations
        if operation.name in names
    }
    counts = {"app_reads": READ, "app_writes": WRITE, "app_controls": CONTROL, "app_errors": ERROR}
    assert_fields(record, **{count: kind in kinds for count, kind in counts.items()})


def test_a_truncated_message_is_never_decoded_as_a_write_or_control():
    read_only_samples = [
        sample
        for sample in SAMPLES
        if not meter_single_record([build_sample_frame(sample, sample.message)])["app_requests"]
        or "read" in sample.operations
    ]
    read_only_samples = [sample for sample in read_only_samples if "write" not in (sample.operations or "")]
    frames = [
        build_sample_frame(sample, sample.message, 40000 + number) for number, sample in enumerate(read_only_samples)
    ]
    for snap_length in range(42, 110):
        records = meter_to_frame(frames, snap_length=snap_length)
        assert (records["app_writes"] + records["app_controls"]).sum() == 0, snap_length


def test_ports_and_operation_codes_are_unique():
    for field in ("tcp_ports", "udp_ports", "ether_types"):
        ports = [number for protocol in PROTOCOLS for number in getattr(protocol, field)]
        assert len(ports) == len(set(ports))
    for protocol in PROTOCOLS:
        codes = [code for operation in protocol.operations for code in operation.codes]
        assert len(codes) == len(set(codes))
        assert len(protocol.operations) <= MAX_OPERATIONS


def test_every_protocol_on_a_port_has_samples():
    assert {sample.protocol for sample in SAMPLES} == {
        protocol.name for protocol in PROTOCOLS if protocol.tcp_ports or protocol.udp_ports
    }


def test_protocols_keep_the_numbers_that_models_and_baselines_store():
    stored = ["", "arp", "dhcp", "dns", "modbus", "mqtt", "dnp3", "s7", "iec104", "enip", "bacnet", "coap", "wifi"]
    assert list(PROTOCOL_NUMBERS)[: len(stored)] == stored
