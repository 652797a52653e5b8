"""Minimal steps for testing the federation layer."""

from dataclasses import dataclass

import numpy as np

from tests.samples import create_sample_table
from vedette.federation.simulation import get_local_sites, simulate_federation
from vedette.federation.steps import ArraySpec, register_step


@dataclass
class StoredValue:
    value: np.ndarray


@register_step(lambda like, **_: {"value": ArraySpec(like.dtype.type, like.shape)})
def get_stored_value(site, *, like):
    return {"value": site.state[StoredValue].value if StoredValue in site.state else like}


@register_step(lambda **_: {"first": ArraySpec(np.int64, (2, 3)), "second": ArraySpec(np.float32, (3,))})
def get_two_arrays(site):
    return {"first": np.ones((2, 3), np.int64), "second": np.ones(3, np.float32)}


@register_step(lambda **_: {"secret": ArraySpec(np.int64)})
def get_secret(site):
    return {"secret": np.int64(site.secret)}


def make_site_tables(site_count):
    return dict.fromkeys((f"s{index:02}" for index in range(site_count)), create_sample_table(9))


def simulate_with_values(values, **options):
    """Return a federation whose sites each store one of `values`."""
    federation = simulate_federation(make_site_tables(len(values)), **options)
    for site, value in zip(get_local_sites(federation), values, strict=True):
        site.state[StoredValue] = StoredValue(value)
    return federation


def sum_values(values, **options):
    return simulate_with_values(values, **options).sum(get_stored_value, like=values[0])["value"]
