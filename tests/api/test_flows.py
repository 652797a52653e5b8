import vedette
from tests.metering import START_TIME, build_sample_frames
from vedette.meter.records import Records
from vedette.sensor.loop import SiteMode
from vedette.sensor.watch import run_watch
from vedette.synthetic.packets import add_timestamps, write_pcap
from vedette.tables.read import read_table


def test_train_and_watch_see_the_records_that_flows_gives(tmp_path):
    packets = [
        packet
        for turn in range(5)
        for packet in add_timestamps(build_sample_frames(), START_TIME + 100 * turn, gap=turn)
    ]
    capture, watched = write_pcap(tmp_path / "in.pcapng.gz", packets), []
    run_watch(tmp_path / "site", inputs=capture, site=SiteMode(on_records=watched.append))
    result = vedette.flows(str(capture))
    assert (result.packets, result.flows) == (len(packets), len(result.table))
    assert read_table(capture).records.to_frame().equals(result.table)
    assert Records.concat(watched).to_frame().equals(result.table)
