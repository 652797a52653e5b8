"""Test prerequisites. A test whose prerequisite is missing skips with the reason, and fails in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("VEDETTE_DATA", ROOT.parent / "shared" / "data")).resolve()


def require_condition(is_present, reason):
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    """Return the path of the system program `name`."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    require_condition(path, f"{name} is not installed")
    return path


def require_root():
    require_condition(hasattr(os, "geteuid") and os.geteuid() == 0, "making network namespaces needs root")
