from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.forests import compute_accuracy, create_tampering_conduct, make_cluster_table, predict_labels, train_model
from vedette.federation.simulation import Conduct
from vedette.learn.screening import compute_cap_factors


def make_sites(count=7, **others):
    return {f"site-{n}": make_cluster_table(600, seed=n) for n in range(count)} | others


def relabel_table(table, **names):
    return replace(table, labels=table.labels.replace(names))


def train_screened(tables, **options):
    return train_model(tables, screen=True, trees=16, **options)


TEST_TABLE = make_cluster_table(seed=99)


def test_no_honest_site_is_excluded_under_a_skewed_split():
    model = train_model(make_cluster_table(6000, separation=2.5), 12, "dirichlet:0.1", screen=True)
    assert not model.training["left_out"]
    assert not model.training["masked"]
    assert compute_accuracy(model, make_cluster_table(seed=99, separation=2.5)) > 0.9


def test_sites_that_call_attacks_benign_are_named_with_the_reason():
    bad = {
        name: relabel_table(make_cluster_table(3000, seed=20 + n), dos="normal")
        for n, name in enumerate(["bad-1", "bad-2"])
    }
    assert compute_accuracy(train_model(make_sites(**bad), trees=16), TEST_TABLE) < 0.9
    model = train_screened(make_sites(**bad))
    assert set(model.training["left_out"]) == set(bad)
    assert "labelled 'normal', most often with 'dos'" in model.training["left_out"]["bad-1"]
    assert compute_accuracy(model, TEST_TABLE) > 0.98


@pytest.mark.parametrize("names", [{"normal": "scan"}, {"dos": "scan", "scan": "dos"}])
def test_other_wrong_labels_are_found(names):
    assert list(
        train_screened(make_sites(bad=relabel_table(make_cluster_table(seed=20), **names))).training["left_out"]
    ) == ["bad"]


@pytest.mark.parametrize("separation", [4, 1])
def test_the_only_site_with_a_new_attack_is_kept_even_if_classes_overlap(separation):
    model = train_screened(make_sites(first=make_cluster_table(600, seed=20, classes=("worm",), separation=separation)))
    assert not model.training["left_out"]
    assert np.mean(predict_labels(model, make_cluster_table(seed=99, classes=("worm",))) == "worm") > 0.8


def test_one_site_cannot_get_another_excluded():
    tables = {
        "quiet": make_cluster_table(seed=1, classes=("normal",)),
        "busy": make_cluster_table(seed=2, classes=("dos", "scan")),
        "liar": relabel_table(make_cluster_table(5000, seed=3, classes=("normal",)), normal="worm"),
    }
    assert "quiet" not in train_screened(tables).training["left_out"]


def test_a_site_that_claims_a_billion_rows_does_not_dominate():
    # A class that it alone has is never disputed, so only the cap protects the others.
    tables = make_sites(liar=relabel_table(make_cluster_table(600, seed=20, classes=("normal",)), normal="worm"))
    inflating_conduct = {"liar": create_tampering_conduct("", lambda counts: counts * 1_700_000)}
    honest_accuracy, inflated_accuracy = (
        compute_accuracy(train_screened(tables, conduct=conduct), TEST_TABLE) for conduct in (None, inflating_conduct)
    )
    assert inflated_accuracy > honest_accuracy - 0.03
    assert inflated_accuracy > 0.8


def test_a_site_that_inflates_only_later_levels_is_excluded():
    model = train_screened(
        make_sites(), conduct={"site-3": create_tampering_conduct("count_level", lambda counts: counts * 1_700_000)}
    )
    assert "children do not add up" in model.training["left_out"]["site-3"]
    assert compute_accuracy(model, TEST_TABLE) > 0.98


def test_a_site_that_is_honest_only_in_the_trial_forest_is_excluded():
    attempts = []

    def tamper_reply(step, arguments, reply):
        attempts.append(arguments.get("attempt"))
        return {"histogram": reply["histogram"] + 1} if "histogram" in reply and 0 in attempts else reply

    model = train_screened(make_sites(), conduct={"site-3": Conduct(tamper=tamper_reply)})
    assert list(model.training["left_out"]) == ["site-3"]


def test_a_large_honest_site_keeps_its_rare_attack():
    large, rare = make_cluster_table(20_000, seed=20), make_cluster_table(40, seed=21, classes=("worm",))
    large = replace(large, features=large.features.vstack(rare.features), labels=pl.concat([large.labels, rare.labels]))
    model = train_screened(make_sites(3, large=large))
    assert not model.training["left_out"]
    assert np.mean(predict_labels(model, make_cluster_table(seed=99, classes=("worm",))) == "worm") > 0.8


def make_benign_sites(**others):
    return {f"site-{n}": make_cluster_table(600, seed=n, classes=("normal",)) for n in range(5)} | others


def compute_novel_fraction(model, table):
    return np.mean(model.novelty.compute_scores(model.schema.encode_features(table.features)) > model.novelty.threshold)


def test_a_billion_claimed_rows_do_not_dominate_novelty():
    model = train_screened(
        make_benign_sites(), conduct={"site-2": create_tampering_conduct("", lambda counts: counts * 1_700_000)}
    )
    assert compute_novel_fraction(model, make_cluster_table(seed=99, classes=("normal",))) < 0.03
    assert compute_novel_fraction(model, make_cluster_table(seed=99, classes=("worm",), separation=10)) > 0.9


@pytest.mark.parametrize(("change", "reason"), [(np.negative, "negative count"), (lambda n: 3 * n, "do not add up")])
def test_false_counts_for_novelty_are_found(change, reason):
    model = train_screened(make_benign_sites(), conduct={"site-2": create_tampering_conduct("assign_clusters", change)})
    assert reason in model.training["left_out"]["site-2"]


@pytest.mark.parametrize(
    ("sizes", "capped"),
    [
        ([5], [5]),
        ([0, 9, 0], [0, 9, 0]),
        ([1e9, 20, 10], [20, 20, 10]),
        ([1e9, 1e9, 9, 8, 7, 6, 5, 4], [9, 9, 9, 8, 7, 6, 5, 4]),
    ],
)
def test_cap_factors(sizes, capped):
    assert compute_cap_factors(np.array(sizes, float)) * sizes == pytest.approx(capped)
