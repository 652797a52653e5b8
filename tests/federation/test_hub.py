import numpy as np
import pytest

from tests.federation.sample_steps import (
    get_secret,
    get_stored_value,
    get_two_arrays,
    make_site_tables,
    simulate_with_values,
    sum_values,
)
from tests.samples import create_sample_table
from vedette.federation.hub import SiteDropoutError
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.support.errors import UserError

INVALID_REPLIES = {
    "a broadcastable shape": lambda reply: reply | {"first": reply["first"][:1]},
    "a wrong shape": lambda reply: reply | {"first": reply["first"].T},
    "a wrong type": lambda reply: reply | {"first": reply["first"].astype(np.uint32)},
    "a broken second array": lambda reply: reply | {"second": reply["second"][:2]},
    "a missing array": lambda reply: {"first": reply["first"]},
    "an extra array": lambda reply: reply | {"third": reply["first"]},
}


def simulate_with_tampering(change, **options):
    return simulate_federation(
        make_site_tables(3), conduct={"s01": Conduct(tamper=lambda _, __, reply: change(reply))}, **options
    )


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("fault", INVALID_REPLIES)
def test_a_broken_reply_is_rejected_whole(fault, masks):
    with pytest.raises(SiteDropoutError) as dropout:
        simulate_with_tampering(INVALID_REPLIES[fault], masks=masks).sum(get_two_arrays)
    assert list(dropout.value.reasons) == ["s01"]

    replies = simulate_with_tampering(INVALID_REPLIES[fault]).each(get_two_arrays)
    assert [site for site, _ in replies] == ["s00", "s02"]
    assert list(replies.missing) == ["s01"]


def test_a_site_with_nan_refuses_and_sends_no_arrays():
    federation = simulate_with_values([np.ones(2), np.array([1, np.nan]), np.ones(2)])
    with pytest.raises(SiteDropoutError, match=r"s01 .*not finite"):
        federation.sum(get_stored_value, like=np.ones(2))
    assert federation.uploaded_bytes["s01"] == 0 < federation.uploaded_bytes["s00"]


def test_without_masks_the_hub_checks_for_nan_too():
    with pytest.raises(SiteDropoutError, match=r"s01 .*not finite"):
        simulate_with_tampering(lambda reply: reply | {"second": reply["second"] * np.inf}, masks=False).sum(
            get_two_arrays
        )


@pytest.mark.parametrize("masks", [True, False])
def test_a_sum_with_a_late_site_has_no_total_and_its_late_reply_is_discarded(masks):
    federation = simulate_with_values(
        [np.array(n) for n in (1, 10, 100, 1000)], masks=masks, conduct={"s02": Conduct(seconds=5.5)}
    )
    with pytest.raises(SiteDropoutError, match=r"s02 \(no reply within 5 s"):
        federation.sum(get_stored_value, deadline=5, like=np.array(0))
    assert federation.sum(get_stored_value, sites=["s00", "s01", "s03"], like=np.array(0))["value"] == 1011
    assert federation.uploaded_bytes["s02"] == 0


@pytest.mark.parametrize("masks", [True, False])
def test_the_order_of_replies_changes_no_bit(masks):
    values = list(np.random.default_rng(0).normal(size=(6, 50)).astype(np.float32))
    reversed_delays = {name: Conduct(seconds=10 - index) for index, name in enumerate(make_site_tables(6))}
    assert (
        sum_values(values, masks=masks).tobytes() == sum_values(values, masks=masks, conduct=reversed_delays).tobytes()
    )


def test_each_streams_replies_and_accepts_further_requests():
    federation = simulate_federation(make_site_tables(2), conduct={"s00": Conduct(seconds=3.5)})
    replies, order = federation.each(get_two_arrays), []
    for site, _ in replies:
        order.append(site)
        if len(order) < 4:
            replies.request_step(site, get_two_arrays)
    assert order == ["s01", "s01", "s01", "s00", "s01"]


def test_round_trips_and_bytes_are_counted():
    federation = simulate_federation(make_site_tables(3))
    federation.sum(get_stored_value, like=np.zeros(100, np.uint32))
    assert (federation.round_trips, federation.uploaded_bytes["s01"], federation.downloaded_bytes["s01"]) == (
        2,
        400,
        400,
    )


def test_an_inspector_filters_unmasked_replies():
    federation = simulate_with_values([np.array(n) for n in (1, 10, 100)])
    federation.inspector = lambda _, __, replies: {site: r for site, r in replies.items() if r["value"] < 100}
    assert federation.sum(get_stored_value, like=np.array(0))["value"] == 11


def test_a_job_is_retried_without_a_dropped_site():
    federation = simulate_with_values([np.array(n) for n in (1, 10, 100, 1000)], conduct={"s01": Conduct(dies_after=2)})
    totals = federation.retry_on_dropout(
        lambda: [federation.sum(get_stored_value, like=np.array(0))["value"] for _ in range(2)]
    )
    assert totals == [1101, 1101]
    assert list(federation.excluded_sites) == ["s01"]


@pytest.mark.parametrize("seed", [None, 7])
def test_secrets_are_redrawn_after_a_dropout_unless_seeded(seed):
    federation = simulate_federation(make_site_tables(4), seed=seed)
    before = [int(reply["secret"]) for _, reply in federation.each(get_secret)]
    federation.exclude_site("s03", "it left")
    after = [int(reply["secret"]) for _, reply in federation.each(get_secret)]
    assert len({*before, *after}) == (7 if seed is None else 1)


def test_a_site_without_rows_is_excluded():
    federation = simulate_federation({"empty": create_sample_table(9).take(np.arange(0))})
    with pytest.raises(UserError, match=r"empty .*no rows"):
        federation.check_policies()
