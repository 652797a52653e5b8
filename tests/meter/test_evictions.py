"""Each bounded table of the decoder and the meter counts its evictions."""

import pytest

from tests.metering import build_sample_frames, create_connection, create_flow_stream, create_hosts
from vedette.meter import context, flows
from vedette.meter.flows import FlowMeter
from vedette.protocols import pipeline
from vedette.synthetic.messages import build_dns, build_modbus_read
from vedette.synthetic.packets import UDP, Host, add_timestamps, build_ip, build_udp

CLIENT, SERVER = create_hosts()
SOURCES = [Host(f"10.0.1.{number}") for number in range(4)]
DATAGRAMS = [build_udp(source, SERVER, 40000, 9999) for source in SOURCES]
READ_REQUEST = build_modbus_read(0, 1)

# For each table: frames that need four of its entries, and the evictions at the capacities below.
CASES = {
    "flows": (DATAGRAMS, 3),
    "duplicates": (DATAGRAMS, 3),
    "context_hosts": (DATAGRAMS[:3], 2),
    "context_contacts": (DATAGRAMS[:2], 2),
    "dns_answers": ([build_udp(SERVER, CLIENT, 53, 40000, build_dns("a.example", [host.ip for host in SOURCES]))], 3),
    "fragments": ([build_ip(source, SERVER, UDP, bytes(16), fragment=0x2000) for source in SOURCES], 3),
    "service_endpoints": ([create_connection(port).send_request(READ_REQUEST) for port in range(5020, 5024)], 3),
    "reversed_pairs": ([build_udp(SERVER, source, 502, 40000, READ_REQUEST) for source in SOURCES], 3),
    "tcp_streams": ([create_connection(502, port).send_request(READ_REQUEST[:4]) for port in range(40000, 40004)], 3),
}


def test_ordinary_traffic_evicts_nothing():
    stream = create_flow_stream(build_sample_frames())
    list(stream)
    assert stream.eviction_counts == dict.fromkeys(CASES, 0)


@pytest.mark.parametrize("table_name", CASES)
def test_a_full_table_counts_its_evictions(table_name, monkeypatch):
    monkeypatch.setattr(pipeline, "CACHE_ENTRIES", 1)
    monkeypatch.setattr(flows, "MAX_DNS_CACHE_ENTRIES", 1)
    monkeypatch.setattr(context, "MAX_HOSTS", 2)
    monkeypatch.setattr(context, "MAX_CONTACTS", 2)
    frames, expected_count = CASES[table_name]
    stream = create_flow_stream(add_timestamps(frames, gap=0.0001), FlowMeter(max_flows=1))
    list(stream)
    assert stream.eviction_counts[table_name] == expected_count
