"""A small synthetic plant: its routine traffic, attacks on it, and functions that run the detectors on both.

A packet is a tuple of its time and its frame. Builders return lists of packets.
"""

import tempfile
from functools import cache
from itertools import count
from operator import itemgetter
from pathlib import Path

import numpy as np

from fuzz._protocol_samples import SAMPLES
from vedette.detect.detectors import Detectors
from vedette.detect.engine import BaselineLearner
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.synthetic import messages
from vedette.synthetic.packets import (
    BROADCAST_MAC,
    SYN,
    Host,
    TcpConnection,
    add_timestamps,
    build_arp,
    build_icmp,
    build_tcp,
    build_udp,
    write_pcap,
)

ROUTER, HMI, PLC, PUMP, SENSOR, BROKER, CAMERA = (Host(f"10.0.0.{octet}") for octet in (1, 10, 20, 21, 30, 40, 50))
LAPTOP = Host("10.0.0.66")
BROADCAST_HOST = Host("255.255.255.255", BROADCAST_MAC)
MDNS, SSDP = Host("224.0.0.251", "01:00:5e:00:00:fb"), Host("239.255.255.250", "01:00:5e:7f:ff:fa")
TRAINING_START, WATCH_START = 1_700_000_000, 1_700_100_000
EVENT_TIME = WATCH_START + 200

_port_counter = count()


def build_routed_host(address):
    """Return a host whose frames carry the router's MAC address."""
    return Host(address, ROUTER.mac)


def build_tcp_exchange(start_time, client, server, port, request=b"hello", reply=b"hello to you", exchange_count=1):
    connection = TcpConnection(client, server, 40_000 + next(_port_counter) % 20_000, port)
    handshake = connection.open()
    exchanges = [
        frame
        for _ in range(exchange_count)
        for frame in (connection.send_request(request), connection.send_reply(reply))
    ]
    return add_timestamps([*handshake, *exchanges, *connection.close()], start_time)


def build_modbus_read(start_time, client, server, function=3):
    request = messages.build_modbus_read(0, 4, function=function)
    reply = messages.build_modbus_response(4, function=function)
    return build_tcp_exchange(start_time, client, server, 502, request, reply)


def build_modbus_write(start_time, client, server):
    write = messages.build_modbus_write(1, 1)
    return build_tcp_exchange(start_time, client, server, 502, write, write)


def build_bacnet_request(source, operation):
    """Return one frame with a request to the PLC."""
    (message, *_) = (
        sample.message for sample in SAMPLES if (sample.protocol, sample.operations) == ("bacnet", operation)
    )
    return build_udp(source, PLC, 47808, 47808, message)


def repeat_event(build_event, count, interval_s, start=EVENT_TIME):
    """Return the packets of `build_event(time)` for `count` times that are `interval_s` apart."""
    return [packet for index in range(count) for packet in build_event(start + index * interval_s)]


def build_beacon(client, server, port, count=10, interval_s=30):
    return repeat_event(lambda time: build_tcp_exchange(time, client, server, port), count, interval_s)


def build_dns_lookup(start_time, client, name, address=None):
    port, response = 40_000 + next(_port_counter) % 20_000, messages.build_dns(name, [address] if address else [])
    return add_timestamps(
        [build_udp(client, ROUTER, port, 53, messages.build_dns(name)), build_udp(ROUTER, client, 53, port, response)],
        start_time,
    )


def build_dhcp_lease(start_time, mac, address):
    unconfigured = Host("0.0.0.0", mac)
    requests = [
        build_udp(unconfigured, BROADCAST_HOST, 68, 67, messages.build_dhcp(message_type, mac))
        for message_type in (1, 3)
    ]
    offer, ack = (
        build_udp(ROUTER, BROADCAST_HOST, 67, 68, messages.build_dhcp(message_type, mac, address))
        for message_type in (2, 5)
    )
    return add_timestamps([requests[0], offer, requests[1], ack], start_time)


def build_boot_traffic(start_time, device):
    unconfigured, link_local = Host("0.0.0.0", device.mac), Host(f"169.254.7.{device.packed_ip[-1]}", device.mac)
    frames = [
        *(build_arp(unconfigured, device) for _ in range(3)),
        build_arp(link_local, link_local),
        build_arp(device, device),
        build_icmp(Host("::", device.mac), Host("ff02::1:ff00:7", "33:33:ff:00:00:07"), 135),
        build_icmp(Host(f"fe80::{device.packed_ip[-1]}", device.mac), Host("ff02::2", "33:33:00:00:00:02"), 133),
        build_udp(device, MDNS, 5353, 5353, messages.build_dns("_http._tcp.local")),
        build_udp(device, SSDP, 51_000, 1900, b"M-SEARCH * HTTP/1.1"),
        build_udp(ROUTER, device, 1900, 51_000, b"HTTP/1.1 200 OK"),
        build_udp(device, build_routed_host("162.159.200.1"), 123, 123, bytes(48)),
        build_udp(build_routed_host("162.159.200.1"), device, 123, 123, bytes(48)),
        build_icmp(device, ROUTER),
        build_icmp(ROUTER, device, 0),
    ]
    return [*build_dhcp_lease(start_time, device.mac, device.ip), *add_timestamps(frames, start_time + 1, 0.5)]


def build_mqtt_reconnect(start_time):
    old, new = TcpConnection(SENSOR, BROKER, 50_000, 1883), TcpConnection(SENSOR, BROKER, 50_001, 1883)
    frames = [
        old.send_request(messages.build_mqtt(12)),
        old.send_reply(messages.build_mqtt(13)),
        old.send_request(messages.build_mqtt(14)),
        *old.close(),
        *new.open(),
        new.send_request(messages.build_mqtt_connect("tank")),
        new.send_reply(messages.build_mqtt_connack()),
        new.send_request(messages.build_mqtt_subscribe("tank/commands")),
    ]
    return add_timestamps(frames, start_time)


def build_port_scan(start_time, source, target, port_count=200, interval_s=0.01):
    probes = (TcpConnection(source, target, 61_000, port).open_refused() for port in range(1, port_count + 1))
    return [
        packet
        for index, probe in enumerate(probes)
        for packet in add_timestamps(probe, start_time + index * interval_s)
    ]


def build_spoofed_flood(start_time, target, source_count=3000, first_octet=11):
    sources = (
        Host(f"{first_octet}.{100 + index // 62_500}.{index // 250 % 250}.{index % 250 + 1}", LAPTOP.mac)
        for index in range(source_count)
    )
    return add_timestamps((build_tcp(source, target, 5555, 502, SYN) for source in sources), start_time, 0.01)


def build_routine_traffic(start=WATCH_START, duration_s=900, sensor=SENSOR, cloud_ip="52.1.0.7"):
    """Return the HMI's polls of two PLCs every 5 s, an MQTT publish every 60 s and a camera upload every 300 s."""
    packets = []
    for start_time in range(start, start + duration_s, 5):
        packets += build_modbus_read(start_time, HMI, PLC) + build_modbus_read(start_time, HMI, PUMP)
    session = TcpConnection(sensor, BROKER, 50_000, 1883)
    for start_time in range(start + 1, start + duration_s, 60):
        packets += add_timestamps(
            [session.send_request(messages.build_mqtt_publish("tank/level", b"42")), session.send_reply()], start_time
        )
    for start_time in range(start + 2, start + duration_s, 300):
        packets += build_dns_lookup(start_time, CAMERA, "eu.camera.example", cloud_ip)
        packets += build_tcp_exchange(
            start_time + 0.5, CAMERA, build_routed_host(cloud_ip), 443, bytes(1200), b"ok", exchange_count=5
        )
        for host in (HMI, PLC, PUMP, sensor, BROKER, CAMERA):
            packets += add_timestamps([build_arp(host, ROUTER), build_arp(ROUTER, host, reply=True)], start_time + 1)
    return packets


def write_traffic_capture(path, *parts, link=1):
    return write_pcap(path, sorted((packet for part in parts for packet in part), key=itemgetter(0)), link)


def meter_traffic(*parts, link=1):
    with tempfile.TemporaryDirectory() as directory:
        return Records.concat(meter_captures(write_traffic_capture(Path(directory, "traffic.pcap"), *parts, link=link)))


def learn_baseline(records):
    learner = BaselineLearner()
    learner.add_records(records)
    return learner.build_baseline()


@cache
def get_training_traffic():
    return build_routine_traffic(TRAINING_START, 4000)


def learn_plant_baseline(*events):
    """Return the baseline of the training traffic with the additional packets of `events`."""
    return learn_baseline(meter_traffic(get_training_traffic(), *events))


@cache
def get_default_baseline():
    return learn_plant_baseline()


def collect_updates(records, detectors, batch_size=16_384):
    """Return the incident updates from passing `records` to `detectors` in batches, and closing all incidents."""
    updates = []
    for first_index in range(0, len(records), batch_size):
        batch = records.take(slice(first_index, first_index + batch_size))
        updates += detectors.process_batch(Records(batch.identity, batch.features, float(batch["time"][-1])))
    return updates + detectors.close_incidents()


def detect_in_records(records, baseline=None, model=None, allowlist=()):
    """Return the final state of each incident. With neither `baseline` nor `model`, use the default baseline."""
    detectors = Detectors(baseline or (None if model else get_default_baseline()), model)
    detectors.set_allowlist(list(allowlist))
    return list({update.incident.key: update.incident for update in collect_updates(records, detectors)}.values())


def detect_incidents(*events, **options):
    """Return the incidents in 900 s of routine traffic with the additional packets of `events`."""
    return detect_in_records(meter_traffic(build_routine_traffic(), *events), **options)


def detect_kinds(*events, **options):
    return list_headline_kinds(detect_incidents(*events, **options))


def list_headline_kinds(incidents):
    return [incident.headline.kind for incident in incidents]


def list_findings(incidents):
    """Return the kind and the source address of every finding."""
    return {(finding.kind, finding.source.address) for incident in incidents for finding in incident.findings}


def build_flood_records(record_count, start):
    """Return the records of a flood from private addresses, at 100,000 a second, without building its packets."""
    records = meter_traffic(build_spoofed_flood(start, PLC, 1)).take(np.zeros(record_count, int))
    records.identity["src_lo"] = 0xFFFF0A400000 + np.arange(record_count)
    for name in ("time", "start", "end", "opened"):
        records.identity[name] += np.arange(record_count) / 100_000
    return records
