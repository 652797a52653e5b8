"""Novelty detection rate at 1% false alarms against two standard methods, and the gain from federation."""

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest

from benchmarks.harness import DATA_DIRECTORY
from benchmarks.public import SOURCES
from vedette.cli.printing import print_table
from vedette.federation.simulation import simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.storage.training_labels import find_benign_rows
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.table import Table

SEEDS = range(5)
NETWORKS = ("modbus-command", "dnp3-mitm", "router-scan-ssh", "mqtt-quiet", "home-botnet")


def fit_novelty(sites: dict[str, Table], seed: int = 0) -> Model:
    return fit_model(
        simulate_federation(
            {name: Table(rows.features, feature_version=rows.feature_version) for name, rows in sites.items()}
        ),
        TrainingOptions(seed=seed),
    )


def measure_detection_rates(table: Table, seed: int) -> list[float]:
    """Return each method's fraction of attack rows above the 99th percentile of the unseen benign rows' scores."""
    is_benign = find_benign_rows(table)
    training_indices, test_indices = np.split(
        np.random.default_rng(seed).permutation(np.flatnonzero(is_benign)), [is_benign.sum() * 3 // 4]
    )
    model = fit_novelty(partition_table(table.take(training_indices), sites=9, seed=seed), seed)
    x = model.schema.encode_features(table.features)
    points = np.nan_to_num(model.novelty.space.transform(x)).astype(np.float64)
    scores = (
        model.novelty.compute_scores(x),
        EmpiricalCovariance().fit(points[training_indices]).mahalanobis(points),
        -IsolationForest(random_state=seed).fit(points[training_indices]).score_samples(points),
    )
    return [(score[~is_benign] > np.quantile(score[test_indices], 0.99)).mean() for score in scores]


def benchmark_tables() -> None:
    sources = {"N-BaIoT": ("n-baiot/sample", ReadOptions(dataset="n-baiot")), **SOURCES}
    rows = []
    for name, (path, reading) in sources.items():
        table = read_table(DATA_DIRECTORY / "tables" / path, reading)
        rows.append(
            (
                name,
                *(f"{rate:.1%}" for rate in np.mean([measure_detection_rates(table, seed) for seed in SEEDS], axis=0)),
            )
        )
    print_table(("Attack rows found", "Vedette", "Mahalanobis", "Isolation forest"), rows)


def split_off_device(table: Table) -> tuple[Table, Table]:
    """Return `table` without its second busiest client, and the records that this client sent."""
    clients, counts = np.unique(table.records["src_mac"], return_counts=True)
    device = clients[np.argsort(-counts, kind="stable")[1]]
    is_device_endpoint = np.column_stack([table.records["src_mac"], table.records["dst_mac"]]) == device
    return table.take(np.flatnonzero(~is_device_endpoint.any(axis=1))), table.take(
        np.flatnonzero(is_device_endpoint[:, 0])
    )


def measure_false_alarm_rate(model: Model, site: Table, device: Table) -> float:
    site_rows = model.schema.encode_features(site.features)
    threshold = model.novelty.compute_threshold(site_rows[model.is_held_out(site_rows)])
    return (model.novelty.compute_scores(model.schema.encode_features(device.features)) > threshold).mean()


def benchmark_new_device() -> None:
    """Treat each network as a site, and score one device of each at every other site with that site's threshold."""
    parts = {
        name: split_off_device(read_table(DATA_DIRECTORY / "scenarios" / name / "learn.pcap.gz")) for name in NETWORKS
    }
    sites = {name: rest for name, (rest, _) in parts.items()}
    federated_model, local_models = (
        fit_novelty(sites),
        {name: fit_novelty({name: rest}) for name, rest in sites.items()},
    )
    rows = []
    for origin, (_, device) in parts.items():
        hosts = [name for name in NETWORKS if name != origin]
        rates = [
            [measure_false_alarm_rate(model, sites[host], device) for model in (local_models[host], federated_model)]
            for host in hosts
        ]
        rows.append((origin, len(device), *(f"{rate:.1%}" for rate in np.mean(rates, axis=0))))
    print_table(("False alarms on a device from", "Records", "Alone", "Federated"), rows)


if __name__ == "__main__":
    benchmark_new_device()
    print()
    benchmark_tables()
