"""The local-only comparison: the scores of models that simulated sites train alone, on the test rows of all sites."""

from dataclasses import replace

import numpy as np
import polars as pl

from vedette.federation.simulation import simulate_federation
from vedette.federation.steps import SiteContext
from vedette.learn.fit import fit_model
from vedette.learn.metrics import compute_confusion_matrix, summarise_confusion
from vedette.learn.options import TrainingOptions
from vedette.learn.report import LocalModelResults
from vedette.learn.rows import SiteRows, round_holdout_fraction
from vedette.learn.schema import Schema
from vedette.support.messages import create_progress_reporter, suppress_logging

MAX_TOTAL_TRAINING_ROWS = 150_000
MAX_SAMPLED_SITES = 16
MAX_TEST_ROWS = 50_000


def _sample_sites(sites: list[SiteContext], site_count: int | None) -> list[SiteContext]:
    """Return `site_count` sites, evenly spaced by size. None means as many as the limits allow, and at least one."""
    if site_count is None:
        mean_rows = sum(len(site.table) for site in sites) / len(sites)
        site_count = int(np.clip(MAX_TOTAL_TRAINING_ROWS / mean_rows, 1, MAX_SAMPLED_SITES))
    site_count, by_size = min(site_count, len(sites)), sorted(sites, key=lambda site: len(site.table))
    sampled_sites = (by_size[int((index + 0.5) * len(sites) / site_count)] for index in range(site_count))
    return sorted(sampled_sites, key=lambda site: site.name)


def _train_and_predict(site: SiteContext, schema: Schema, options: TrainingOptions, x: np.ndarray) -> np.ndarray:
    """Train on the site's training rows alone, and return an index into `schema.classes` for each row of `x`."""
    table = site.table.take(np.flatnonzero(~site.state[SiteRows].is_held_out))
    local_classes = np.empty(0)
    if table.labels is not None:
        local_classes = np.unique(schema.encode_labels(table.labels.unique().drop_nulls()))
    if len(local_classes) < 2:  # The site can only predict its single class, or benign if it has no labels.
        return np.full(len(x), local_classes[0] if len(local_classes) else schema.is_benign.argmax())
    table = replace(table, features=schema.align_features(table.features))
    with suppress_logging():
        model = fit_model(simulate_federation({site.name: table}, seed=options.seed), options)
    return schema.encode_labels(pl.Series(model.schema.classes))[model.predict_probabilities(x).argmax(axis=1)]


def _sample_test_rows(sites: list[SiteContext], holdout_fraction: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `x`, `y` and weights of the run's test rows. Each class is sampled separately, so that none is lost."""
    states = [site.state[SiteRows] for site in sites]
    unseen = [state.holdout.select_labelled() for state in states]
    x, y = np.concatenate([rows.x for rows in unseen]), np.concatenate([rows.y for rows in unseen])
    rng, strata = np.random.default_rng(0), []
    classes = np.unique(y)
    max_class_rows = len(y) if len(y) <= MAX_TEST_ROWS else MAX_TEST_ROWS // len(classes)
    for class_index in classes:
        indices = np.flatnonzero(y == class_index)
        sample = rng.permutation(indices)[:max_class_rows]
        strata.append((x[sample], y[sample], np.full(len(sample), len(indices) / len(sample))))
    fraction = round_holdout_fraction(holdout_fraction)
    strata += [(state.repeated.x, state.repeated.y, state.repeated_copies * fraction) for state in states]
    x, y, weights = map(np.concatenate, zip(*strata, strict=True))
    return x, y, weights


def evaluate_local_models(
    sites: list[SiteContext], schema: Schema, options: TrainingOptions, site_count: int | None
) -> dict[str, LocalModelResults]:
    """Train `site_count` of the `sites` of a finished run alone, and return their results by site name."""
    x, y, weights = _sample_test_rows(sites, options.holdout)
    options = replace(options, holdout=0, novelty=False, screen=False, aggregate="fedavg", site_share=1.0)
    sampled_sites = _sample_sites(sites, site_count)
    results: dict[str, LocalModelResults] = {}
    report_progress = create_progress_reporter("Training sites alone", len(sampled_sites))
    for site in sampled_sites:
        predicted = _train_and_predict(site, schema, options, x)
        confusion = np.rint(compute_confusion_matrix(y, predicted, len(schema.classes), weights))
        metrics = summarise_confusion(confusion, schema.classes, schema.benign)
        results[site.name] = {"rows": len(site.table), "accuracy": metrics["accuracy"], "macro_f1": metrics["macro_f1"]}
        report_progress(len(results))
    return results
