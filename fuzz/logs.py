"""Zeek and Suricata logs: any log that parses must give valid flow records."""

from contextlib import suppress

import numpy as np

from fuzz._files import write_temporary_file
from tests.tables.samples import format_json_log, format_zeek_log, make_connection, make_eve_flow
from vedette.support.errors import UserError
from vedette.tables.logs import LogStream
from vedette.tables.read import read_table


def create_seeds() -> list[bytes]:
    rows = [
        make_connection(0, {"label": "Benign"}),
        make_connection(1, {"id.resp_h": "ff02::1", "duration": None, "label": "x"}),
    ]
    events = [make_eve_flow(vlan=[7], ether={"src_macs": ["02:00:00:00:00:01"]}), {"event_type": "stats"}]
    texts = [
        format_zeek_log(rows),
        format_zeek_log(rows).replace("\tlabel", "   label"),
        format_json_log(rows),
        format_json_log(events),
    ]
    return [text.encode() for text in texts]


def check_input(data: bytes) -> None:
    with write_temporary_file(data) as path:
        with suppress(UserError):
            for records in LogStream([path]):
                assert (records["start"] <= records["end"]).all()
                assert (records["time"] <= records.clock).all()
                assert not np.isinf(records.features).any()
        with suppress(UserError):
            table = read_table(path)
            assert table.records is None or len(table.records) == len(table)
