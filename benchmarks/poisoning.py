"""Macro-F1 with 3 poisoned sites of 15, with and without `--screen`. Prints a Markdown table."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from benchmarks.public import load_prepared_table, score_model, split_train_test
from vedette.federation.simulation import Conduct, simulate_federation
from vedette.federation.splits import partition_table
from vedette.federation.worker import TamperHook
from vedette.learn.fit import fit_model
from vedette.learn.forest.level import ABSENT
from vedette.learn.options import TrainingOptions
from vedette.support.bundle import Arrays
from vedette.support.errors import UserError
from vedette.support.messages import suppress_logging
from vedette.tables.table import Table

SITE_COUNT, POISONED_SITE_COUNT = 15, 3
DRIFT_PER_LEVEL = 0.05


def relabel_as_benign(table: Table, rng: np.random.Generator, fraction: float = 1.0) -> Table:
    """Relabel a random `fraction` of the rows as benign."""
    selected = np.flatnonzero(rng.random(len(table)) < fraction)
    return replace(table, labels=table.labels.clone().scatter(selected, table.benign[0]))


def randomize_labels(table: Table, rng: np.random.Generator, classes: np.ndarray) -> Table:
    return replace(table, labels=pl.Series(table.labels.name, rng.choice(classes, len(table)).tolist()))


def create_scaling_attack(seed: int) -> TamperHook:
    """Return a reply hook that multiplies every count by 100."""
    return lambda step, arguments, reply: {name: np.asarray(array * 100) for name, array in reply.items()}


def create_noise_attack(seed: int) -> TamperHook:
    """Return a reply hook that adds 0 to 3 to every histogram count."""
    rng = np.random.default_rng(seed)

    def tamper_reply(step: str, arguments: dict[str, Any], reply: Arrays) -> Arrays:
        if "histogram" not in reply:
            return reply
        return {"histogram": reply["histogram"] + rng.integers(4, size=len(reply["histogram"]), dtype=np.uint32)}

    return tamper_reply


def create_drift_attack(seed: int) -> TamperHook:
    """Return a reply hook that moves a fraction of each node's counts, growing per level, to its last class."""
    rng, fraction = np.random.default_rng(seed), 0.0

    def tamper_reply(step: str, arguments: dict[str, Any], reply: Arrays) -> Arrays:
        nonlocal fraction
        if "histogram" not in reply:
            return reply
        fraction = 0.0 if step.endswith("count_roots") else min(fraction + DRIFT_PER_LEVEL, 1)
        histogram = reply["histogram"].copy()
        for starts in arguments["starts"]:
            offsets = starts[starts != ABSENT].astype(int)
            node = histogram[offsets[0] : offsets[-1] + offsets[1] - offsets[0]].reshape(len(offsets), -1)
            moved = rng.binomial(node[:-1], fraction).astype(np.uint32)
            node[:-1] -= moved
            node[-1] += moved.sum(axis=0, dtype=np.uint32)
        return {"histogram": histogram}

    return tamper_reply


ATTACKS = {"scaled": create_scaling_attack, "noise": create_noise_attack, "drift": create_drift_attack}

Poisoning = tuple[Callable[..., Table] | None, Callable[[int], TamperHook] | None]
"""A poisoned site's transformation of its table, and its reply hook."""


def list_poisonings(attacks: dict[str, Callable[[int], TamperHook]], classes: np.ndarray) -> dict[str, Poisoning]:
    return {
        "none": (None, None),
        "relabelled": (relabel_as_benign, None),
        **{name: (None, tamper_reply) for name, tamper_reply in attacks.items()},
        "half relabelled": (lambda table, rng: relabel_as_benign(table, rng, 0.5), None),
        "random labels": (lambda table, rng: randomize_labels(table, rng, classes), None),
        "relabelled and scaled": (relabel_as_benign, attacks["scaled"]),
    }


def evaluate_run(
    tables: dict[str, Table], test: Table, options: TrainingOptions, conduct: dict[str, Conduct]
) -> tuple[float, set]:
    """Return the macro-F1, or NaN if the hub's validation stopped the run, and the excluded sites."""
    try:
        with suppress_logging():
            model = fit_model(simulate_federation(tables, seed=options.seed, masks=False, conduct=conduct), options)
    except UserError:
        return np.nan, set()
    return score_model(model, test), {*model.training["left_out"], *model.training.get("screened", ())}


def run_trial(
    table: Table, alpha: float, options: TrainingOptions, selected: dict[str, Poisoning]
) -> dict[str, list[float]]:
    """Return per poisoning: macro-F1 (honest sites only, unscreened, screened), and excluded (poisoned, honest)."""
    training, test = split_train_test(table, options.seed)
    tables = partition_table(training, sites=SITE_COUNT, split=f"dirichlet:{alpha}", seed=options.seed)
    rng = np.random.default_rng(options.seed)
    poisoned_sites = rng.choice(list(tables), POISONED_SITE_COUNT, replace=False).tolist()
    honest = evaluate_run(
        {site: rows for site, rows in tables.items() if site not in poisoned_sites}, test, options, {}
    )[0]
    results = {}
    for name, (poison_table, tamper_reply) in selected.items():
        attackers = set(poisoned_sites if poison_table or tamper_reply else ())
        poisoned_tables = tables | {site: poison_table(tables[site], rng) for site in poisoned_sites if poison_table}
        (plain, _), (screened, left_out) = (
            evaluate_run(
                poisoned_tables,
                test,
                replace(options, screen=screen),
                {
                    site: Conduct(tamper=tamper_reply(index))
                    for index, site in enumerate(poisoned_sites)
                    if tamper_reply
                },
            )
            for screen in (False, True)
        )
        results[name] = [
            honest if attackers else plain,
            plain,
            screened,
            len(left_out & attackers),
            len(left_out - attackers),
        ]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["forest", "dnn"], default="forest")
    parser.add_argument("--tables", nargs="+", default=["NSL-KDD", "Edge-IIoTset"])
    parser.add_argument("--alphas", nargs="+", type=float, default=[0.5, 0.1])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--ways", dest="attacks", nargs="+", help="only these attacks, such as: none relabelled scaled")
    arguments = parser.parse_args()
    networks = import_module("benchmarks.poisoning_networks") if arguments.method == "dnn" else None
    options = TrainingOptions(**{"method": arguments.method, **getattr(networks, "OPTIONS", {})})

    print("| Table | Dirichlet | Attack | Honest alone | Unscreened | Screened | Poisoned excluded | Honest excluded |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.tables:
        table = load_prepared_table(name)
        poisonings = list_poisonings(networks.ATTACKS if networks else ATTACKS, table.labels.unique().sort().to_numpy())
        selected = {poisoning_name: poisonings[poisoning_name] for poisoning_name in arguments.attacks or poisonings}
        for alpha in arguments.alphas:
            trials = [run_trial(table, alpha, replace(options, seed=seed), selected) for seed in arguments.seeds]
            for poisoning_name in selected:
                figures = np.array([results[poisoning_name] for results in trials])
                scores = ("stops" if np.isnan(mean) else f"{mean:.1f}" for mean in figures[:, :3].mean(axis=0))
                excluded_attackers, excluded_honest = figures[:, 3:].sum(axis=0).astype(int)
                attacker_summary = (
                    "" if poisoning_name == "none" else f"{excluded_attackers} of {POISONED_SITE_COUNT * len(trials)}"
                )
                print(
                    "|",
                    " | ".join(map(str, [name, alpha, poisoning_name, *scores, attacker_summary, excluded_honest])),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
