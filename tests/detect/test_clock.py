"""Out-of-order timestamps in captures and logs must not freeze, reset or multiply the counting rules."""

from collections import Counter
from itertools import batched
from operator import itemgetter

import numpy as np
import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import (
    CAMERA,
    EVENT_TIME,
    HMI,
    PLC,
    TRAINING_START,
    WATCH_START,
    build_routine_traffic,
    detect_in_records,
    learn_baseline,
    list_headline_kinds,
)
from tests.tables.samples import ZEEK_TYPES, format_zeek_header, format_zeek_lines, make_connection
from vedette.detect.baseline import Baseline
from vedette.detect.detectors import Detectors
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.storage.baseline import load_baseline
from vedette.synthetic.packets import build_icmp, write_pcap
from vedette.tables.logs import LogMeter
from vedette.tables.zeek import ZeekLogParser


def meter_with_step(tmp_path, packets, step_time, step_s):
    """Meter `packets`, with the clock set back by `step_s` at `step_time`."""
    stepped = [(time - step_s * (time > step_time), frame) for time, frame in sorted(packets, key=itemgetter(0))]
    return Records.concat(meter_captures(write_pcap(tmp_path / "stepped.pcap", stepped)))


@pytest.mark.parametrize("step_s", [30, 300, 590, 5000])
def test_backward_step_does_not_multiply_counts(tmp_path, step_s):
    records = meter_with_step(tmp_path, build_routine_traffic(duration_s=1800), WATCH_START + 700, step_s)
    assert detect_in_records(records) == []


def test_backward_step_does_not_inflate_the_baseline(tmp_path):
    meter_with_step(tmp_path, plant.get_training_traffic(), TRAINING_START + 2000, 300)
    vedette.train(tmp_path / "stepped.pcap", tmp_path / "site")
    baseline, expected = Baseline.from_bytes(load_baseline(tmp_path / "site")), plant.get_default_baseline()
    assert baseline.learned_s == pytest.approx(expected.learned_s, abs=15)
    assert baseline.conversations["peak_levels"] == pytest.approx(expected.conversations["peak_levels"], rel=0.25)


def test_backward_step_does_not_reset_counts(tmp_path):
    packets = [*build_routine_traffic(), *plant.build_port_scan(EVENT_TIME, CAMERA, PLC, 14, interval_s=10)]
    records = meter_with_step(tmp_path, packets, EVENT_TIME + 65, 5000)
    assert list_headline_kinds(detect_in_records(records)) == ["port-scan"]


def test_one_future_packet_does_not_reset_counts(tmp_path):
    packets = sorted(
        [*build_routine_traffic(), *plant.build_port_scan(EVENT_TIME, CAMERA, PLC, 14, interval_s=10)],
        key=lambda packet: packet[0],
    )
    index = next(index for index, (time, _) in enumerate(packets) if time > EVENT_TIME + 65)
    packets.insert(index, (EVENT_TIME + 86_400, build_icmp(HMI, PLC)))
    records = Records.concat(meter_captures(write_pcap(tmp_path / "future.pcap", packets)))
    assert list_headline_kinds(detect_in_records(records)) == ["port-scan"]


def meter_log(flows, block_size):
    """Yield the batches of a followed Zeek log of `flows`, each a tuple of timestamp, client and server port."""
    parser, meter = ZeekLogParser("conn.log", Counter()), LogMeter(Counter())
    parser.parse_block(format_zeek_header(ZEEK_TYPES).encode())
    fields = ("ts", "id.orig_h", "id.resp_p", "id.resp_h", "duration")
    for block in batched(flows, block_size, strict=False):
        lines = format_zeek_lines(make_connection(0, zip(fields, (*flow, PLC.ip, 0.01), strict=True)) for flow in block)
        for rows in parser.parse_block(lines.encode()):
            yield meter.measure_block(rows, "conn.log", 0.0)[0]


def build_polls(start, duration_s):
    return [(start + offset, HMI.ip, 502) for offset in range(0, duration_s, 2)]


def watch_log(flows, block_size):
    detectors = Detectors(learn_baseline(Records.concat(meter_log(build_polls(TRAINING_START, 4000), 5000))))
    updates = [update for records in meter_log(flows, block_size) for update in detectors.process_batch(records)]
    return list({update.incident.key: update.incident for update in updates + detectors.close_incidents()}.values())


@pytest.mark.parametrize("block_size", [7, 5000])
@pytest.mark.parametrize("offset_s", [-3600, 86_400], ids=["idle timeout", "future timestamp"])
def test_out_of_order_log_lines_do_not_reset_counts(offset_s, block_size):
    flows = sorted(
        [*build_polls(WATCH_START, 500), *((WATCH_START + 50 + 5 * index, CAMERA.ip, 22) for index in range(80))]
    )
    for index in range(len(flows) - 5, 0, -13):
        flows.insert(index, (flows[index][0] + offset_s, HMI.ip, 502))
    assert list_headline_kinds(watch_log(flows, block_size)) == ["remote-access", "brute-force"]


@pytest.mark.parametrize("block_size", [7, 5000])
def test_backward_step_in_a_log_does_not_multiply_counts(block_size):
    flows = [*build_polls(WATCH_START, 600), *build_polls(WATCH_START + 300, 600)]
    assert watch_log(flows, block_size) == []
    times = Records.concat(meter_log(flows, block_size))["time"]
    assert np.count_nonzero(np.diff(times) < -10) == 1


def test_unsorted_log_is_sorted():
    flows = build_polls(WATCH_START, 590)
    np.random.default_rng(0).shuffle(flows)
    (records,) = meter_log(flows, 5000)
    assert records["start"].tolist() == sorted(time for time, _, _ in flows)
    assert (records["time"] == records["end"]).all()
