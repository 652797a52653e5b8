"""A row with key 0, which ends a table, never enters a baseline."""

import dataclasses

import numpy as np
import pytest

from tests.detect import plant
from tests.detect.plant import (
    LAPTOP,
    TRAINING_START,
    build_routed_host,
    detect_incidents,
    learn_baseline,
    meter_traffic,
)
from vedette.detect.baseline import Baseline
from vedette.synthetic.packets import RST, build_tcp


def test_a_client_that_never_sent_a_packet_has_a_nonzero_key():
    resets = [
        (TRAINING_START - 60 + index, build_tcp(build_routed_host("31.0.0.1"), LAPTOP, 443, 50_000 + index, RST))
        for index in range(3)
    ]
    baseline = learn_baseline(meter_traffic(resets, plant.get_training_traffic()))
    assert baseline.conversations["client_key"].all()
    assert detect_incidents(baseline=baseline) == []


@pytest.mark.parametrize("table", ["hosts", "conversations"])
def test_a_stored_row_with_key_zero_hides_no_later_row(table):
    rows = getattr(plant.get_default_baseline(), table)
    stored = dataclasses.replace(plant.get_default_baseline(), **{table: np.insert(rows, 1, np.zeros(1, rows.dtype))})
    baseline = Baseline.from_bytes(stored.to_bytes())
    assert getattr(baseline, table)["key"].tolist() == rows["key"].tolist()
    assert detect_incidents(baseline=baseline) == []
