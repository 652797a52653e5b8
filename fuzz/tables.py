"""Delimited files: any file that parses must give a well-formed table."""

from contextlib import suppress

import polars as pl

from fuzz._files import write_temporary_file
from tests.tables.samples import make_flow_table
from vedette.support.errors import UserError
from vedette.tables.read import read_table


def create_seeds() -> list[bytes]:
    frame = make_flow_table(6)
    clean = frame.write_csv()
    return [
        clean.encode(),
        frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n").encode("cp1252"),
        frame.write_csv(separator="\t", quote_style="always").encode("utf-16"),
        f"Title,,,,\n\n{clean},,,,\n{clean}Total,,1,2,\n".encode("utf-8-sig"),
        b'id,ts,a,a,,attack,class\n1,2024-02-01,0x1f,"1,234.5",?,0,\n2,10.0.0.1,inf,"a\n""b",5%,1,dos\n3\n',
    ]


def check_input(data: bytes) -> None:
    with suppress(UserError), write_temporary_file(data) as path:
        table = read_table(path)
        assert table.labels is None or len(table.labels) == len(table)
        for column in table.features:
            assert column.dtype == pl.String or column.is_finite().all()
