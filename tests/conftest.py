"""Fixtures for every test: the real data, the command line, and seeded property tests."""

import json
import logging
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tests.needs import DATA, require_condition
from vedette.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of real, public data."""
    require_condition(DATA.is_dir(), f"the real data is not in {DATA}; set VEDETTE_DATA")
    return DATA


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `vedette ARGUMENTS` in this process, and check its exit code."""

    def run_command(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        logging.getLogger("vedette").handlers.clear()
        result = CommandResult(exit_info.value.code or 0, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run_command
