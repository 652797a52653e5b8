"""The evidence that explains a prediction."""

import vedette
from tests.detect import plant
from vedette.detect.scoring import FlowScorer
from vedette.learn.model import load_model
from vedette.meter.features import FEATURE_INDEX


def test_only_host_context_features_are_marked_as_estimates(tmp_path):
    vedette.train(plant.write_traffic_capture(tmp_path / "training.pcap", plant.get_training_traffic()), tmp_path)
    features = plant.get_default_baseline().sample[-1].copy()
    features[[FEATURE_INDEX["fan_in_60s"], FEATURE_INDEX["src_packets"]]] = 5000.5, 5000
    evidence = FlowScorer(load_model(tmp_path)).explain_record(features)
    observed = {item.name: item.observed for item in evidence}
    assert observed.items() >= {"fan_in_60s, decaying estimate": 5000.5, "src_packets": 5000}.items()
