"""Finds, reads and splits a study's data sets, and describes how they differ from the complete ones."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from vedette.studies.plan import ComputeBudget, DatasetCase, Study
from vedette.studies.prepare import DatasetSplit, filter_rows, get_labels
from vedette.studies.results import DatasetDescription, SplitDescription
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.tables.datasets.registry import get_dataset
from vedette.tables.options import ReadOptions
from vedette.tables.read import read_table
from vedette.tables.table import Table

MAX_CLASS_ROWS = 100_000
"""The maximum number of rows per class that the tiny and reduced budgets read."""
MIN_ROWS = 100
MIN_TEST_ROWS = 10
"""The report lists each class with fewer test rows than this."""


def find_dataset_files(names: Iterable[str], data_directory: Path) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the files of each data set in `names` that is present, and a sentence for each that is missing."""
    if not data_directory.is_dir():
        raise UserError(f"--data {data_directory} is not a directory. Give the directory that contains the data sets.")
    found = {name: get_dataset(name).find_files(data_directory) for name in names}
    absent = [get_dataset(name) for name, files in found.items() if not files]
    missing = [f"{spec.title} is missing. It is published by {spec.source}" for spec in absent]
    if len(absent) == len(found):
        raise UserError(
            "\n".join([f"{data_directory} holds no data of this study. Download it, and unpack it there.", *missing])
        )
    for sentence in missing:
        log.warning("%s", sentence)
    return {name: files for name, files in found.items() if files}, missing


def _read_dataset(name: str, files: list[Path], max_class_rows: int, *, audited: bool) -> Table:
    table = read_table(files, ReadOptions(dataset=name, per_class=max_class_rows), published=not audited, subset="all")
    if table.labels is not None:
        table = filter_rows(table, table.labels.is_not_null())
    if table.labels is None or table.labels.n_unique() < 2 or len(table) < MIN_ROWS:
        raise UserError(
            f"{format_list(files, 3)}: a study needs at least {MIN_ROWS} labelled rows of two or more classes. "
            f"Get the whole of {get_dataset(name).title} from {get_dataset(name).source}"
        )
    return table


def _count_class_rows(table: Table) -> dict[str, int]:
    return dict(sorted(get_labels(table).value_counts().rows()))


def _describe_dataset(name: str, table: Table) -> DatasetDescription:
    spec, class_counts = get_dataset(name), _count_class_rows(table)
    rows = len(table) + sum(count for reason, count in table.read_counts.items() if reason.startswith("rows beyond"))
    caveats = []
    if rows < 0.95 * spec.row_count:
        caveats.append(
            f"This is a sample: {rows:,} of about {spec.row_count:,} rows. No figure on it is the paper's figure."
        )
    if spec.class_count and len(class_counts) < spec.class_count:
        caveats.append(
            f"It has {len(class_counts)} classes ({', '.join(class_counts)}), and the whole set has {spec.class_count}."
        )
    if rows > len(table):
        caveats.append(
            f"Only {max(class_counts.values()):,} random rows of each large class were read, which evens them out."
        )
    return {
        "title": spec.title,
        "source": spec.source,
        "rows": rows,
        "classes": class_counts,
        "caveats": caveats,
        "splits": [],
    }


def _describe_split(case: DatasetCase, table: Table, split: DatasetSplit) -> SplitDescription:
    train_counts, test_counts = _count_class_rows(split.train), _count_class_rows(split.test)
    if len(train_counts) < 2 or not test_counts:
        raise UserError(f"{get_dataset(case.dataset).title} has too few distinct rows to split. Give more of it.")
    return {
        "protocol": case.protocol,
        "variant": case.variant,
        "training_rows": len(split.train),
        "balanced_rows": None if split.balanced is None else len(split.balanced),
        "test_rows": len(split.test),
        "columns": split.train.features.width,
        "left_out": table.excluded_columns,
        "thin": {name: test_counts.get(name, 0) for name in train_counts if test_counts.get(name, 0) < MIN_TEST_ROWS},
    }


def prepare_cases(
    study: Study, cases: Iterable[DatasetCase], files: dict[str, list[Path]], budget: ComputeBudget, seed: int
) -> tuple[dict[DatasetCase, DatasetSplit], dict[str, DatasetDescription]]:
    """Return the split of each of `cases`, and the description of each data set by name."""
    splits: dict[DatasetCase, DatasetSplit] = {}
    descriptions: dict[str, DatasetDescription] = {}
    max_class_rows = study.max_class_rows if budget.name == "full" else MAX_CLASS_ROWS
    for (name, audited), dataset_cases in groupby(dict.fromkeys(cases), lambda case: (case.dataset, case.is_audited)):
        table = _read_dataset(name, files[name], max_class_rows, audited=audited)
        descriptions.setdefault(name, _describe_dataset(name, table))
        for case in dataset_cases:
            splits[case] = study.prepare_split(table, case, budget, np.random.default_rng(seed))
            descriptions[name]["splits"].append(_describe_split(case, table, splits[case]))
    return splits, descriptions
