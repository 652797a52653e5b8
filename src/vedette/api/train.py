"""`vedette.train`: train a model and a baseline, and write a detector directory."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from vedette.api.keywords import TrainKeywords, build_options
from vedette.api.results import TrainReport
from vedette.federation.simulation import Conduct, get_local_sites, simulate_federation
from vedette.federation.splits import partition_table
from vedette.learn.fit import fit_model
from vedette.learn.local_only import evaluate_local_models
from vedette.learn.methods import POOLED_METHODS
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions
from vedette.learn.report import HoldoutResults, RoundReport
from vedette.storage.versions import install_model
from vedette.support.arguments import validate_arguments
from vedette.support.errors import UserError
from vedette.support.files import lock_directory
from vedette.support.messages import escape_unprintable, log
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.sources import Inputs
from vedette.tables.table import Table


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`. `predict` and `evaluate` accept it in place of a detector directory."""

    model: Model
    report: TrainReport
    """The object that `train --json` prints."""

    @property
    def holdout(self) -> HoldoutResults | None:
        """The metrics on the held-out rows, or None if there are none."""
        return self.report["holdout"]

    @property
    def history(self) -> list[RoundReport]:
        """One entry per round, for a method that trains in rounds."""
        return self.report["history"]


@validate_arguments(ReadOptions, TrainingOptions)
def train(
    inputs: Inputs | None = None,
    out: str | Path | None = None,
    *,
    sites: int | None = None,
    split: str = "iid",
    site_column: str | None = None,
    site: Mapping[str, Inputs] | None = None,
    interface: str | Sequence[str] | None = None,
    duration: str | None = None,
    masks: bool = True,
    alone: int | None = None,
    conduct: Mapping[str, Conduct] | None = None,
    server_data: Inputs | None = None,
    **keywords: Unpack[TrainKeywords],
) -> TrainingResult:
    """Train on captures, logs, tables or data frames, and write the detector directory `out` if it is given.

    Args:
        inputs: The training data. Give exactly one of `inputs`, `site` and `interface`.
        sites: The number of simulated sites. By default, all rows form one site.
        split: How rows are partitioned: "iid", "dirichlet:ALPHA", "classes:K" or "entropy:basic|balanced|mixed".
        site_column: A column each of whose values becomes one site.
        site: Each site's own inputs, by site name.
        interface: One or more network interfaces to capture from, for `duration`, such as "24h".
        masks: Whether simulated sites use secure aggregation.
        alone: How many sites also train a model on their own rows alone, for comparison.
        conduct: The simulated behaviour of sites, by site name.
        server_data: The hub's own rows, on which a neural network is pretrained.
        keywords: The input options (`ReadOptions`) and the training options (`TrainingOptions`).
    """
    read_options, options = build_options(ReadOptions, keywords), build_options(TrainingOptions, keywords)
    options = replace(options, seed=options.hub_seed)
    if options.evaluate_on is not None and not isinstance(options.evaluate_on, Table):
        options = replace(options, evaluate_on=read_table(options.evaluate_on, read_options, subset="test"))
    _validate_sources(
        inputs, site, interface, duration, is_partitioned=sites is not None or site_column is not None, split=split
    )
    output_directory = None if out is None else Path(out)
    with ExitStack() as stack:
        if interface is not None:
            from vedette.sensor.live_training import capture_training_records

            if output_directory:  # Fail before a long capture if the directory is in use.
                stack.enter_context(lock_directory(output_directory, "train"))
            inputs = capture_training_records(interface, duration or "")
        if site_column is not None:
            read_options = replace(read_options, drop=(*read_options.drop, site_column))
        sources = (site or {}) if inputs is None else {"site": inputs}
        input_tables = {name: read_table(source, read_options) for name, source in sources.items()}
        excluded_columns = _log_excluded_columns(input_tables)
        if output_directory and interface is None:
            stack.enter_context(lock_directory(output_directory, "train"))
        for name, table in input_tables.items():
            if table.records is not None:
                from vedette.sensor.incident_examples import add_incident_examples
                from vedette.sensor.traffic_screening import screen_table

                directory = output_directory / "sites" / name if output_directory and site else output_directory
                table = screen_table(table, directory)
                has_verdicts = not site and site_column is None
                input_tables[name] = add_incident_examples(table, output_directory if has_verdicts else None)
        if output_directory and not site and site_column is None and input_tables["site"].records is not None:
            from vedette.storage.training_labels import apply_incident_labels

            input_tables["site"] = apply_incident_labels(input_tables["site"], output_directory)

        tables = (
            input_tables
            if site
            else partition_table(
                input_tables["site"], sites=sites, split=split, column=site_column, seed=options.hub_seed
            )
        )
        if not site:  # Incidents cannot be partitioned by row, so the first site holds all examples.
            tables = dict(tables) | {name: replace(tables[name], incident_examples=()) for name in list(tables)[1:]}
        federation = simulate_federation(tables, seed=options.seed, masks=masks, conduct=conduct)
        model = fit_model(federation, options, None if server_data is None else read_table(server_data, read_options))
        report: TrainReport = {**model.training, "classes": model.schema.classes, "columns_left_out": excluded_columns}
        if output_directory:
            report["out"] = _save_detector(output_directory, model, input_tables, has_site_inputs=bool(site))
    if len(federation.sites) > 1 and alone != 0 and report["holdout"] and report["holdout"]["rows"]:
        report["alone"] = evaluate_local_models(get_local_sites(federation), model.schema, options, alone)
    return TrainingResult(model, report)


def _validate_sources(
    inputs: object,
    site: Mapping[str, Inputs] | None,
    interface: object,
    duration: object,
    *,
    is_partitioned: bool,
    split: str,
) -> None:
    """Raise UserError if these arguments of `train` conflict. `is_partitioned` means `sites` or `site_column`."""
    if (inputs is not None) + bool(site) + (interface is not None) != 1:
        raise UserError("Give one thing to learn from: input files, or --site NAME=PATH for each site, or --interface.")
    if (interface is None) != (duration is None):
        raise UserError("--interface and --for go together, as in: --interface eth0 --for 24h")
    if site and is_partitioned:
        raise UserError("--site already says which site has which rows. Leave out --sites and --site-column.")
    if split != "iid" and not is_partitioned:
        raise UserError(f"--split {split} needs sites to partition the rows between. Add --sites N.")
    for name in site or ():
        if not re.fullmatch(r"\w[\w .-]{0,63}", name):
            raise UserError(f"{name!r} cannot name a site. Use up to 64 letters, digits, spaces, dots and hyphens.")


def _log_excluded_columns(tables: Mapping[str, Table]) -> dict[str, str]:
    """Log the input columns that are not used as features, and return the reason for each."""
    excluded = {column: reason for table in tables.values() for column, reason in table.excluded_columns.items()}
    columns_by_reason: dict[str, list[str]] = {}
    for column, reason in excluded.items():
        columns_by_reason.setdefault(reason, []).append(column)
    for reason, columns in columns_by_reason.items():
        log.info(
            "Left out of the features (%s): %s.", escape_unprintable(reason), escape_unprintable(", ".join(columns))
        )
    return excluded


def _save_detector(directory: Path, model: Model, tables: Mapping[str, Table], *, has_site_inputs: bool) -> str | None:
    """Write `model` to `directory`, with a baseline if `tables` are traffic. Return the path, or None if not saved.

    With `has_site_inputs`, each site whose input is traffic also gets the detector directory `sites/NAME`.
    """
    if not model.is_shareable:
        log.warning(
            "Nothing was saved: %s are for comparison only, as some are their training rows.", ", ".join(POOLED_METHODS)
        )
        return None
    model_bytes = model.to_bytes()
    traffic_tables = {name: table for name, table in tables.items() if table.records is not None}
    tables_by_directory = {directory: list(traffic_tables.values())}
    if has_site_inputs:
        tables_by_directory |= {directory / "sites" / name: [table] for name, table in traffic_tables.items()}
    for site_directory, site_tables in tables_by_directory.items():
        baseline = None
        if site_tables:
            from vedette.meter.log_clock import merge_in_time_order
            from vedette.sensor.baseline_training import learn_baseline
            from vedette.storage.training_labels import find_benign_rows

            benign_records = merge_in_time_order(
                table.records.take(find_benign_rows(table)) for table in site_tables if table.records is not None
            )
            baseline = learn_baseline(benign_records, model)
        install_model(site_directory, model_bytes, baseline)
    return str(directory)
