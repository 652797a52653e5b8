import os

import pytest

from tests.metering import START_TIME, build_sample_frames, create_hosts, meter_to_frame
from vedette.capture import pipe
from vedette.meter.records import Records
from vedette.meter.stream import meter_captures
from vedette.synthetic.packets import add_timestamps, build_udp, encode_pcap


@pytest.fixture
def pipe_stream():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb", buffering=0) as writer:
        yield meter_captures(f"/dev/fd/{read_descriptor}"), writer
    os.close(read_descriptor)


def test_a_pipe_gives_the_same_records_as_a_file(pipe_stream):
    stream, writer = pipe_stream
    writer.write(encode_pcap(add_timestamps(build_sample_frames(), gap=3)))
    batches = iter(stream)
    first = next(batches)
    writer.close()
    assert (
        Records.concat([first, *batches])
        .to_frame()
        .drop("time")
        .equals(meter_to_frame(add_timestamps(build_sample_frames(), gap=3)).drop("time"))
    )


def test_timers_run_while_a_pipe_is_idle_and_stop_flushes_open_flows(pipe_stream):
    (stream, writer), (client, server) = pipe_stream, create_hosts()
    writer.write(
        encode_pcap(
            [(START_TIME, build_udp(client, server, 40000, 1)), (START_TIME + 9, build_udp(client, server, 40000, 2))]
        )
    )
    batches = iter(stream)
    due_records = next(records for records in batches if len(records))
    assert (due_records["dst_port"].tolist(), due_records["time"].tolist()) == ([1], [START_TIME + 10])
    assert next(batches).clock > due_records.clock >= START_TIME + 10
    stream.stop()
    assert Records.concat(batches)["dst_port"].tolist() == [2]


def test_a_terminal_is_refused(monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    with pytest.raises(pipe.UserError, match="is a terminal"):
        list(meter_captures("-"))
