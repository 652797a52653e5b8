"""The output of nfdump and Argus, as flow records."""

import json

import pytest

import vedette
from vedette import UserError
from vedette.tables.read import read_table

CLIENT, SERVER = "10.0.0.1", "10.0.0.2"
COLUMNS = ("src_port", "service", "protocol", "src_packets", "dst_packets", "src_bytes", "established", "failed")
EXPECTED = [
    (1025, 502, 6, 5, 4, 220, 1, 0),
    (1026, 40000, 6, 1, 1, 44, 0, 1),
    (8, 8, 1, 1, 1, 84, 0, 0),
    (53, 22, 6, 1, 0, 44, 0, 1),
    (1025, 502, 6, 3, 2, 150, 1, 0),
]
# Second, source, destination, source port, destination port, protocol, flags, packets, bytes. Replies come first.
NETFLOW_ROWS = [
    (0, SERVER, CLIENT, 502, 1025, 6, "...AP.SF", 4, 197),
    (0, CLIENT, SERVER, 1025, 502, 6, "...AP.SF", 5, 220),
    (1, SERVER, CLIENT, 40000, 1026, 6, "...A.R..", 1, 40),
    (1, CLIENT, SERVER, 1026, 40000, 6, "......S.", 1, 44),
    (2, SERVER, CLIENT, 0, 0, 1, "........", 1, 84),
    (2, CLIENT, SERVER, 0, 2048, 1, "........", 1, 84),
    (3, CLIENT, SERVER, 53, 22, 6, "......S.", 1, 44),
    (50, SERVER, CLIENT, 502, 1025, 6, "...AP...", 2, 110),
    (50, CLIENT, SERVER, 1025, 502, 6, "...AP...", 3, 150),
]
NFDUMP_LINES = "".join(f"2025-01-06 09:00:{row[0]:02},{','.join(map(str, row[1:]))}\n" for row in NETFLOW_ROWS)
NFDUMP_CSV = f"ts,sa,da,sp,dp,pr,flg,ipkt,ibyt\n{NFDUMP_LINES}Summary\nflows,bytes,packets\n9,973,19\n"
NFDUMP_KEYS = ("src4_addr", "dst4_addr", "src_port", "dst_port", "proto", "tcp_flags", "in_packets", "in_bytes")
NFDUMP_OBJECTS = [
    {"first": f"2025-01-06T09:00:{row[0]:02}.000", **dict(zip(NFDUMP_KEYS, row[1:], strict=True)), "label": "<none>"}
    for row in NETFLOW_ROWS
]
ARGUS_CSV = f"""StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts
2025/01/06 08:00:00.000000,0,man,0,0,,0,0,STA,0,0,0,0
2025/01/06 09:00:00.000000,0,tcp,{CLIENT},1025,   ->,{SERVER},502,FSPA_FSPA,9,543,290,5
2025/01/06 09:00:01.000000,0,tcp,{CLIENT},1026,   ->,{SERVER},40000,RST,2,112,58,1
2025/01/06 09:00:02.000000,0,icmp,{CLIENT},0x0008,  <->,{SERVER},0x1f00,ECO,2,196,98,1
2025/01/06 09:00:02.500000,0,arp,{CLIENT},,  who,{SERVER},,CON,2,84,42,1
2025/01/06 09:00:03.000000,0,tcp,{CLIENT},53,   ->,{SERVER},22,REQ,1,58,58,1
2025/01/06 09:00:50.000000,0,tcp,{SERVER},502,  <?>,{CLIENT},1025,CON,5,330,138,2
"""


@pytest.mark.parametrize(
    "text",
    [
        NFDUMP_CSV,
        f"firstSeen,srcAddr,dstAddr,srcPort,dstPort,proto,flags,packets,bytes\n{NFDUMP_LINES}",
        json.dumps(NFDUMP_OBJECTS, indent=1),
        "\n".join(map(json.dumps, NFDUMP_OBJECTS)),
        ARGUS_CSV,
    ],
    ids=["nfdump CSV", "nfdump CSV with long names", "nfdump JSON", "nfdump JSON Lines", "Argus"],
)
def test_an_export_becomes_bidirectional_records(write_file, text):
    path = write_file(text)
    table = read_table(path)
    records = table.records
    assert list(zip(*(records[name].tolist() for name in COLUMNS), strict=True)) == EXPECTED
    assert (records["start"] - 1736154000).tolist() == [0, 1, 2, 3, 50]
    assert table.labels is None
    assert vedette.flows(path).table.equals(records.to_frame())
    assert set(records.to_frame()["src_ip"]) == {CLIENT}


def test_json_objects_that_span_blocks_lose_no_packet(write_file, small_blocks):
    flows = vedette.flows(write_file(json.dumps(NFDUMP_OBJECTS, indent=1))).table
    assert (flows["src_packets"] + flows["dst_packets"]).sum() == 19


def test_an_export_trains_a_baseline(write_file, tmp_path):
    def write_export(name, hour, flows):
        lines = (
            f"2025-01-06 {hour}:{index // 6:02}:{index % 6}0,{row}\n"
            for index, rows in enumerate(flows)
            for row in rows
        )
        return write_file("ts,sa,da,sp,dp,pr,flg,ipkt,ibyt\n" + "".join(lines), name)

    def build_connection(client, port):
        return [f"{client},{SERVER},{port},502,TCP,.AP.SF,5,220", f"{SERVER},{client},502,{port},TCP,.AP.SF,4,197"]

    polls = [build_connection(CLIENT, 40000 + index) for index in range(120)]
    vedette.train(write_export("quiet.csv", 10, polls), tmp_path / "model", trees=2)
    assert vedette.watch(write_export("same.csv", 11, polls), tmp_path / "model").incidents == {}
    result = vedette.watch(
        write_export("new.csv", 12, [*polls, build_connection("10.0.0.9", 5000)]), tmp_path / "model"
    )
    assert (result.flows, len(result.incidents)) == (121, 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("2025/01/06 ", "", "no date"), ("SrcBytes", "Load", "byte counts"), (",22,", ",ssh,", "service names")],
)
def test_argus_output_without_a_needed_value_is_rejected(write_file, old, new, cause):
    with pytest.raises(UserError, match=f"{cause}.*ra -n -u"):
        read_table(write_file(ARGUS_CSV.replace(old, new)))


def test_malformed_nfdump_values_are_not_read_as_flows(write_file):
    table = read_table(write_file(NFDUMP_CSV.replace(",53,", ",#N/A,")))
    assert (len(table), table.read_counts["rows without ports or counts, skipped"]) == (4, 1)
    with pytest.raises(UserError, match="times such as"):
        read_table(write_file(NFDUMP_CSV.replace("2025-01-06 09:00:", "45663.3")))
