"""Write a detector directory and its API results, from synthetic traffic: `python -m tests.stored.generate NAME`.

Run it once for each new format. Never regenerate the fixture of a released format: it represents users' files.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl

import vedette
from tests.samples import create_traffic_frame
from tests.stored.comparison import query_site
from vedette.synthetic.packets import encode_pcap
from vedette.synthetic.sites import generate_traffic

START_TIME = 1_736_150_400
ATTACKS = [
    ("port scan", "laptop", "server"),
    ("modbus write", "plc3", "plc1"),
    ("ssh brute force", "plc2", "server"),
    ("syn flood", "plc4", "plc2"),
]
NETWORK_METHODS = ("dnn", "cnn", "lstm", "cascade")


def generate_fixture(output_directory, temporary_directory):
    site_directory = temporary_directory / "plant"
    for name, start, attacks in (("quiet", START_TIME, []), ("today", START_TIME + 3600, ATTACKS)):
        packets, _ = generate_traffic("waterworks", start, 1200, attacks=attacks, rate_scale=0.2)
        (temporary_directory / f"{name}.pcap").write_bytes(encode_pcap(packets))
    vedette.train(temporary_directory / "quiet.pcap", site_directory)
    first, second, third, *_ = vedette.watch(temporary_directory / "today.pcap", site_directory).incidents
    vedette.incidents.confirm(site_directory, first, "port scan")
    vedette.incidents.learn(site_directory, second)
    vedette.incidents.mute(site_directory, third)
    vedette.devices.name(site_directory, "10.2.0.14", "Pump station")
    vedette.train(temporary_directory / "quiet.pcap", site_directory, trees=4, depth=5)

    (output_directory / "plant").mkdir(parents=True)
    for name in ("model.safetensors", "site.db"):
        shutil.copy(site_directory / name, output_directory / "plant")
    (output_directory / "answers.json").write_text(json.dumps(query_site(site_directory), separators=(",", ":")) + "\n")
    for name in ("quiet", "today"):
        records = vedette.flows(temporary_directory / f"{name}.pcap").table
        records.filter(pl.int_range(pl.len()).over("src_ip", "dst_ip") < 12).write_parquet(
            output_directory / f"{name}.parquet"
        )
    vedette.predict(output_directory / "today.parquet", site_directory, output_directory / "plant.csv")
    create_traffic_frame(30).write_csv(output_directory / "table.csv")
    for method in NETWORK_METHODS:
        trained = vedette.train(create_traffic_frame(), label="label", method=method, rounds=2, hidden=(4,))
        (output_directory / f"{method}.safetensors").write_bytes(trained.model.to_bytes())
        vedette.predict(output_directory / "table.csv", trained, output_directory / f"{method}.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        generate_fixture(Path(__file__).with_name(sys.argv[1]), Path(directory))
