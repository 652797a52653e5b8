"""The rules' tables count their evictions."""

from tests.detect import plant
from vedette.detect import tables
from vedette.detect.engine import RuleEngine


def test_a_scan_evicts_counters_only_from_a_full_table(monkeypatch):
    baseline = plant.get_default_baseline()
    records = plant.meter_traffic(plant.build_port_scan(plant.EVENT_TIME, plant.LAPTOP, plant.PLC))
    default_engine = RuleEngine(baseline)
    monkeypatch.setattr(tables, "MAX_COUNTER_ROWS", 16)
    small_engine = RuleEngine(baseline)
    for engine in (default_engine, small_engine):
        engine.evaluate_records(records)
    assert default_engine.eviction_counts == {"hosts": 0, "conversations": 0, "counters": 0, "findings": 0}
    assert small_engine.eviction_counts["counters"] > 0
