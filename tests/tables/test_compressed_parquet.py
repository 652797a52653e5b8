"""A compressed Parquet file is read in bounded memory."""

import gzip

import pytest

from tests.tables.samples import make_flow_table
from vedette.support.errors import UserError
from vedette.tables import sources
from vedette.tables.read import read_table


def test_compressed_parquet_is_read_up_to_the_size_limit(tmp_path, monkeypatch):
    plain, compressed = tmp_path / "flows.parquet", tmp_path / "flows.parquet.gz"
    make_flow_table(20).write_parquet(plain)
    compressed.write_bytes(gzip.compress(plain.read_bytes()))
    assert read_table(compressed).features.equals(read_table(plain).features)
    monkeypatch.setattr(sources, "MAX_COMPRESSED_PARQUET_BYTES", plain.stat().st_size - 1)
    with pytest.raises(UserError, match="Decompress it first"):
        read_table(compressed)
