import math
import random

import numpy as np
import pytest

from vedette.meter import context
from vedette.meter.context import HostContext
from vedette.meter.features import SCALES_S
from vedette.meter.records import Records


def create_random_records(record_count, host_count):
    rng, records = random.Random(0), Records.create_blank(record_count)
    records["start"][:] = np.cumsum([rng.expovariate(1) for _ in range(record_count)])
    for name, value_count in {"src_lo": host_count, "dst_lo": host_count, "service": 3}.items():
        records[name][:] = [1 + rng.randrange(value_count) for _ in range(record_count)]
    for name in ("continued", "failed"):
        records[name][:] = [rng.random() < 0.3 for _ in range(record_count)]
    return records


def compute_reference_context(rows, scale):
    current = rows[-1]

    def get_weight(row):
        return math.exp((row["start"] - current["start"]) / scale)

    def sum_distinct(rows, *key_fields):
        return sum({tuple(row[name] for name in key_fields): get_weight(row) for row in rows}.values())

    from_src, to_dst = ([row for row in rows if row[side] == current[side]] for side in ("src_lo", "dst_lo"))
    return {
        "src_flows": sum(get_weight(row) for row in from_src if not row["continued"]),
        "src_failed": sum(get_weight(row) for row in from_src if row["failed"] and not row["continued"]),
        "fan_out": sum_distinct(from_src, "dst_lo"),
        "src_services": sum_distinct(from_src, "dst_lo", "service"),
        "dst_flows": sum(get_weight(row) for row in to_dst if not row["continued"]),
        "fan_in": sum_distinct(to_dst, "src_lo"),
    }


@pytest.mark.parametrize("scale", SCALES_S)
def test_context_equals_its_definition(scale):
    records = create_random_records(150, host_count=6)
    HostContext().add_records(records)
    names = ("start", "src_lo", "dst_lo", "service", "continued", "failed")
    rows = [{name: records[name][index].item() for name in names} for index in range(len(records))]
    for index in range(len(rows)):
        expected = compute_reference_context(rows[: index + 1], scale)
        assert {name: records[f"{name}_{scale}s"][index] for name in expected} == pytest.approx(expected, abs=0.051)


def test_full_tables_keep_the_active_host_and_do_not_depend_on_the_seed(monkeypatch):
    monkeypatch.setattr(context, "MAX_HOSTS", 16)
    monkeypatch.setattr(context, "MAX_CONTACTS", 32)
    runs = [create_random_records(2000, host_count=100_000) for _ in range(2)]
    for seed, records in enumerate(runs):
        records["dst_lo"][:] = 1
        HostContext(seed).add_records(records)
    np.testing.assert_array_equal(runs[0].features, runs[1].features)
    assert runs[0]["fan_in_300s"][-1] == pytest.approx(300, rel=0.15)
