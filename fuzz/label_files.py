"""Label files: any file that parses must be able to label records."""

from collections import Counter
from contextlib import suppress

from fuzz._files import write_temporary_file
from vedette.meter.records import Records
from vedette.support.errors import UserError
from vedette.tables.label_spans import check_span_times, label_records, read_spans


def create_seeds() -> list[bytes]:
    return [
        b"start,end,address,label\n0,1700000000.5,10.0.0.1,scan\n1e3,1700000000000,02:00:00:00:00:01,ignore\n",
        b"Label;IP;From;To\r\ndos;fd00::/64;2024-02-01T13:30:00+01:00;2 Feb 2024 1:00 UTC\r\n",
        b"01.02.2024 13:30,2024/2/1 14:00:00.5Z,*,normal\n",
    ]


def check_input(data: bytes) -> None:
    with suppress(UserError), write_temporary_file(data) as path:
        spans, records = read_spans(path, Counter()), Records.create_blank(3)
        assert len(label_records(records, spans, Counter())) == len(records)
        check_span_times(spans, records, path)
