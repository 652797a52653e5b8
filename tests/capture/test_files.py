import pytest

import vedette
from tests.metering import build_sample_frames, create_connection, meter_to_frame
from vedette.capture import decompression, files
from vedette.capture.files import is_capture
from vedette.synthetic.messages import build_modbus_read, build_modbus_response
from vedette.synthetic.packets import add_timestamps, write_pcap


def build_polling_packets(count=300):
    connection = create_connection()
    polls = [
        frame
        for n in range(count)
        for frame in (connection.send_request(build_modbus_read(n, 1)), connection.send_reply(build_modbus_response(1)))
    ]
    return add_timestamps([*connection.open(), *polls], gap=0.1)


def test_rotated_files_are_read_in_time_order_regardless_of_name_and_format(tmp_path, caplog):
    packets, names = build_polling_packets(), ["c.pcap9", "c.pcap10", "older/a.pcapng.gz", "b.pcapng"]
    (tmp_path / "older").mkdir()
    paths = [write_pcap(tmp_path / name, packets[n * 160 : (n + 1) * 160]) for n, name in enumerate(names)]
    (tmp_path / "notes.txt").write_text("rotated hourly")
    (tmp_path / "c.pcap11").touch()
    caplog.set_level("INFO", "vedette")
    for inputs in (tmp_path, paths[::-1], [*paths, tmp_path]):
        assert vedette.flows(inputs).table.equals(meter_to_frame(packets))
    assert "c.pcap11, notes.txt" in caplog.text


def test_files_that_overlap_are_interleaved(tmp_path, monkeypatch):
    monkeypatch.setattr(decompression, "BLOCK_BYTES", 1000)
    packets = build_polling_packets()
    taps = [write_pcap(tmp_path / f"{tap}.pcap", packets[tap::3]) for tap in range(3)]
    assert vedette.flows(taps).table.equals(meter_to_frame(packets))


def test_exceeding_max_merged_files_loses_no_packet(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MERGED_FILES", 2)
    taps = [write_pcap(tmp_path / f"{tap}.pcap", build_polling_packets()[tap::5]) for tap in range(5)]
    records = vedette.flows(taps).table
    assert (records["src_packets"] + records["dst_packets"]).sum() == len(build_polling_packets())


def test_a_capture_is_identified_by_its_content(tmp_path):
    (tmp_path / "table.pcap").write_text("a,b\n1,2\n")
    assert not is_capture(tmp_path / "table.pcap")
    assert not is_capture(tmp_path)
    assert is_capture(write_pcap(tmp_path / "dump.gz", add_timestamps(build_sample_frames())))
    assert is_capture(tmp_path)
    assert is_capture("-")


def test_invalid_inputs_are_rejected_with_the_reason(tmp_path):
    for inputs, message in [
        (tmp_path / "no.pcap", "no.pcap does not exist"),
        (tmp_path, "holds no pcap"),
        ([], "No capture"),
        (["-", tmp_path], "must be the only input"),
    ]:
        with pytest.raises(vedette.UserError, match=message):
            vedette.flows(inputs)
