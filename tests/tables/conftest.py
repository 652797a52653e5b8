import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file under `tmp_path`, and returns its path."""

    def write_content(content, name="input.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def small_blocks(monkeypatch):
    """Make small files span many blocks."""
    for module in ("delimited", "files"):
        monkeypatch.setattr(f"vedette.tables.{module}.BLOCK_BYTES", 300)
