"""What the local rules and a federated model each detect at a new site: with no baseline, and with a short one.

The model is trained without the scenario's network. Its sites are the other networks' learning captures, and one site
with the labelled attack captures of `scenarios.ATTACKS`.
"""

import zlib

import vedette
from benchmarks.scenarios import (
    SCENARIOS,
    collect_alerts,
    print_scores,
    read_labelled_attacks,
    read_labelled_records,
    read_records,
    split_by_time,
)
from benchmarks.scoring import read_truth, score_alerts
from vedette.detect.engine import BaselineLearner


def benchmark_cold_start() -> None:
    # Scenarios of one network have the same learning capture.
    networks = {scenario: zlib.crc32((scenario / "learn.pcap.gz").read_bytes()) for scenario in SCENARIOS}
    sites = {str(network): read_labelled_records(scenario / "learn.pcap.gz") for scenario, network in networks.items()}
    sites["elsewhere"] = read_labelled_attacks()
    models = {
        network: vedette.train(site={name: rows for name, rows in sites.items() if name != str(network)}, alone=0).model
        for network in set(networks.values())
    }
    scores = {}
    for scenario, network in networks.items():
        learner = BaselineLearner()
        learner.add_records(split_by_time(read_records(scenario / "learn.pcap.gz"), 1 / 4)[0])
        records, truth = read_records(scenario / "watch.pcap.gz"), read_truth(scenario / "truth.csv")
        scores[scenario.name] = [
            score_alerts(collect_alerts(records, baseline, model), truth)
            for baseline in (None, learner.build_baseline())
            for model in (None, models[network])
        ]
    print_scores(("No baseline: rules", "With the model", "A quarter: rules", "With the model"), scores)


if __name__ == "__main__":
    benchmark_cold_start()
