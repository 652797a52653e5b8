"""The fallback display filter, checked with TShark."""

import subprocess

import dpkt
import pytest

from tests.incidents import HMI, PLC, RTU, START_TIME, make_incident
from tests.needs import require_program
from vedette.detect.incident import Party
from vedette.detect.wireshark import get_display_filter


def build_frame(source, target, is_arp=False):
    macs = [bytes.fromhex(party.mac.replace(":", "")) for party in (source, target)]
    ips = [bytes(map(int, party.address.split("."))) for party in (source, target)]
    if is_arp:
        body = dpkt.arp.ARP(sha=macs[0], spa=ips[0], tha=macs[1], tpa=ips[1])
    else:
        body = dpkt.ip.IP(src=ips[0], dst=ips[1], p=6, data=dpkt.tcp.TCP())
    return dpkt.ethernet.Ethernet(src=macs[0], dst=macs[1], type=0x806 if is_arp else 0x800, data=body)


@pytest.mark.parametrize(
    ("changes", "expected_frame_numbers"),
    [
        ({}, [2, 3]),
        ({"many_sources": True}, [2, 3, 4]),
        ({"many_targets": True}, [2, 3, 5]),
        ({"source": Party(mac=HMI.mac), "protocol": None, "application": "arp"}, [4, 5, 6]),
        ({"source": Party("2001:db8::1"), "target": Party("2001:db8::2")}, []),
    ],
)
def test_filter_selects_the_incidents_packets_in_tshark(tmp_path, changes, expected_frame_numbers):
    party_pairs = [(RTU, PLC), (RTU, PLC), (PLC, RTU), (HMI, PLC), (RTU, HMI), (HMI, PLC, True), (RTU, PLC)]
    with (tmp_path / "a.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for offset_s, pair in zip([-5, 0, 1, 2, 3, 20.5, 30], party_pairs, strict=True):
            writer.writepkt(build_frame(*pair), START_TIME + offset_s)
    command = [require_program("tshark"), "-n", "-r", tmp_path / "a.pcap", "-T", "fields", "-e", "frame.number"]
    display_filter = get_display_filter(make_incident(**changes))
    result = subprocess.run([*command, "-Y", display_filter], capture_output=True, check=True)
    assert list(map(int, result.stdout.split())) == expected_frame_numbers
