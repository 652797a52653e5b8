import socket

import pytest

import vedette
from vedette.fleet.hub import hub_database, run_monitor
from vedette.fleet.hub.listen_address import WILDCARD_ADDRESS, resolve_local_address
from vedette.fleet.hub.trainer import MAX_CRASHES, RETRY_INTERVAL_S, get_next_run_time, requeue_interrupted_runs
from vedette.fleet.invite import Invite


def test_keys_invites_and_the_database_are_accessible_only_to_their_owner(fleet):
    fleet.join_site("plant")
    directory = fleet.directory
    files = [
        *fleet.hub_directory.glob("keys/*"),
        fleet.hub_directory / "keys",
        fleet.hub_directory / "hub.db",
        directory / "plant.invite",
        *directory.glob("plant/fleet/*"),
    ]
    assert len(files) == 8
    assert [file for file in files if file.stat().st_mode & 0o077] == []


def test_init_rejects_an_existing_hub_and_a_non_empty_directory(fleet, cli, tmp_path):
    keys = (fleet.hub_directory / "keys/authority.key").read_bytes()
    assert "already holds a hub" in cli("hub", "init", fleet.hub_directory, "--host", "localhost", code=2).err
    assert (fleet.hub_directory / "keys/authority.key").read_bytes() == keys
    (tmp_path / "notes.txt").touch()
    assert "is not empty" in cli("hub", "init", tmp_path, "--host", "localhost", code=2).err


@pytest.mark.parametrize("host", ["", "localhost:8002", "https://localhost", "::1", "0.0.0.0", "my hub"])
def test_a_host_that_sites_cannot_use_is_refused(cli, tmp_path, host):
    assert f"--host is {host!r}" in cli("hub", "init", tmp_path / "hub", "--host", host, code=2).err
    assert not (tmp_path / "hub").exists()


@pytest.mark.parametrize("name", ["", "../up", "two words", "line\n", "x" * 64])
def test_an_invalid_site_name_is_refused(fleet, cli, name):
    assert (
        "is not a valid site name"
        in cli("hub", "invite", fleet.hub_directory, name, "--out", fleet.directory / "x", code=2).err
    )


def test_an_invite_overwrites_nothing_but_an_invite(fleet, cli):
    for output_path in (fleet.hub_directory / "hub.db", fleet.hub_directory / "keys/signing.key", fleet.directory):
        assert (
            "is not an invite" in cli("hub", "invite", fleet.hub_directory, "plant", "--out", output_path, code=2).err
        )
    assert vedette.hub.status(fleet.hub_directory)["sites"] == []


def test_inviting_again_renews_a_site_unless_it_was_revoked(fleet, cli):
    output_path = fleet.directory / "invite"
    first, second = (
        vedette.hub.invite(fleet.hub_directory, name, out=output_path) for name in ("Zürich.1", "zürich.1")
    )
    assert (second.site, second.identity) == (first.site, first.identity)
    assert second.key != first.key
    cli("hub", "revoke", fleet.hub_directory, "Zürich.1")
    assert "it was revoked" in cli("hub", "status", fleet.hub_directory).out
    assert (
        vedette.hub.invite(fleet.hub_directory, "Zürich.1", out=output_path).identity
        == Invite.read(output_path).identity
        != first.identity
    )
    assert "Its sites are: Zürich.1." in cli("hub", "revoke", fleet.hub_directory, "Bern", code=2).err


@pytest.mark.parametrize("command", [["status"], ["train"], ["serve"], ["revoke", "plant"]])
def test_a_directory_without_a_hub_is_reported(cli, tmp_path, command):
    assert "is not a hub directory" in cli("hub", command[0], tmp_path, *command[1:], code=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["train"], "The hub is not running"),
        (["train", "--method", "knn"], "needs all rows on one machine"),
        (["train", "--deadline", "soon"], "'soon' is not a length of time"),
        (["train", "--deadline", "0"], "--deadline is 0"),
        (["train", "--most-sites", "0"], "--most-sites is 0"),
        (["serve", "--every", "24"], "'24' is not a length of time"),
        (["serve", "--trees", "4"], "Add --every"),
        (["serve", "--listen", "everywhere"], "--listen is 'everywhere'"),
    ],
)
def test_an_invalid_option_is_refused_before_any_run_is_queued(fleet, cli, monkeypatch, arguments, expected):
    monkeypatch.setattr(run_monitor, "START_TIMEOUT_S", 0)
    assert expected in cli("hub", arguments[0], fleet.hub_directory, *arguments[1:], code=2).err
    assert vedette.hub.status(fleet.hub_directory)["runs"] == []


def test_unserializable_and_unknown_options_are_refused(fleet):
    with pytest.raises(vedette.UserError, match="only numbers, text and tuples"):
        vedette.hub.train(fleet.hub_directory, method="dnn", aggregate=lambda updates: updates)
    with pytest.raises(vedette.UserError, match="no option 'tress'"):
        vedette.hub.train(fleet.hub_directory, tress=4)


def test_a_port_in_use_is_reported(fleet, cli):
    with socket.create_server(("127.0.0.1", fleet.port)):
        assert f"cannot listen on 127.0.0.1:{fleet.port}" in cli("hub", "serve", fleet.hub_directory, code=2).err


def test_the_hub_binds_the_address_that_its_sites_use(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", {"localhost": "127.0.0.1", "debian-machine": "127.0.1.1"}.get)
    assert resolve_local_address("localhost") == "127.0.0.1"
    assert resolve_local_address("debian-machine") == WILDCARD_ADDRESS


def test_the_schedule_counts_from_the_last_run_and_retries_a_failure_sooner(fleet):
    day = 86_400
    with hub_database.open_database(fleet.hub_directory) as db:
        assert get_next_run_time(db, day, start_time=5) == 5 + RETRY_INTERVAL_S
        db.execute("INSERT INTO runs (plan, state, ended) VALUES ('{}', 'done', 100)")
        assert get_next_run_time(db, day, start_time=500) == 100 + day
        db.execute("INSERT INTO runs (plan, state, ended) VALUES ('{}', 'failed', 200)")
        assert get_next_run_time(db, day, start_time=500) == 200 + RETRY_INTERVAL_S


def test_a_run_fails_after_repeated_hub_crashes(fleet):
    with hub_database.open_database(fleet.hub_directory) as db:
        number, states = hub_database.enqueue_run(db, {}), []
        for _ in range(MAX_CRASHES):
            db.execute("UPDATE runs SET state = 'running'")
            requeue_interrupted_runs(db)
            states.append(hub_database.get_run_state(db, number))
    assert states == ["queued", "queued", "failed"]
