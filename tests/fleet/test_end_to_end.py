"""One hub and up to four sites, as real processes, on parts of NSL-KDD. The tests share them, in any order."""

import gzip
import json
import os
import signal
import subprocess

import psutil
import pytest

import vedette
from tests.fleet.fleets import HUB, TIMEOUT_S, find_free_port, is_alive, partition_lines
from tests.fleet.relay import DOWN, UP, Relay
from vedette.fleet.hub import hub_database
from vedette.learn.model import MODEL_FILE, load_model

pytestmark = pytest.mark.xdist_group("fleet")

THREE_SITES, FOUR_SITES = ("north", "south", "west"), ("east", "north", "south", "west")
DEFAULT_ROW_COUNT = 8_000
MID_FOREST_BYTES = 4_000_000
ADOPT_ANY_MODEL = "[adoption]\nfalse_alarms = 1.0\nrecall_drop = 1.0\n"


class SharedFleet:
    """The fleet, the relay in front of its hub, and the NSL-KDD lines that the tests of this module share."""

    def __init__(self, fleet, relay, lines):
        self.fleet, self.relay, self.lines, self.invited_sites = fleet, relay, lines, set()

    def is_running(self, name):
        return bool(self.fleet.get_process_tree(name)) if name in self.fleet.processes else False

    def start_hub(self, *options):
        self.fleet.start_hub("--listen", f"127.0.0.1:{self.relay.hub_port}", *options)

    def prepare_sites(self, sites, row_count=DEFAULT_ROW_COUNT, settings=ADOPT_ANY_MODEL):
        """Run exactly `sites`, on the first `row_count` rows. They reload their rows and `settings` for each run."""
        fleet = self.fleet
        self.relay.resume_forwarding()
        if not self.is_running(HUB):
            self.start_hub()
        for site in self.invited_sites - set(sites):
            fleet.run_command("hub", "revoke", fleet.hub_directory, site)
            fleet.stop_service(site)
        for site, part in zip(sites, partition_lines(self.lines[:row_count], len(sites)), strict=True):
            (fleet.directory / f"{site}.txt").write_text(part)
            if site not in self.invited_sites:
                fleet.join_site(site)
            (fleet.directory / site / "vedette.toml").write_text(settings)
            if not self.is_running(site):
                fleet.start_site(site, "--data", fleet.directory / f"{site}.txt", "--dataset", "nsl-kdd")
        self.invited_sites = set(sites)
        fleet.wait_for_status(*sites, online=True)
        return fleet

    def start_training(self, *options, pause=False):
        """Start `hub train`. With `pause`, return once the relay has paused the sites' replies during the forest."""
        if pause:
            self.relay.pause_after(UP, MID_FOREST_BYTES)
        wait_option = () if "--wait" in options else ("--wait", "5m")
        arguments = ("hub", "train", self.fleet.hub_directory, "--json", *wait_option, *options)
        train = self.fleet.start_service("train", *arguments, stdout=subprocess.PIPE)
        if pause:
            self.fleet.wait_until(self.relay.paused.is_set, "the forest to be in progress")
        return train

    def finish_training(self, code=0):
        stdout, _ = self.fleet.processes["train"].communicate(timeout=2 * TIMEOUT_S)
        assert self.fleet.processes["train"].returncode == code, self.fleet.format_logs()
        return json.loads(stdout or "null")

    def train_model(self, *options, code=0):
        self.start_training(*options)
        return self.finish_training(code)

    def read_model(self, name):
        return (self.fleet.directory / name / MODEL_FILE).read_bytes()


@pytest.fixture(scope="module")
def shared_fleet(make_fleet, data):
    with gzip.open(data / "tables/nsl-kdd/KDDTrain+.txt.gz", "rt") as file:
        lines = file.readlines()
    relay = Relay(find_free_port())
    fleet = make_fleet(port=relay.port)
    # Compile here, once, and not in every site at the same time.
    (fleet.directory / "warmup.txt").write_text("".join(lines[:2000]))
    vedette.train(fleet.directory / "warmup.txt", dataset="nsl-kdd", sites=3, alone=0)
    yield SharedFleet(fleet, relay, lines)
    fleet.close()
    relay.close()


def test_three_skewed_sites_train_the_same_forest_as_pooled_rows(shared_fleet, data, cli, tmp_path):
    fleet = shared_fleet.prepare_sites(THREE_SITES, row_count=None, settings="")
    training = shared_fleet.train_model("--seed", 7)
    assert (training["sites"], training["masked"], training["rows"]) == (list(THREE_SITES), True, 125_973)

    tables = data / "tables/nsl-kdd"
    cli("train", tables / "KDDTrain+.txt.gz", "--dataset", "nsl-kdd", "--seed", 7, "--out", tmp_path / "pooled")
    for model in (tmp_path / "pooled", fleet.hub_directory):
        cli("predict", tables / "KDDTest+.txt.gz", "--model", model, "--out", tmp_path / f"{model.name}.csv")
    assert (tmp_path / "hub.csv").read_text() == (tmp_path / "pooled.csv").read_text()
    assert len({line.split(",")[0] for line in (tmp_path / "hub.csv").read_text().splitlines()[1:]}) == 5

    fleet.wait_for_status(*THREE_SITES, online=True, version=vedette.__version__, model=training["fleet_model"])
    assert {shared_fleet.read_model(site) for site in THREE_SITES} == {shared_fleet.read_model(HUB)}
    assert (
        cli("hub", "status", fleet.hub_directory, "--json").json["runs"][0]["score"] == training["holdout"]["macro_f1"]
    )


def test_the_hub_opens_one_port_and_a_site_none(shared_fleet):
    fleet = shared_fleet.prepare_sites(THREE_SITES)

    def get_listen_addresses(name):
        sockets = [
            connection for process in fleet.get_process_tree(name)[:2] for connection in process.net_connections("all")
        ]
        return [tuple(connection.laddr) for connection in sockets if connection.status == psutil.CONN_LISTEN]

    assert get_listen_addresses(HUB) == [("127.0.0.1", shared_fleet.relay.hub_port)]
    assert get_listen_addresses("north") == []


def test_a_network_trains_in_rounds_and_asynchronously_where_the_sites_allow_it(shared_fleet):
    fleet = shared_fleet.prepare_sites(THREE_SITES)
    synchronous = shared_fleet.train_model("--method", "dnn", "--rounds", 5, "--seed", 0)
    assert synchronous["masked"]
    assert synchronous["holdout"]["accuracy"] > 0.8

    shared_fleet.train_model("--method", "dnn", "--asynchronous", code=2)
    assert "allow_each = true" in fleet.read_log("train")

    shared_fleet.prepare_sites(THREE_SITES, settings=ADOPT_ANY_MODEL + "[policy]\nallow_each = true\n")
    training = shared_fleet.train_model("--method", "dnn", "--rounds", 5, "--asynchronous", "--seed", 0)
    assert not training["masked"]
    assert training["holdout"]["accuracy"] > 0.7
    fleet.wait_for_status(*THREE_SITES, model=training["fleet_model"])
    assert load_model(fleet.directory / "north").classifier.kind == "network"


def test_boosted_trees_train_under_masks_and_reach_the_sites(shared_fleet):
    fleet = shared_fleet.prepare_sites(THREE_SITES)
    training = shared_fleet.train_model("--method", "boosted", "--boost-rounds", 4, "--seed", 0)
    assert training["masked"]
    assert training["holdout"]["accuracy"] > 0.95
    fleet.wait_for_status(*THREE_SITES, model=training["fleet_model"])
    assert load_model(fleet.directory / "north").classifier.kind == "boosted"


def test_a_killed_site_is_excluded_then_fetches_the_model_and_trains_again(shared_fleet):
    fleet = shared_fleet.prepare_sites(FOUR_SITES)
    shared_fleet.start_training(pause=True)
    assert len(fleet.get_process_tree("east")) >= 3
    fleet.kill_service("east")
    shared_fleet.relay.resume_forwarding()
    training = shared_fleet.finish_training()
    assert (training["sites"], list(training["left_out"])) == (list(THREE_SITES), ["east"])
    assert "Left out east: it is offline." in fleet.read_log("train")
    assert not fleet.get_site_status("east")["online"]

    fleet.start_service("east")
    fleet.wait_for_status("east", online=True, model=training["fleet_model"])
    assert shared_fleet.read_model("east") == shared_fleet.read_model(HUB)
    assert shared_fleet.train_model("--trees", 4)["sites"] == list(FOUR_SITES)


def test_a_stalled_site_is_excluded_at_the_deadline(shared_fleet):
    fleet = shared_fleet.prepare_sites(FOUR_SITES)
    for deadline in (10, 40, 160):  # On a busy machine the others can miss a short one too.
        shared_fleet.relay.pause_after(UP, MID_FOREST_BYTES)
        train = shared_fleet.start_training("--deadline", deadline)
        fleet.wait_until(
            lambda train=train: shared_fleet.relay.paused.is_set() or train.poll() is not None, "the forest"
        )
        if stalled := fleet.get_process_tree("east")[2:]:
            stalled[0].suspend()
        shared_fleet.relay.resume_forwarding()
        stdout, _ = train.communicate(timeout=2 * TIMEOUT_S)
        if (
            fleet.read_log("train").count("no reply within") == 1
            and "Left out east" in fleet.read_log("train")
            and stalled
        ):
            break
    training = json.loads(stdout)
    assert (training["sites"], training["left_out"]) == (list(THREE_SITES), {"east": f"no reply within {deadline} s"})
    fleet.wait_until(lambda: not is_alive(stalled[0]), "the site to kill its stalled worker")
    fleet.wait_for_status("east", model=training["fleet_model"])


def test_a_killed_hub_restarts_its_run_and_no_site_installs_a_partial_model(shared_fleet):
    fleet = shared_fleet.prepare_sites(FOUR_SITES)
    before = vedette.hub.status(fleet.hub_directory)["model"] or 0
    shared_fleet.start_training(pause=True)
    fleet.kill_service(HUB)
    shared_fleet.relay.drop_connections()
    status = vedette.hub.status(fleet.hub_directory)
    assert (status["serving"], status["model"] or 0) == (False, before)
    assert not any(site["online"] for site in status["sites"])

    shared_fleet.start_hub()
    training = shared_fleet.finish_training()
    assert "starts again, because the hub stopped in it" in fleet.read_log("train")
    assert (training["sites"], training["fleet_model"]) == (list(FOUR_SITES), before + 1)
    fleet.wait_for_status(*FOUR_SITES, model=before + 1)

    # The hub is now killed halfway through sending the next model to a site that was offline.
    previous_model = shared_fleet.read_model("east")
    fleet.stop_service("east")
    shared_fleet.train_model("--wait", 0)
    fleet.wait_for_status(*THREE_SITES, model=before + 2)
    shared_fleet.relay.pause_after(DOWN, len(shared_fleet.read_model(HUB)) // 2)
    fleet.start_service("east")
    fleet.wait_until(shared_fleet.relay.paused.is_set, "the model to be in progress")
    fleet.kill_service(HUB)
    shared_fleet.relay.drop_connections()
    fleet.wait_for_line("east", "Lost the hub")
    assert shared_fleet.read_model("east") == previous_model
    shared_fleet.start_hub()
    fleet.wait_for_status("east", model=before + 2)
    assert shared_fleet.read_model("east") == shared_fleet.read_model(HUB) != previous_model


def test_a_site_declines_a_model_with_lower_recall_unless_its_settings_allow_it(shared_fleet):
    fleet = shared_fleet.prepare_sites(THREE_SITES)
    adopted_number = shared_fleet.train_model("--trees", 8)["fleet_model"]
    fleet.wait_for_status(*THREE_SITES, model=adopted_number)
    (fleet.directory / "north" / "vedette.toml").write_text("")
    declined_number = shared_fleet.train_model("--trees", 1, "--depth", 1, "--seed", 0)["fleet_model"]
    fleet.wait_for_status("south", "west", model=declined_number)
    fleet.wait_for_status("north", model=adopted_number, note=f"it declined model {declined_number}, or rolled it back")
    assert f"Model {declined_number} of the fleet was declined: it " in fleet.read_log("north")
    assert load_model(fleet.directory / "north").training["fleet_model"] == adopted_number


def test_the_schedule_trains_on_the_sites_with_the_most_spare_cores(shared_fleet):
    fleet = shared_fleet.prepare_sites(FOUR_SITES, settings=ADOPT_ANY_MODEL + "[site]\nspare_cores = 1\n")
    (fleet.directory / "north" / "vedette.toml").write_text(ADOPT_ANY_MODEL + "[site]\nspare_cores = 0.5\n")
    fleet.wait_for_status("north", spare_cores=0.5)
    before = vedette.hub.status(fleet.hub_directory)["model"] or 0
    assert fleet.stop_service(HUB) == 0
    shared_fleet.start_hub("--every", "1s", "--most-sites", 3, "--trees", 4, "--wait", "5m")
    fleet.wait_until(lambda: (fleet.get_site_status("north")["model"] or 0) >= before + 2, "two scheduled runs")
    assert load_model(fleet.directory / "north").training["site_count"] == 3
    finished = [run for run in vedette.hub.status(fleet.hub_directory)["runs"] if run["state"] == "done"]
    assert max(finished, key=lambda run: run["model"])["sites"] == ["east", "south", "west"]
    assert fleet.stop_service(HUB) == 0
    # The stop may have interrupted a run, which the next test's hub would restart.
    with hub_database.open_database(fleet.hub_directory) as db:
        hub_database.end_run(db, vedette.hub.status(fleet.hub_directory)["runs"][0]["number"], "cancelled")


def test_a_graceful_shutdown_during_training_leaves_no_process(shared_fleet):
    fleet = shared_fleet.prepare_sites(THREE_SITES)
    shared_fleet.start_training(pause=True)
    process_trees = {name: fleet.get_process_tree(name) for name in ("train", HUB, *THREE_SITES)}
    assert all(len(process_trees[site]) >= 3 for site in THREE_SITES)

    os.killpg(fleet.processes["train"].pid, signal.SIGINT)  # As Ctrl-C does: to the whole group that the test started.
    shared_fleet.finish_training(code=130)
    assert vedette.hub.status(fleet.hub_directory)["runs"][0]["state"] == "cancelled"
    os.killpg(fleet.processes["north"].pid, signal.SIGINT)
    os.killpg(fleet.processes["south"].pid, signal.SIGTERM)  # As systemd does.
    fleet.processes["west"].terminate()
    fleet.processes[HUB].terminate()
    for name in (*THREE_SITES, HUB):
        assert fleet.processes[name].wait(TIMEOUT_S) == 0
        assert "Traceback" not in fleet.read_log(name)
    for name in ("north", "west", HUB):
        assert not any(map(is_alive, process_trees[name])), name
    fleet.wait_until(lambda: not any(map(is_alive, process_trees["south"])), "the signalled processes to exit")
