"""A model and its baseline are versioned, activated and rolled back together."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import vedette
from tests.detect import plant
from tests.detect.plant import EVENT_TIME, LAPTOP, PLC, TRAINING_START, WATCH_START
from tests.incidents import write_settings
from vedette.learn.adoption import AdoptionLimits
from vedette.learn.model import MODEL_FILE
from vedette.sensor.loop import SiteMode
from vedette.sensor.watch import run_watch
from vedette.storage import versions
from vedette.storage.baseline import load_baseline
from vedette.support.errors import UserError


def read_active_version(directory):
    return (directory / MODEL_FILE).read_bytes(), load_baseline(directory)


def get_active_numbers(directory):
    return [model["number"] for model in vedette.models(directory) if model["in_use"]]


def list_addresses(directory):
    return {device["address"] for device in vedette.devices.list(directory)}


def meter_attack(offset_s=0):
    return plant.meter_traffic(
        plant.build_routine_traffic(WATCH_START + offset_s),
        plant.build_modbus_write(EVENT_TIME + offset_s, LAPTOP, PLC),
    )


def watch_kinds(batches, directory):
    return plant.list_headline_kinds(vedette.watch(batches, directory).incidents.values())


@pytest.fixture(scope="module")
def trained_root(tmp_path_factory):
    """The directories `clean` and `poisoned`. The second was trained on a capture in which LAPTOP writes to PLC."""
    root = tmp_path_factory.mktemp("versions")
    for name, events in (("clean", []), ("poisoned", plant.build_modbus_write(TRAINING_START + 200, LAPTOP, PLC))):
        vedette.train(
            plant.write_traffic_capture(
                root / f"{name}.pcap", plant.build_routine_traffic(TRAINING_START, 1800), events
            ),
            root / name,
        )
    return root


@pytest.fixture
def clean_version(trained_root):
    return read_active_version(trained_root / "clean")


@pytest.fixture
def poisoned_version(trained_root):
    return read_active_version(trained_root / "poisoned")


@pytest.fixture
def directory(trained_root, tmp_path):
    return shutil.copytree(trained_root / "clean", tmp_path / "detector")


def test_retraining_reports_the_replaced_baseline_and_rollback_restores_it(cli, trained_root, directory, clean_version):
    output = cli("train", trained_root / "poisoned.pcap", "--out", directory).err
    assert "Model 2 replaces model 1 and its baseline" in output
    assert "Addresses: 1 added, 0 removed. Conversations: 1 added, 0 removed. Operations: 1 added, 0 removed." in output
    assert LAPTOP.ip in list_addresses(directory)
    cli("rollback", directory)
    assert read_active_version(directory) == clean_version
    assert LAPTOP.ip not in list_addresses(directory)
    assert "first-write" in watch_kinds(meter_attack(), directory)


def test_stored_baselines_are_owner_only_and_outside_the_model_files(directory, clean_version, poisoned_version):
    versions.install_model(directory, *poisoned_version)
    assert [path.stat().st_mode & 0o777 for path in directory.glob("baselines/*")] == [0o600, 0o600]
    assert (directory / "models/1.safetensors").read_bytes() == clean_version[0]
    assert not any(clean_version[1] in path.read_bytes() for path in directory.glob("models/*"))


@pytest.mark.parametrize("has_model_history", [True, False])
def test_the_baseline_of_a_format_1_directory_survives_retraining(tmp_path, poisoned_version, has_model_history):
    directory = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/plant", tmp_path / "plant")
    if has_model_history:
        (directory / "models").mkdir()
        shutil.copy(directory / MODEL_FILE, directory / "models/1.safetensors")
    expected = read_active_version(directory)
    assert versions.install_model(directory, *poisoned_version) == 2
    assert vedette.rollback(directory) == 1
    assert read_active_version(directory) == expected


def test_an_equal_model_with_another_baseline_is_another_version(directory, clean_version, poisoned_version):
    assert versions.install_model(directory, *clean_version) == 1
    assert versions.install_model(directory, clean_version[0], poisoned_version[1]) == 2
    assert get_active_numbers(directory) == [2]
    vedette.rollback(directory)
    assert (get_active_numbers(directory), read_active_version(directory)) == ([1], clean_version)


def test_a_model_from_the_hub_keeps_the_baseline(directory, clean_version, poisoned_version):
    assert versions.offer_model(directory, poisoned_version[0], None, AdoptionLimits()).is_adopted
    assert read_active_version(directory) == (poisoned_version[0], clean_version[1])
    versions.install_model(directory, *poisoned_version)
    assert [model["baseline"] for model in vedette.models(directory)] == [3, 1, 1]
    vedette.rollback(directory)
    assert read_active_version(directory) == (poisoned_version[0], clean_version[1])


@pytest.mark.parametrize("has_model", [True, False])
def test_a_baseline_learned_by_a_running_site_survives_retraining(tmp_path, clean_version, poisoned_version, has_model):
    if has_model:
        versions.install_model(tmp_path, clean_version[0])
    write_settings(tmp_path, '[site]\nlearning_period = "10m"')
    run_watch(tmp_path, inputs=plant.meter_traffic(plant.build_routine_traffic()), site=SiteMode())
    learned_baseline = load_baseline(tmp_path)
    assert learned_baseline
    versions.install_model(tmp_path, *poisoned_version)
    assert vedette.rollback(tmp_path) == 1
    assert load_baseline(tmp_path) == learned_baseline


def test_rollback_skips_a_version_that_was_rolled_back_before(directory, clean_version, poisoned_version):
    versions.install_model(directory, *poisoned_version)
    vedette.rollback(directory)
    assert versions.install_model(directory, poisoned_version[0]) == 3
    assert vedette.rollback(directory) == 1
    assert read_active_version(directory) == clean_version


def test_baselines_expire_with_their_models(directory):
    for index in range(versions.MAX_VERSIONS + 2):
        versions.install_model(directory, b"%d" % index)
    expected = {str(model["number"]) for model in vedette.models(directory)}
    assert len(expected) == versions.MAX_VERSIONS
    assert {path.stem for path in directory.glob("baselines/*")} == expected


def test_a_corrupt_stored_baseline_is_not_activated(directory, poisoned_version):
    versions.install_model(directory, *poisoned_version)
    (directory / "baselines/1.baseline").write_bytes(b"corrupt")
    with pytest.raises(UserError, match=r"1\.baseline is corrupt"):
        vedette.rollback(directory)
    assert read_active_version(directory) == poisoned_version


@contextmanager
def interrupt_activation(*, after_commit):
    """Abort the block's activation directly before or after the baseline's transaction."""
    activate_baseline = versions.activate_baseline

    def abort_activation(*arguments):
        if after_commit:
            activate_baseline(*arguments)
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(versions, "activate_baseline", abort_activation)
        yield


@pytest.mark.parametrize("after_commit", [False, True])
def test_a_watch_after_an_interrupted_install_uses_one_whole_version(
    directory, clean_version, poisoned_version, after_commit
):
    with interrupt_activation(after_commit=after_commit):
        versions.install_model(directory, *poisoned_version)
    assert ("first-write" in watch_kinds(meter_attack(), directory)) != after_commit
    assert read_active_version(directory) == (poisoned_version if after_commit else clean_version)
    assert get_active_numbers(directory) == [2 if after_commit else 1]


def test_a_running_watch_follows_a_rollback_even_if_that_is_interrupted(directory, clean_version, poisoned_version):
    versions.install_model(directory, *poisoned_version)

    def generate_batches():
        yield meter_attack()
        assert vedette.incidents.list(directory) == []
        with interrupt_activation(after_commit=True):
            vedette.rollback(directory)
        yield meter_attack(900)

    assert "first-write" in watch_kinds(generate_batches(), directory)
    assert read_active_version(directory) == clean_version
