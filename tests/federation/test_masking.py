import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.federation.sample_steps import get_stored_value, make_site_tables, sum_values
from tests.samples import create_serializing_federation
from vedette.federation.masking import MAX_MASK_PEERS, get_ring_neighbours
from vedette.federation.messages import SiteReply
from vedette.federation.wire import decode_message
from vedette.support.errors import UserError


@given(st.integers(2, 14), st.sampled_from([np.uint32, np.int64]), st.sampled_from([(), (0,), (3, 5), (70_000,)]))
def test_masked_counts_are_exact(site_count, dtype, shape):
    rng, limit = np.random.default_rng(site_count), np.iinfo(dtype).max // site_count
    values = [rng.integers(-limit + 1 if dtype == np.int64 else 0, limit, shape, dtype) for _ in range(site_count)]
    result = sum_values(values)
    assert result.dtype == dtype
    assert np.array_equal(result, np.sum(values, axis=0))


@pytest.mark.parametrize(
    ("dtype", "powers", "step"), [(np.float32, (-6, 8), 2.0**-28), (np.float64, (-12, 27), 2.0**-48)]
)
def test_masked_floats_are_within_fixed_point_error(dtype, powers, step):
    rng = np.random.default_rng(0)
    values = [(rng.uniform(-1, 1, 200) * np.logspace(*powers, 200)).astype(dtype) for _ in range(5)]
    error = np.abs(sum_values(values) - np.sum(values, axis=0, dtype=np.longdouble))
    assert (error <= 5 * step + np.abs(values).sum(axis=0) * np.finfo(dtype).eps).all()


@pytest.mark.parametrize("value", [np.uint32(2**31), np.int64(-(2**62)), np.float32(2e10), np.float64(1e29)])
def test_an_overflow_is_an_error(value):
    with pytest.raises(UserError, match="too large"):
        sum_values([np.array([value])] * 3)


def test_an_overflow_is_an_error_without_masks_too():
    with pytest.raises(UserError, match="too large"):
        sum_values([np.array([2**31], np.uint32)] * 3, masks=False)


@given(st.integers(1, 40))
def test_ring_neighbours_are_symmetric_and_bounded(site_count):
    ring = [str(index) for index in range(site_count)]
    for index in range(site_count):
        assert len(get_ring_neighbours(ring, index)) == min(site_count - 1, MAX_MASK_PEERS)
        assert all(ring[index] in get_ring_neighbours(ring, int(other)) for other in get_ring_neighbours(ring, index))


def test_masks_are_fresh_for_every_call_and_every_run():
    zeros, sent = np.zeros(4096, np.uint32), []
    for _ in range(2):
        federation = create_serializing_federation(make_site_tables(3))
        for _ in range(2):
            assert not federation.sum(get_stored_value, like=zeros)["value"].any()
        for worker in federation.transport.workers.values():
            sent += [decode_message(SiteReply, blob).arrays["value"] for _, blob in worker.exchanges[1:]]
    assert len(sent) == 12
    assert len(np.unique(sent)) > 0.999 * 12 * 4096
    assert all(0.48 < np.unpackbits(words.view(np.uint8)).mean() < 0.52 for words in sent)
