import json
import socket
from contextlib import closing

import polars as pl
import psutil
import pytest

import vedette
from tests.fleet.fleets import is_alive
from vedette.fleet.invite import load_membership
from vedette.fleet.site import status
from vedette.fleet.site.credentials import SiteCredentials
from vedette.fleet.site.service import materialize_inputs
from vedette.fleet.site.worker_process import JobType, WorkerConfig, WorkerProcess
from vedette.sensor.own_traffic import load_hub_endpoints


@pytest.fixture(scope="module")
def joined_fleet(make_fleet):
    fleet = make_fleet()
    for site in ("north", "south"):
        fleet.join_site(site)
    return fleet


def test_joining_keeps_a_detector_directory_and_registers_the_hub_endpoint(joined_fleet, cli, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"mine")
    cli("site", "join", joined_fleet.directory / "north.invite", tmp_path)
    cli("site", "join", joined_fleet.directory / "north.invite", tmp_path)
    assert (load_membership(tmp_path).site, load_hub_endpoints(tmp_path)) == (
        "north",
        [("127.0.0.1", joined_fleet.port)],
    )
    assert (tmp_path / "model.safetensors").read_bytes() == b"mine"
    assert (
        "already the site north" in cli("site", "join", joined_fleet.directory / "south.invite", tmp_path, code=2).err
    )
    assert (
        "is a hub directory"
        in cli("site", "join", joined_fleet.directory / "south.invite", joined_fleet.hub_directory, code=2).err
    )
    assert "Give the invite first" in cli("site", "join", tmp_path, joined_fleet.directory / "south.invite", code=2).err


def test_an_invite_with_crlf_and_a_bom_is_read_and_loose_permissions_are_reported(joined_fleet, cli, tmp_path):
    text = (joined_fleet.directory / "north.invite").read_text()
    (tmp_path / "invite").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "invite").chmod(0o644)
    assert "other users can read it" in cli("site", "join", tmp_path / "invite", tmp_path / "site").err
    assert load_membership(tmp_path / "site") == load_membership(joined_fleet.directory / "north")


@pytest.mark.parametrize("field", ["site", "identity", "host", "port", "authority", "signer", "certificate", "key"])
def test_a_corrupt_invite_is_refused_without_quoting_it(joined_fleet, cli, tmp_path, field):
    fields = json.loads((joined_fleet.directory / "north.invite").read_text())
    other_fields = json.loads((joined_fleet.directory / "south.invite").read_text())
    for value in [
        "../../elsewhere",
        None,
        *([other_fields[field]] if field in ("identity", "certificate", "key") else []),
    ]:
        (tmp_path / "invite").write_text(json.dumps(fields | {field: value}))
        error = cli("site", "join", tmp_path / "invite", tmp_path / "site", code=2).err
        assert "is not an invite" in error
        assert "PRIVATE" not in error
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "not an invite"),
        (b"PK\3\4\xff", "not an invite"),
        (b"[" * 10**5, "not an invite"),
        (b'{"format": 2}', "has format 2"),
    ],
    ids=["empty", "archive", "deep", "later"],
)
def test_a_file_that_is_not_an_invite_is_refused(cli, tmp_path, content, expected):
    (tmp_path / "file").write_bytes(content)
    assert expected in cli("site", "join", tmp_path / "file", tmp_path / "site", code=2).err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--interface", "lo", "--watch", "conn.log"], "Give one"),
        (["--eve", "eve.json"], "watches nothing"),
        (["--label", "class"], "Give --data"),
        (["--data", "-"], "is a pipe"),
        (["--data", "no-such.csv"], "no-such.csv"),
    ],
)
def test_an_invalid_option_fails_at_startup_and_leaves_no_process(joined_fleet, cli, options, expected):
    before = psutil.Process().children()
    assert expected in cli("site", "run", joined_fleet.directory / "north", *options, code=2).err
    assert [child for child in psutil.Process().children() if child not in before and is_alive(child)] == []


def test_a_site_must_join_first_and_have_valid_settings(joined_fleet, cli, tmp_path):
    assert "has not joined a fleet" in cli("site", "run", tmp_path, code=2).err
    vedette.site.join(joined_fleet.directory / "south.invite", tmp_path)
    (tmp_path / "vedette.toml").write_text("[policy]\nmin_sites = 0\n")
    assert "min_sites" in cli("site", "run", tmp_path, code=2).err
    assert status.get_availability(tmp_path, is_training=True) == (0, "its vedette.toml is invalid")
    (tmp_path / "vedette.toml").write_text("[site]\nspare_cores = 0\n")
    assert status.get_availability(tmp_path, is_training=True) == (0, "its owner has set spare_cores to 0")


def test_a_data_frame_is_saved_for_the_worker_process(joined_fleet):
    frame = pl.DataFrame({"size": [1.0, 2.0], "label": ["normal", "flood"]})
    (file,) = materialize_inputs(frame, joined_fleet.directory / "south")
    assert pl.read_parquet(file).equals(frame)


def test_a_site_diagnoses_a_connection_failure(joined_fleet, monkeypatch):
    credentials = SiteCredentials(joined_fleet.directory / "south")
    assert "nothing is listening" in status.diagnose_connection(credentials.invite, credentials.key_pair_path)
    monkeypatch.setattr(status, "_PROBE_TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", joined_fleet.port)):
        assert "timed out" in status.diagnose_connection(credentials.invite, credentials.key_pair_path)


def test_the_worker_compiles_the_watch_kernels(tmp_path):
    with closing(WorkerProcess(WorkerConfig(str(tmp_path)))) as worker:
        assert worker.run_job(JobType.WARM_UP) == b""
