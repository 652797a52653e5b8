"""`min_sites` counts only sites with enough distinct rows to hide another."""

from dataclasses import replace

import numpy as np
import pytest

from tests.federation.sample_steps import get_two_arrays
from tests.samples import SMALL_FOREST, create_sample_table, create_serializing_federation
from vedette.federation.hub import SiteDropoutError
from vedette.federation.masking import SMALL_SITE_SUFFIX
from vedette.federation.messages import SitePolicy
from vedette.learn.fit import fit_model
from vedette.learn.options import TrainingOptions
from vedette.support.errors import UserError


def open_sites(*row_counts, **policy):
    tables = {f"s{index:02}": create_sample_table(count, seed=index) for index, count in enumerate(row_counts)}
    return create_serializing_federation(tables, SitePolicy(**policy))


@pytest.mark.parametrize("row_counts", [(12_653, 1, 1), (300, 300, 99), (300, 300, *[1] * 12)])
def test_small_sites_do_not_count_at_the_hub_or_at_a_site(row_counts):
    federation = open_sites(*row_counts)
    with pytest.raises(UserError, match=r"fewer than 100 distinct rows: .*s02.*min_sites"):
        fit_model(federation, TrainingOptions())
    with pytest.raises(SiteDropoutError) as lost:
        federation.sum(get_two_arrays)
    assert "min_sites" in lost.value.reasons["s00"]


def test_copies_of_a_row_count_once():
    tables = {
        "a": create_sample_table(),
        "b": create_sample_table(seed=1),
        "copies": create_sample_table(5).take(np.arange(5000) % 5),
    }
    with pytest.raises(UserError, match="distinct rows: copies"):
        create_serializing_federation(tables, SitePolicy()).check_policies()


def test_masks_do_not_cancel_if_the_hub_calls_a_small_site_large():
    federation = open_sites(300, 300, 300, 1)
    assert (federation.sum(get_two_arrays)["first"] == 4).all()
    metadata = federation.site_metadata["s03"]
    federation.site_metadata["s03"] = replace(metadata, public_key=metadata.public_key.removesuffix(SMALL_SITE_SUFFIX))
    assert (federation.sum(get_two_arrays)["first"] != 4).all()


def test_small_sites_take_part_beside_enough_large_ones():
    row_counts = [100, *[1] * 6] * 3
    model = fit_model(open_sites(*row_counts), TrainingOptions(**SMALL_FOREST, novelty=True))
    assert (model.training["rows"], model.training["left_out"]) == (sum(row_counts), {})


def test_a_rounds_sites_are_extended_by_large_ones():
    federation = open_sites(1, 300, 1, 300, 300, 300)
    selected = federation.extend_to_min_sites(["s00", "s02", "s05"])
    assert selected == ["s00", "s01", "s02", "s03", "s05"]
    assert (federation.sum(get_two_arrays, sites=selected)["first"] == 5).all()


def test_min_sites_1_admits_a_small_site():
    assert fit_model(open_sites(30, min_sites=1), TrainingOptions(**SMALL_FOREST)).classifier
