import pytest

from tests.fleet.fleets import LocalFleet
from vedette.cli.main import app


def run_in_process(*arguments):
    """Run a short `vedette` command in this process, which avoids an interpreter start."""
    app([str(argument) for argument in arguments], standalone_mode=False)


@pytest.fixture(scope="session")
def make_fleet(tmp_path_factory):
    return lambda **options: LocalFleet(tmp_path_factory.mktemp("fleet"), run_in_process, **options)


@pytest.fixture
def fleet(make_fleet):
    """A hub directory with no running service. The processes that a test starts are killed afterwards."""
    new_fleet = make_fleet()
    yield new_fleet
    new_fleet.close()
