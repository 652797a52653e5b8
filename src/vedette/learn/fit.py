"""One training run, from the sites' metadata to a model. Pooled, simulated and fleet runs all use this code."""

import json
from collections import Counter

import numpy as np

from vedette import __version__
from vedette.federation.hub import Federation
from vedette.learn.holdout import compute_holdout_results
from vedette.learn.methods import METHODS, NETWORK_METHODS, LazyImport
from vedette.learn.model import Model
from vedette.learn.novelty.train import train_novelty
from vedette.learn.options import TrainingOptions
from vedette.learn.prototypes import train_prototypes
from vedette.learn.report import HoldoutResults, TrainingReport
from vedette.learn.rows import EncodedRows, HoldoutPartition, hash_rows, is_validation_row, keep_columns, partition_rows
from vedette.learn.run import TrainingRun
from vedette.learn.schema import Schema, merge_schemas
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.tables.cells import normalize_column_name
from vedette.tables.options import ReadOptions
from vedette.tables.table import Table

_ENABLE_SCREENING = LazyImport("vedette.learn.screening:enable_screening")
_SELECT_FEATURES = LazyImport("vedette.learn.selection.select:select_features")
_BALANCE_CLASSES = LazyImport("vedette.learn.balancing:balance_classes")


def fit_model(federation: Federation, options: TrainingOptions, server_table: Table | None = None) -> Model:
    """Train a model on the federation's rows. `server_table` holds the hub's own rows, which only networks use."""
    train_classifier = METHODS[options.method].import_target(f"--method {options.method}")
    options.warn_unused_options()
    if server_table is not None and options.method not in NETWORK_METHODS:
        raise UserError(
            f"--server-data is for networks, and the method is {options.method}. Omit it, or give another --method."
        )
    run = start_run(federation, options, server_table)
    schema = run.schema
    metadata = list(federation.site_metadata.values())
    most_common_options = Counter(json.dumps(site.read_options, sort_keys=True) for site in metadata).most_common(1)[0][
        0
    ]
    model = Model(
        schema, reading=ReadOptions(**json.loads(most_common_options)), feature_version=metadata[0].feature_version
    )

    has_classifier = len(schema.classes) > 1
    has_novelty = options.novelty
    if has_novelty is None or not has_classifier:
        has_novelty = not has_classifier or model.feature_version is not None
    _check_classes(schema, options, has_novelty=has_novelty)
    if options.screen and (has_novelty or options.method == "forest"):
        _ENABLE_SCREENING.import_target("--screen")(run)
    if has_novelty:
        model.novelty = train_novelty(run, int(run.class_counts[schema.is_benign].sum()) + run.unlabelled_count)
    if has_classifier:
        if options.select:
            model.selected_columns = _apply_feature_selection(run)
        if options.balance:
            _BALANCE_CLASSES.import_target("--balance")(run)
        model.classifier = train_classifier(run)
    if model.feature_version is not None:
        model.prototypes = train_prototypes(run)
    results = (
        compute_holdout_results(federation, model, options.holdout) if has_classifier and options.holdout else None
    )
    model.training = _build_report(run, results, has_classifier=has_classifier)
    return model


def start_run(federation: Federation, options: TrainingOptions, server_table: Table | None = None) -> TrainingRun:
    """Check `options` against the sites' policies, merge the sites' schemas, and split off the hold-out."""
    federation.check_policies(unmasked_option=options.find_unmasked_option())
    if options.screen:
        log.info("Screening: the hub sees each site's own replies, without masks.")
    schema = merge_schemas(federation.site_metadata, server_table)
    shared_columns = set(map(normalize_column_name, schema.columns))
    all_columns = {name for site in federation.site_metadata.values() for name in site.columns}
    if excluded_columns := sorted(name for name in all_columns if normalize_column_name(name) not in shared_columns):
        log.warning("Left out, because not every site has them: %s.", format_list(excluded_columns))
    partition = partition_rows(federation, schema, options.holdout, options.hub_seed)
    if server_table is not None:
        server_table = _exclude_test_rows(server_table, schema, partition, options)
    counts = partition.training_counts
    run = TrainingRun(federation, options, schema, counts[:-1], int(counts[-1]), partition.row_count, server_table)
    if len(partition.fingerprints):
        run.notes["repeated_fingerprints"] = partition.fingerprints.tolist()
    return run


def _exclude_test_rows(
    server_table: Table, schema: Schema, partition: HoldoutPartition, options: TrainingOptions
) -> Table:
    """Drop the hub's rows that a site would use as hold-out or validation rows, since a site may hold copies."""
    if server_table.labels is None:
        return server_table
    x = schema.encode_features(server_table.features)
    rows = EncodedRows(x, schema.encode_labels(server_table.labels), hash_rows(x, options.hub_seed))
    is_excluded = partition.is_held_out(rows)
    if options.target is not None:  # A class that no site has cannot be among the validation rows.
        fractions = options.validation * (partition.training_counts > 0)
        is_excluded |= is_validation_row(rows, fractions, partition.fingerprints)
    if is_excluded.all():
        raise UserError("Every row of --server-data belongs to the hold-out or validation rows. Give more rows.")
    if is_excluded.any():
        log.info("Left out %s rows of --server-data whose hash makes them test rows.", f"{is_excluded.sum():,}")
    return server_table.take(np.flatnonzero(~is_excluded))


def _check_classes(schema: Schema, options: TrainingOptions, *, has_novelty: bool) -> None:
    """Raise `UserError` unless the schema has the classes that the requested detectors need."""
    if has_novelty and schema.classes and not schema.benign:
        raise UserError(
            f"None of the classes ({format_list(schema.classes)}) is known to be benign, so there is no normal "
            "behaviour to learn. Name the benign ones with --benign, or add benign rows."
        )
    if len(schema.classes) < 2 and (options.method != "forest" or options.select or options.balance):
        raise UserError(
            f"--method, --select and --balance need rows of at least two classes, and these have {len(schema.classes)}."
            " Give --label for a table or --labels for captures, or omit those options."
        )


def _apply_feature_selection(run: TrainingRun) -> tuple[int, ...]:
    """Reduce the sites' training rows and `run.schema` to the selected columns, and return their indices."""
    columns = tuple(_SELECT_FEATURES.import_target("--select")(run))
    run.federation.retry_on_dropout(lambda: run.federation.sum(keep_columns, columns=np.array(columns)))
    run.schema = run.schema.select_columns(columns)
    return columns


def _build_report(run: TrainingRun, results: HoldoutResults | None, *, has_classifier: bool) -> TrainingReport:
    """Return the training report. It has no timestamp, so that equal runs give equal model files."""
    federation, options = run.federation, run.options
    return {
        "version": __version__,
        "method": options.method if has_classifier else "novelty",
        "seed": options.seed,
        "holdout_share": options.holdout,
        "options": {
            name: value
            for name, value in options.get_non_default_values().items()
            if isinstance(value, str | int | float | tuple)
        },
        "rows": run.row_count,
        "features": len(run.schema.columns),
        "sites": federation.sites,
        "left_out": federation.excluded_sites,
        "masked": federation.masks and len(federation.sites) > 1 and not options.find_unmasked_option(),
        "round_trips": federation.round_trips,
        "bytes_up": max(federation.uploaded_bytes.values(), default=0),
        "bytes_down": max(federation.downloaded_bytes.values(), default=0),
        "holdout": results,
        "history": run.history,
        **run.notes,
    }
