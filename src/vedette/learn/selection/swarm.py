"""Two swarm optimisers over subsets of columns. A position has one flag per column, and a lower cost is better.

Each is a generator that yields the best position and its cost, for the initial swarm and after each iteration.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

CostFunction = Callable[[np.ndarray], np.ndarray]
"""Maps positions, with shape (members, columns), to one cost per member."""
SwarmSearch = Iterator[tuple[np.ndarray, float]]
SwarmOptimiser = Callable[[CostFunction, tuple[int, int], np.random.Generator], SwarmSearch]

INERTIA, COGNITIVE, SOCIAL, MAX_VELOCITY = 0.95, 2.0, 2.0, 4.0
MAX_FREQUENCY, LOUDNESS_DECAY, PULSE_RATE_GROWTH = 2.0, 0.9, 0.9
MEAN_WALK_FLIPS = 3.0
"""The mean number of flags that a random walk flips at the bats' initial loudness."""


def _fill_empty_subsets(positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    empty = np.flatnonzero(~positions.any(axis=1))
    positions[empty, rng.integers(positions.shape[1], size=len(empty))] = True
    return positions


def run_particle_swarm(compute_costs: CostFunction, shape: tuple[int, int], rng: np.random.Generator) -> SwarmSearch:
    """Binary particle swarm (Kennedy and Eberhart 1997). A flag is set with probability sigmoid(v), where

    v = inertia v + cognitive r1 (personal best - x) + social r2 (global best - x)
    """
    positions, velocities = _fill_empty_subsets(rng.random(shape) < 0.5, rng), np.zeros(shape)
    personal_best, personal_costs = positions.copy(), compute_costs(positions)
    while True:
        best = personal_best[personal_costs.argmin()].copy()
        yield best, float(personal_costs.min())
        current = positions.astype(float)
        accelerations = COGNITIVE * rng.random(shape) * (personal_best - current) + SOCIAL * rng.random(shape) * (
            best - current
        )
        velocities = (INERTIA * velocities + accelerations).clip(-MAX_VELOCITY, MAX_VELOCITY)
        positions = _fill_empty_subsets(rng.random(shape) < 1 / (1 + np.exp(-velocities)), rng)
        costs = compute_costs(positions)
        is_better = costs < personal_costs
        personal_best[is_better], personal_costs[is_better] = positions[is_better], costs[is_better]


def run_bat_swarm(compute_costs: CostFunction, shape: tuple[int, int], rng: np.random.Generator) -> SwarmSearch:
    """Binary Bat (Yang 2010; Mirjalili et al. 2014). A flag flips with probability |2/pi atan(pi/2 v)|, where

    v = v + (x - best) frequency

    A bat that emits no pulse takes a random walk from the best position instead. When a bat moves, its loudness
    decreases and its pulse rate increases.
    """
    bat_count, column_count = shape
    positions, velocities = _fill_empty_subsets(rng.random(shape) < 0.5, rng), np.zeros(shape)
    loudness, max_pulse_rate, pulse_rate = np.ones(bat_count), rng.random(bat_count), np.zeros(bat_count)
    costs = compute_costs(positions)
    best, best_cost = positions[costs.argmin()].copy(), float(costs.min())
    for iteration in itertools.count(1):
        yield best, best_cost
        # Velocity accumulates only where a bat differs from the best. Elsewhere it would undo the swarm's progress.
        velocities = (velocities + MAX_FREQUENCY * rng.random((bat_count, 1))) * (positions != best)
        flown = positions ^ (rng.random(shape) < 2 / np.pi * np.arctan(np.pi / 2 * velocities))
        walked = best ^ (rng.random(shape) < min(0.5, max(1, MEAN_WALK_FLIPS * loudness.mean()) / column_count))
        candidates = _fill_empty_subsets(np.where(rng.random((bat_count, 1)) > pulse_rate[:, None], walked, flown), rng)
        candidate_costs = compute_costs(candidates)
        is_accepted = (candidate_costs <= costs) & (rng.random(bat_count) < loudness)
        positions[is_accepted], costs[is_accepted] = candidates[is_accepted], candidate_costs[is_accepted]
        loudness[is_accepted] *= LOUDNESS_DECAY
        pulse_rate[is_accepted] = max_pulse_rate[is_accepted] * (1 - np.exp(-PULSE_RATE_GROWTH * iteration))
        if candidate_costs.min() < best_cost:
            best, best_cost = candidates[candidate_costs.argmin()].copy(), float(candidate_costs.min())
