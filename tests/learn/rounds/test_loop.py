from collections import Counter

import numpy as np
import pytest

from tests.networks import SMALL_OPTIONS, compute_accuracy, make_site_tables, tamper_with_updates, train_model
from tests.samples import create_serializing_federation
from vedette.federation.messages import SitePolicy, SiteReply
from vedette.federation.simulation import Conduct
from vedette.federation.wire import decode_message
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError


def train_and_get_weights(tables=None, **options):
    return train_model(tables or make_site_tables(), **options).classifier.weights


def train_and_get_history(tables=None, **options):
    return train_model(tables or make_site_tables(), **options).training["history"]


def test_masked_and_unmasked_agree_within_fixed_point_error():
    np.testing.assert_allclose(train_and_get_weights(masks=True), train_and_get_weights(masks=False), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"masks": False}, {"aggregate": "trimmed-mean"}, {"screen": True}])
def test_replies_in_another_order_give_the_same_model(options):
    reversed_latencies = {f"site-{n}": Conduct(seconds=10 - n) for n in range(1, 5)}
    np.testing.assert_array_equal(
        train_and_get_weights(conduct=reversed_latencies, **options), train_and_get_weights(**options)
    )


def test_a_custom_rule_receives_every_update_and_can_reproduce_fedavg():
    calls = []

    def average_updates(updates):
        calls.append((updates.round, updates.sites, updates.previous.any()))
        updates.weights[:] = 0
        return np.average(updates.changes, axis=0, weights=updates.rows)

    np.testing.assert_allclose(train_and_get_weights(aggregate=average_updates), train_and_get_weights(), atol=1e-4)
    assert calls == [(number, tuple(make_site_tables()), number > 1) for number in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda updates: None, "None"),
        (lambda updates: updates.changes, "shape"),
        (lambda updates: updates.weights * np.nan, "NaN"),
    ],
)
def test_an_invalid_result_of_a_custom_rule_raises_user_error(rule, message):
    with pytest.raises(UserError, match=message):
        train_and_get_weights(aggregate=rule)


def test_fedprox_reduces_update_norms():
    norms = []
    for proximal in (0, 1):
        train_and_get_weights(
            rounds=1,
            proximal=proximal,
            aggregate=lambda updates: norms.append(updates.norms.mean()) or updates.changes[0],
        )
    assert norms[1] < norms[0] / 2
    assert (train_and_get_weights(aggregate="fedprox") != train_and_get_weights()).any()


@pytest.mark.parametrize(
    "options",
    [
        {"aggregate": "attention"},
        {"aggregate": "attention", "asynchronous": True, "target": 1.0},
        {"aggregate": "krum", "screen": True},
        {"site_share": 0.5, "round_deadline": 5},
    ],
)
def test_unmasked_rounds_require_the_allow_each_policy(options):
    tables, training_options = make_site_tables(), TrainingOptions(**SMALL_OPTIONS | options)
    with pytest.raises(UserError, match="allow_each"):
        fit_model(create_serializing_federation(tables, SitePolicy()), training_options)
    model = fit_model(create_serializing_federation(tables, SitePolicy(allow_each=True)), training_options)
    assert compute_accuracy(model) > 0.95


def test_a_site_share_below_min_sites_is_refused():
    with pytest.raises(UserError, match="min_sites"):
        fit_model(
            create_serializing_federation(make_site_tables(), SitePolicy()),
            TrainingOptions(**SMALL_OPTIONS, site_share=0.5),
        )


def test_a_dropout_abandons_the_masked_round_and_the_sum_is_not_repeated(caplog):
    federation = create_serializing_federation(
        make_site_tables(), conduct={"site-4": Conduct(failure=1, failing="train_locally")}, masks=False
    )
    model = fit_model(federation, TrainingOptions(**SMALL_OPTIONS | {"batch": 500, "local_epochs": 1, "rounds": 2}))
    entries = model.training["history"]
    assert [(entry["round"], entry["complete"], list(entry.get("missing", ()))) for entry in entries] == [
        *[(1, False, ["site-4"])] * 2,
        (1, True, []),
        (2, True, []),
    ]
    assert "Round 1 is abandoned" in caplog.text
    assert list(model.training["left_out"]) == ["site-4"]
    # With one full batch and no resampling, a site's update would be identical in every attempt.
    messages = federation.transport.workers["site-1"].exchanges
    first, *later = (
        decode_message(SiteReply, blob).arrays for request, blob in messages if "train_locally" in request.step
    )
    assert all(np.abs(a["change"] / a["rows"] - first["change"] / first["rows"]).max() > 1e-3 for a in later)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda reply: {"change": reply["change"][:1]},
        lambda reply: {"change": reply["change"] * np.nan},
        lambda reply: {"loss": np.zeros(2)},
        lambda reply: {"rows": -reply["rows"]},
    ],
)
def test_an_invalid_reply_is_treated_as_missing(corrupt):
    broken, silent = Conduct(tamper=tamper_with_updates(corrupt)), Conduct(failure=1, failing="train_locally")
    np.testing.assert_array_equal(
        *(train_and_get_weights(conduct={"site-2": c}, aggregate="median") for c in (broken, silent))
    )


def test_a_site_whose_training_diverges_refuses_and_sends_no_arrays(monkeypatch):
    monkeypatch.setattr(
        "vedette.learn.networks.steps.train_on_rows", lambda architecture, config, weights, *_: (weights * np.nan, 0.0)
    )
    federation = create_serializing_federation(make_site_tables(1))
    with pytest.raises(UserError, match="diverged"):
        fit_model(federation, TrainingOptions(**SMALL_OPTIONS))
    assert decode_message(SiteReply, federation.transport.workers["site-1"].exchanges[-1][1]).arrays == {}


def test_a_round_ends_at_its_deadline_and_is_recorded_as_incomplete(caplog):
    entries = train_and_get_history(conduct={"site-3": Conduct(seconds=60)}, round_deadline=5, rounds=2)
    assert [(entry["seconds"], entry["complete"], entry["missing"]) for entry in entries] == [
        (5, False, {"site-3": "no reply within 5 s"})
    ] * 2
    assert "site-3" not in entries[0]["sites"]
    assert "Round 2 lacks site-3" in caplog.text


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_deadline_that_no_site_meets_ends_the_run(asynchronous):
    with pytest.raises(UserError, match=r"no reply within 0\.5 s"):
        train_and_get_weights(round_deadline=0.5, asynchronous=asynchronous)


def test_sites_are_chosen_at_random_or_by_availability_and_resources():
    options = {"site_share": 1 / 3, "rounds": 40, "local_epochs": 1, "holdout": 0, "masks": False}
    conduct = {"site-1": Conduct(availability=0), "site-2": Conduct(spare=50)}
    requested_sites = {
        strategy: [
            entry["asked"]
            for entry in train_and_get_history(make_site_tables(6, 30), choose=strategy, conduct=conduct, **options)
        ]
        for strategy in ("random", "resources", "any-number")
    }
    assert [set(map(len, rounds)) for rounds in requested_sites.values()] == [{2}, {2}, {1, 2}]
    random, resources, _ = (Counter(site for sites in rounds for site in sites) for rounds in requested_sites.values())
    assert set(random) == set(resources) == {f"site-{n}" for n in range(2, 7)}
    assert random["site-2"] < 25 < 35 < resources["site-2"]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_training_stops_at_the_target(asynchronous):
    entries = train_and_get_history(
        target=0.97, rounds=30, local_epochs=1, learning_rate=0.003, asynchronous=asynchronous
    )
    *before, last = (entry["validation_accuracy"] for entry in entries)
    assert 0 < len(before) < 29
    assert max(before) < 0.97 <= last


def report_low_relevance(step, arguments, reply):
    return {"relevance": np.array(0.1)} if "relevance" in reply else reply


def test_cmfl_skips_irrelevant_uploads_and_then_retires_the_site():
    federation = create_serializing_federation(make_site_tables())
    federation.transport.workers["site-4"].remote_worker._tamper = report_low_relevance
    entries = fit_model(
        federation, TrainingOptions(**SMALL_OPTIONS | {"aggregate": "attention", "rounds": 6})
    ).training["history"]
    assert [list(entry.get("left_out", ())) for entry in entries] == [[], *[["site-4"]] * 3, [], []]
    assert "site-4" not in entries[-1]["asked"]
    assert entries[1]["sites"]["site-1"]["relevance"] > 0.6
    update_bytes = 4 * len(train_and_get_weights())
    assert federation.uploaded_bytes["site-1"] - federation.uploaded_bytes["site-4"] >= 5 * update_bytes


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("irrelevant_count", [3, 4])
def test_cmfl_never_retires_most_sites(asynchronous, irrelevant_count):
    conduct = dict.fromkeys(list(make_site_tables())[:irrelevant_count], Conduct(tamper=report_low_relevance))
    entries = train_and_get_history(conduct=conduct, aggregate="attention", asynchronous=asynchronous, rounds=12)
    assert [entry["round"] for entry in entries] == list(range(1, 13))
    assert (
        len({site for entry in entries[-2:] for site, metrics in entry["sites"].items() if "relevance" in metrics}) > 2
    )


def test_asynchronous_rounds_do_not_wait_for_a_slow_site():
    conduct = {"site-4": Conduct(seconds=4.5), "site-3": Conduct(failure=0.3, failing="train_locally")}
    model = train_model(make_site_tables(), conduct=conduct, asynchronous=True, rounds=6)
    entries = model.training["history"]
    assert compute_accuracy(model) > 0.95
    assert sum(entry["seconds"] for entry in entries) < 6 * 4.5 / 2
    assert any("site-3" in entry.get("missing", ()) for entry in entries)
    assert max(entry["sites"]["site-4"].get("staleness", 0) for entry in entries) > 7
    assert train_model(make_site_tables(), conduct=conduct, asynchronous=True, rounds=6).to_bytes() == model.to_bytes()


def test_a_stale_update_has_a_lower_weight():
    """Two sites of equal size start together, so the second update has staleness 1."""
    tables, options = make_site_tables(2), {"asynchronous": True, "rounds": 1, "holdout": 0}
    shifted, unchanged = (
        train_and_get_weights(tables, aggregate=lambda updates, offset=offset: offset + 0 * updates.weights, **options)
        for offset in (1, 0)
    )
    np.testing.assert_allclose(shifted - unchanged, 0.5 + 0.5 / np.sqrt(1.5), rtol=1e-5)
