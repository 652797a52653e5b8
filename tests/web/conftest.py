import pytest

from tests.incidents import HMI, PLC, RTU, make_incident, save_incidents
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette.storage.baseline import save_baseline
from vedette.web.app import create_app


@pytest.fixture
def site(tmp_path):
    """A site directory with three devices, one conversation and two open incidents."""
    conversation = {"client": HMI.address, "server": PLC.address, "service": "modbus", "operations": ["read_coils"]}
    save_baseline(
        tmp_path, b"", [{"address": party.address, "mac": party.mac} for party in (RTU, PLC, HMI)], [conversation]
    )
    save_incidents(tmp_path, make_incident("a"), make_incident("b", source=HMI, kind="flood"))
    return tmp_path


@pytest.fixture
def app(site):
    return create_app(site, TOKEN, METRICS_TOKEN)


@pytest.fixture
def console_client(app):
    return ConsoleClient(app)
