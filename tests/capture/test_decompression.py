import bz2
import io
import lzma
import random
import zipfile

import lz4.frame
import pytest

from tests.metering import build_sample_frames
from vedette.capture.decompression import BLOCK_BYTES, read_blocks
from vedette.capture.files import is_capture
from vedette.capture.packet import CorruptCaptureError
from vedette.capture.reader import read_frames
from vedette.support.errors import UserError
from vedette.synthetic.packets import add_timestamps, encode_pcap
from vedette.tables.files import open_decompressed


def compress_zip(*members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for index, member in enumerate(members):
            archive.writestr(f"directory/{index}", member)
    return buffer.getvalue()


COMPRESSORS = {"xz": lzma.compress, "bzip2": bz2.compress, "lz4": lz4.frame.compress, "zip": compress_zip}


@pytest.mark.parametrize("name", COMPRESSORS)
def test_captures_and_tables_share_each_format(name, tmp_path):
    content, path = encode_pcap(add_timestamps(build_sample_frames())), tmp_path / "input"
    path.write_bytes(COMPRESSORS[name](content))
    assert is_capture(path)
    with open_decompressed(path) as stream:
        assert stream.read() == content


@pytest.mark.parametrize("name", COMPRESSORS)
def test_block_size_is_bounded_at_any_compression_ratio(name):
    sizes = [len(block) for block in read_blocks(io.BytesIO(COMPRESSORS[name](bytes(5 * BLOCK_BYTES + 1))))]
    assert (max(sizes), sum(sizes)) == (BLOCK_BYTES, 5 * BLOCK_BYTES + 1)


@pytest.mark.parametrize("name", ["xz", "bzip2", "lz4"])
def test_concatenated_streams_are_all_read(name):
    parts = [random.Random(0).randbytes(9000), b"second"]
    assert b"".join(read_blocks(io.BytesIO(b"".join(map(COMPRESSORS[name], parts))))) == b"".join(parts)


@pytest.mark.parametrize("name", COMPRESSORS)
def test_truncated_or_corrupt_data_is_an_error(name):
    compressed = COMPRESSORS[name](bytes(range(256)) * 9)
    for invalid in (compressed[:-30], compressed[:4] + b"\xff" * 60):
        with pytest.raises(CorruptCaptureError):
            list(read_blocks(io.BytesIO(invalid)))


@pytest.mark.parametrize(
    ("archive", "message"),
    [(compress_zip(b"a", b"b"), "archive of 2 files"), (compress_zip(b"a", method=zipfile.ZIP_BZIP2), "Deflate")],
    ids=["two members", "bzip2 method"],
)
def test_an_unsupported_zip_archive_names_the_cause(archive, message):
    with pytest.raises(UserError, match=message):
        list(read_frames("input", read_blocks(io.BytesIO(archive))))
