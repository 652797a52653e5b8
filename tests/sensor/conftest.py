"""A detector directory for the synthetic plant, with a baseline, a novelty model and a classifier."""

import shutil

import pytest

import vedette
from tests.detect import plant


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    scans = [
        plant.build_port_scan(plant.TRAINING_START + 1000 * n, plant.LAPTOP, plant.PLC, interval_s=0.01 * n)
        for n in (1, 2, 3)
    ]
    labels = directory / "labels.csv"
    label_row = f"{plant.TRAINING_START},{plant.WATCH_START},{plant.LAPTOP.ip},laptop scan"
    labels.write_text(f"start,end,address,label\n{label_row}\n")
    capture = plant.write_traffic_capture(directory / "training.pcap", plant.get_training_traffic(), *scans)
    vedette.train(capture, directory / "plant", labels=labels)
    return directory / "plant"


@pytest.fixture
def detector_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "plant")


@pytest.fixture
def write_attack_capture(tmp_path):
    """A function that writes 15 minutes of routine traffic plus the given packet lists, and returns the path."""
    return lambda *events: plant.write_traffic_capture(tmp_path / "today.pcap", plant.build_routine_traffic(), *events)
