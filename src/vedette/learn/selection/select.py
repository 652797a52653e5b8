"""The registry of feature selectors."""

from collections.abc import Callable, Sequence
from functools import partial

from vedette.learn.report import SelectorDetails
from vedette.learn.run import TrainingRun
from vedette.learn.selection.cfs import select_by_cfs
from vedette.learn.selection.correlation import select_by_correlation
from vedette.learn.selection.elimination import select_by_elimination
from vedette.learn.selection.fitness import select_by_swarm
from vedette.learn.selection.swarm import run_bat_swarm, run_particle_swarm
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.support.plurals import format_count

_SELECTORS: dict[str, Callable[[TrainingRun], tuple[Sequence[int], SelectorDetails]]] = {
    "rfe": select_by_elimination,
    "cfs": select_by_cfs,
    "pso": partial(select_by_swarm, run_particle_swarm),
    "bat": partial(select_by_swarm, run_bat_swarm),
    "correlation": select_by_correlation,
}
"""By `--select` name. Each returns the indices of the kept columns, and details for the report."""


def select_features(run: TrainingRun) -> list[int]:
    """Return the indices of the columns to keep in ascending order, and set `run.notes["selection"]`."""
    method, select_count, columns = run.options.select, run.options.select_count, run.schema.columns
    assert method is not None
    if select_count and select_count > len(columns):
        raise UserError(
            f"--select-count is {select_count:,}, and the input has {format_count(len(columns), 'column')}. Give a "
            "smaller number."
        )
    indices, details = run.federation.retry_on_dropout(lambda: _SELECTORS[method](run))
    kept = sorted(map(int, indices))
    names = [columns[index] for index in kept]
    run.notes["selection"] = {"method": method, "kept": names, "among": len(columns), **details}
    log.info(
        "Selection by %s keeps %d of %d columns: %s.", method, len(kept), len(columns), format_list(names, max_count=20)
    )
    return kept
