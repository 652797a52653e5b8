"""Files that hold addresses or traffic are not readable by other users."""

import configparser
import os
import re
import stat

import pytest

import vedette
from tests.incidents import make_incident, make_records, save_incidents
from tests.needs import ROOT
from vedette.alerting.dispatch import Dispatcher
from vedette.meter.writer import write_records


@pytest.fixture(autouse=True)
def clear_umask():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_database_eve_file_and_exports_are_private(tmp_path):
    with Dispatcher(tmp_path, tmp_path / "eve.json") as dispatcher:
        dispatcher.save_updates([(make_incident("a"), make_records(3), True)])
        (tmp_path / "eve.json").rename(tmp_path / "eve.json.1")
        dispatcher.save_updates([(make_incident("b"), make_records(3), True)])
        vedette.incidents.export(tmp_path, tmp_path / "incidents.csv")
        vedette.devices.export(tmp_path, tmp_path / "devices.csv")
        modes = {path.name: get_mode(path) for path in tmp_path.iterdir()}
    assert {"site.db-wal", "eve.json", "eve.json.1", "incidents.csv", "devices.csv"} <= set(modes)
    assert modes == dict.fromkeys(modes, 0o600)


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
@pytest.mark.parametrize("is_streaming", [False, True])
def test_flow_records_are_private(tmp_path, name, is_streaming):
    write_records([make_records(3)], tmp_path / name, incremental=is_streaming)
    assert get_mode(tmp_path / name) == 0o600


@pytest.mark.parametrize(("mode", "expected"), [(0o644, 0o640), (0o640, 0o640), (0o600, 0o600)])
def test_existing_eve_file_keeps_only_owner_and_group_permissions(tmp_path, mode, expected):
    (tmp_path / "eve.json").touch(mode)
    save_incidents(tmp_path, eve=tmp_path / "eve.json")
    assert get_mode(tmp_path / "eve.json") == expected


def test_site_unit_can_write_the_documented_eve_path():
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(ROOT / "deploy" / "vedette-site@.service")
    (directory,) = re.findall(r'^path = "(/.*)/eve.json"', (ROOT / "docs" / "outputs.md").read_text(), re.MULTILINE)
    assert directory == f"/var/log/{unit['Service']['LogsDirectory']}"
    assert not int(unit["Service"]["LogsDirectoryMode"], 8) & stat.S_IRWXO
