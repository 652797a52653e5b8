from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.networks import compute_accuracy, make_site_tables, tamper_with_updates, train_model
from tests.samples import create_sample_table
from vedette.federation.simulation import Conduct

SCREENING_OPTIONS = {"screen": True, "rounds": 10, "hidden": (64, 32)}


def replace_with_noise(reply, seed, *, keeps_change):
    """Return a `change` that is Gaussian noise of the same norm, plus the original change if `keeps_change`."""
    noise = np.random.default_rng(seed).normal(size=len(reply["change"]))
    noise *= np.linalg.norm(reply["change"]) / np.linalg.norm(noise)
    return {"change": (keeps_change * reply["change"] + noise).astype(np.float32)}


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda reply: {"change": -100 * reply["change"]}, "times the typical norm"),
        (lambda reply: replace_with_noise(reply, int(1e6 * reply["loss"]), keeps_change=False), "noise"),
        (lambda reply: replace_with_noise(reply, 0, keeps_change=True), "constant bias"),
    ],
)
def test_poisoned_updates_are_rejected_with_the_reason(corrupt, reason, caplog):
    model = train_model(
        make_site_tables(6), conduct={"site-2": Conduct(tamper=tamper_with_updates(corrupt))}, **SCREENING_OPTIONS
    )
    assert list(model.training["screened"]) == ["site-2"]
    assert reason in model.training["screened"]["site-2"]
    assert list(model.training["history"][-1]["left_out"]) == ["site-2"]
    assert "Screening leaves out site-2" in caplog.text
    assert compute_accuracy(model) > 0.98


def test_a_site_that_labels_attacks_benign_is_rejected():
    mislabelled = replace(create_sample_table(600, seed=9), labels=pl.Series(["normal"] * 600))
    model = train_model(make_site_tables(5, liar=mislabelled), **SCREENING_OPTIONS)
    assert list(model.training["screened"]) == ["liar"]
    assert "labels benign" in model.training["screened"]["liar"]
    assert compute_accuracy(model) > 0.98


@pytest.mark.parametrize("target", [None, 0.99])
def test_inflated_row_counts_do_not_dominate_training(target):
    def inflate_counts(step, arguments, reply):
        if "confusion" in reply:
            reply = reply | {"confusion": 10**9 * np.eye(3, dtype=np.int64)}
        if "rows" not in reply:
            return reply
        reply = reply | {"rows": np.array(10**9)}
        return reply | {"change": np.float32(-1e8) * reply["change"]} if "change" in reply else reply

    conduct = {"site-2": Conduct(tamper=inflate_counts)}
    assert (
        compute_accuracy(train_model(make_site_tables(9), conduct=conduct, target=target, **SCREENING_OPTIONS)) > 0.98
    )


def test_the_only_site_with_a_new_attack_is_kept_and_the_attack_is_learnt():
    tables = {f"site-{n}": create_sample_table(300, ("normal", "dos"), seed=n) for n in range(7)}
    model = train_model(tables | {"witness": create_sample_table(300, ("normal", "scan"), seed=9)}, **SCREENING_OPTIONS)
    assert "screened" not in model.training
    assert compute_accuracy(model, create_sample_table(100, ("scan",), seed=50)) > 0.95


def test_a_site_with_atypical_benign_traffic_is_kept():
    atypical = create_sample_table(200, ("normal",), seed=9)
    atypical = replace(
        atypical, features=atypical.features.with_columns(pl.col("size") / 100, pl.col("rate") * 30, topic=pl.lit("x"))
    )
    model = train_model(make_site_tables(6, odd=atypical), **SCREENING_OPTIONS)
    assert "screened" not in model.training
    unscreened = train_model(make_site_tables(6, odd=atypical), **SCREENING_OPTIONS | {"screen": False})
    assert compute_accuracy(model, atypical) + 0.05 > compute_accuracy(unscreened, atypical) > 0.8


@pytest.mark.parametrize("site_count", [1, 2])
def test_training_works_with_too_few_sites_to_screen(site_count):
    assert compute_accuracy(train_model(make_site_tables(site_count), **SCREENING_OPTIONS)) > 0.98
