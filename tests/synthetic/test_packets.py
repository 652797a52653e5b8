import io

import dpkt

from tests.metering import build_sample_frames
from vedette.synthetic.packets import add_timestamps, encode_pcap, encode_pcapng


def test_dpkt_computes_the_same_lengths_and_checksums():
    for frame in build_sample_frames():
        parsed = dpkt.ethernet.Ethernet(frame)
        parsed.data.data.sum = 0
        if isinstance(parsed.data, dpkt.ip.IP):
            parsed.data.sum = 0
        assert bytes(parsed) == frame


def test_dpkt_reads_both_file_formats():
    packets = add_timestamps(build_sample_frames(), gap=0.25)
    for encode in (encode_pcap, encode_pcapng):
        assert list(dpkt.pcap.UniversalReader(io.BytesIO(encode(packets)))) == packets
