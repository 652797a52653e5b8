"""Complete runs over heterogeneous sites, and what the hub receives from them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.samples import SMALL_FOREST, create_sample_table, create_serializing_federation, create_traffic_frame
from vedette.federation.messages import SitePolicy, SiteReply
from vedette.federation.simulation import Conduct, get_local_sites, simulate_federation
from vedette.federation.splits import partition_table
from vedette.federation.wire import decode_message
from vedette.learn.fit import fit_model, start_run
from vedette.learn.options import TrainingOptions
from vedette.learn.rows import get_holdout_rows, get_training_rows
from vedette.support.errors import UserError
from vedette.tables.read import read_table
from vedette.tables.table import Table

OPTIONS = TrainingOptions(seed=0, **SMALL_FOREST)


def predict_class_names(model, features):
    return [
        model.schema.classes[index]
        for index in model.predict_probabilities(model.schema.encode_features(features)).argmax(axis=1)
    ]


def test_sites_with_different_classes_share_a_model_that_knows_them_all():
    sites = {
        "a": create_sample_table(200, ("normal", "dos")),
        "b": create_sample_table(200, ("normal", "scan"), 1),
        "c": create_sample_table(200, ("normal",), 2),
    }
    test_table = create_sample_table(90, seed=3)
    assert (
        predict_class_names(fit_model(simulate_federation(sites), OPTIONS), test_table.features)
        == test_table.labels.to_list()
    )


def test_schemas_merge_despite_spelling_order_and_column_types():
    plain, other = create_sample_table(300), create_sample_table(300, seed=1)
    features = other.features.with_columns(topic=pl.lit(80.0), extra=1.0).select(pl.all().name.to_uppercase())
    other = Table(features[:, ::-1], other.labels.str.to_uppercase(), ("NORMAL",))
    model = fit_model(simulate_federation({"a": plain, "b": other}), OPTIONS)
    assert [name.lower() for name in model.schema.columns] == ["jitter", "rate", "size", "topic"]
    assert model.schema.categorical == (False, False, False, True)
    assert (len(model.schema.classes), len(model.schema.benign)) == (3, 1)
    assert model.training["holdout"]["accuracy"] > 0.95
    as_text = features.with_columns(TOPIC=pl.lit("80"))
    assert np.array_equal(model.schema.encode_features(features), model.schema.encode_features(as_text))


def test_sites_with_unrelated_columns_are_refused():
    other = replace(
        create_sample_table(30), features=create_sample_table(30).features.select(pl.all().name.suffix("_b"))
    )
    with pytest.raises(UserError, match="share only 0 of their 8 columns"):
        fit_model(simulate_federation({"a": create_sample_table(30), "b": other}), OPTIONS)


def test_flow_records_of_two_versions_are_refused():
    sites = {name: replace(create_sample_table(30), feature_version=version) for name, version in (("a", 1), ("b", 2))}
    with pytest.raises(UserError, match="a: 1, b: 2"):
        fit_model(simulate_federation(sites), OPTIONS)


def test_unlabelled_flow_records_are_learned_as_benign():
    unlabelled = Table(create_sample_table(300, ("normal",)).features.with_columns(size=9000.0), feature_version=1)
    model = fit_model(
        simulate_federation({"a": replace(create_sample_table(), feature_version=1), "b": unlabelled}), OPTIONS
    )
    assert set(predict_class_names(model, unlabelled.features)) == {"normal"}
    assert model.novelty is not None


@pytest.mark.parametrize("seed", range(4))
def test_no_row_is_in_both_training_rows_and_holdout(seed):
    federation = simulate_federation(
        partition_table(create_sample_table(200).take(np.arange(1000) % 200), sites=4, seed=seed)
    )
    start_run(federation, TrainingOptions(seed=seed, holdout=0.3))
    training, holdout = (
        {row.tobytes() for site in get_local_sites(federation) for row in get_rows(site).x}
        for get_rows in (get_training_rows, get_holdout_rows)
    )
    assert not training & holdout
    assert 35 < len(holdout) < 85


@pytest.mark.parametrize("seed", range(8))
def test_a_class_of_copies_of_one_row_is_known_and_has_no_unseen_rows(seed):
    flood = create_traffic_frame(1, ("dos",))
    rows = read_table(pl.concat([create_traffic_frame(300, ("normal", "scan")), *[flood] * 2000]))
    model = fit_model(simulate_federation({"a": rows}, seed=seed), replace(OPTIONS, seed=seed, holdout=0.5))
    assert predict_class_names(model, flood) == ["dos"]
    results = model.training["holdout"]["per_class"]["dos"]
    assert results["support"] == results["repeated_rows"] == 1000


def test_a_column_of_90000_texts_adds_nothing_to_what_is_sent():
    def measure_upload(distinct):
        rows = create_sample_table(300).take(np.arange(90_000) % 300)
        topics = pl.Series([f"plant/{number % distinct}" for number in range(90_000)])
        federation = simulate_federation({"a": replace(rows, features=rows.features.with_columns(topic=topics))})
        assert fit_model(federation, OPTIONS).training["holdout"]["accuracy"] > 0.99
        return federation.uploaded_bytes["a"]

    assert measure_upload(90_000) < 3 * measure_upload(300)


def test_the_hub_receives_no_address_category_value_or_unmasked_reply():
    def make_site_table(number):
        frame = create_traffic_frame(200, seed=number).with_columns(src_ip=pl.lit(f"192.0.2.{number + 71}"))
        return read_table(frame)

    sites = {f"s{number}": make_site_table(number) for number in range(3)}
    options = replace(OPTIONS, novelty=True)
    masked = create_serializing_federation(sites, SitePolicy())
    plain = create_serializing_federation(sites, masks=False)
    model, same = fit_model(masked, options), fit_model(plain, options)
    assert replace(model, training={}).to_bytes() == replace(same, training={}).to_bytes()

    for name in sites:
        exchanges = masked.transport.workers[name].exchanges
        unmasked_exchanges = plain.transport.workers[name].exchanges
        assert {request.kind for request, _ in exchanges} == {"open", "sum"}
        all_bytes = b"".join(blob for _, blob in exchanges) + model.to_bytes()
        assert not [word for word in (b"192.0.2.", b"telemetry", b"flood", b"probe") if word in all_bytes]
        for (_, blob), (_, unmasked) in zip(exchanges, unmasked_exchanges, strict=True):
            for key, words in decode_message(SiteReply, blob).arrays.items():
                assert np.count_nonzero(words == decode_message(SiteReply, unmasked).arrays[key]) <= words.size / 1000


@pytest.mark.parametrize(
    ("sites", "options", "setting"),
    [
        (2, {}, "min_sites"),
        (3, {"screen": True}, "allow_each"),
        (3, {"method": "dnn", "aggregate": "median"}, "allow_each"),
    ],
)
def test_a_forbidden_run_is_refused_before_it_starts(sites, options, setting):
    federation = create_serializing_federation(partition_table(create_sample_table(), sites=sites), SitePolicy())
    with pytest.raises(UserError, match=setting):
        fit_model(federation, TrainingOptions(**options))
    assert federation.round_trips == 1


def test_training_survives_a_dropout_at_any_step():
    sites, options = partition_table(create_sample_table(), sites=4), replace(OPTIONS, novelty=True)
    round_trips = fit_model(simulate_federation(sites), options).training["round_trips"]
    test_table = create_sample_table(60, seed=5)
    for request_count in range(round_trips):
        model = fit_model(simulate_federation(sites, conduct={"site-2": Conduct(dies_after=request_count)}), options)
        assert (test_table.labels == pl.Series(predict_class_names(model, test_table.features))).mean() > 0.9
        assert "site-2" in model.training["left_out"] or model.training["holdout"] is None


def test_a_dropout_that_leaves_too_few_sites_ends_the_run():
    federation = create_serializing_federation(
        partition_table(create_sample_table(), sites=3), SitePolicy(), {"site-1": Conduct(dies_after=5)}
    )
    with pytest.raises(UserError, match=r"site-1 .*min_sites"):
        fit_model(federation, OPTIONS)
