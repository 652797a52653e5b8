"""Sampling of the sites that train in a round."""

import numpy as np

from vedette.federation.hub import Federation
from vedette.learn.options.networks import NetworkOptions


def get_sites_per_round(options: NetworkOptions, site_count: int) -> int:
    return max(1, round(options.site_share * site_count))


def sample_sites(
    federation: Federation,
    candidates: list[str],
    strategy: str,
    rng: np.random.Generator,
    *,
    max_count: int,
    min_count: int = 1,
) -> list[str]:
    """Return up to `max_count` of `candidates`, sorted. Unavailable sites are added only to reach `min_count`.

    `strategy` is a value of the option `choose`.
    """
    if strategy == "any-number":
        max_count = int(rng.integers(min(min_count, max_count), max_count + 1))
    # Sorting by Exponential(1) / weight samples in proportion to the weights, so every site has a chance.
    sort_keys = rng.exponential(size=len(candidates))
    if strategy == "resources":
        sort_keys /= [max(federation.site_metadata[site].spare_cores, 1e-6) for site in candidates]
    selected: list[str] = []
    unavailable: list[str] = []
    for index in np.argsort(sort_keys):
        if len(selected) < max_count:
            site = candidates[index]
            (selected if federation.transport.is_available(site) else unavailable).append(site)
    return sorted(selected + unavailable[: max(min_count - len(selected), 0)])
