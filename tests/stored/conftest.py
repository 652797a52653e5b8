import json
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.stored.comparison")

RELEASE_DIRECTORY = Path(__file__).with_name("release-0.1.0")


@pytest.fixture
def site_directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORY / "site", tmp_path / "site")


@pytest.fixture
def hub_directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORY / "hub", tmp_path / "hub")


@pytest.fixture
def expected():
    """What release 0.1.0 itself reported about those two directories."""
    return json.loads((RELEASE_DIRECTORY / "expected.json").read_text())
