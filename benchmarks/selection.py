"""PSO and Bat on NSL-KDD, against the same swarms over scikit-learn's k-NN, with equal rows, iterations and seed.

Both sides cache evaluated subsets. Only the search is timed, in-process. Categories are ordinal-encoded, as in the
paper, so that both compute the same distances.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from statistics import median

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import DATA_DIRECTORY, create_argument_parser, print_result
from vedette.federation.simulation import get_pooled_site, simulate_federation
from vedette.learn.fit import start_run
from vedette.learn.options import TrainingOptions
from vedette.learn.run import TrainingRun
from vedette.learn.selection import fitness
from vedette.learn.selection.swarm import SwarmOptimiser, run_bat_swarm, run_particle_swarm
from vedette.studies.prepare import encode_ordinal
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table


def search_with_vedette(swarm: SwarmOptimiser, run: TrainingRun) -> float:
    return fitness.select_by_swarm(swarm, run)[1]["fitness"][-1]


def search_with_sklearn(swarm: SwarmOptimiser, run: TrainingRun) -> float:
    x, y, is_query = fitness.sample_knn_rows(get_pooled_site(run.federation), **fitness.get_sampling_arguments(run))
    known, queries = x[~is_query], x[is_query]

    @cache
    def compute_error(subset: tuple[int, ...]) -> float:
        peer = KNeighborsClassifier(fitness.KNN_NEIGHBOURS).fit(known[:, subset], y[~is_query])
        return float((peer.predict(queries[:, subset]) != y[is_query]).mean())

    def compute_costs(subsets: np.ndarray) -> np.ndarray:
        return fitness.compute_fitness([compute_error(tuple(np.flatnonzero(subset))) for subset in subsets], subsets)

    search = swarm(compute_costs, (run.options.swarm_size, x.shape[1]), np.random.default_rng(run.options.hub_seed))
    return next(islice(search, run.options.swarm_steps, None))[1]


def time_search(search: Callable[[], float], runs: int) -> tuple[float, float, float]:
    """Return the median wall seconds, CPU seconds and best fitness of `runs` searches."""
    timings = []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), time.process_time()
        best = search()
        timings.append((time.perf_counter() - wall, time.process_time() - cpu, best))
    return tuple(map(median, zip(*timings, strict=True)))


def main() -> None:
    arguments = create_argument_parser(__doc__).parse_args()
    table = encode_ordinal(
        read_table([DATA_DIRECTORY / "tables/nsl-kdd/KDDTrain+.txt.gz"], ReadOptions(dataset="nsl-kdd"))
    )
    for rows, steps in ((4_000, 30), (20_000, 10)):
        options = TrainingOptions(seed=0, swarm_rows=rows, swarm_steps=max(1, round(steps * arguments.scale)))
        run = start_run(simulate_federation({"all": table}), options)
        for name, swarm in (("PSO", run_particle_swarm), ("Bat", run_bat_swarm)):
            search_with_vedette(swarm, run)
            vedette_timing, peer = (
                time_search(partial(search_function, swarm, run), arguments.runs)
                for search_function in (search_with_vedette, search_with_sklearn)
            )
            note = f"CPU {vedette_timing[1]:.2f} s against {peer[1]:.2f}; "
            note += f"fitness {vedette_timing[2]:.4f} against {peer[2]:.4f}"
            job = f"{name}, {rows:,} rows, {options.swarm_steps} moves of {options.swarm_size}"
            print_result(job, vedette_timing[0], "scikit-learn", peer[0], note)


if __name__ == "__main__":
    main()
