"""`vedette.audit`: find the properties of a table that would inflate the scores of a model."""

from collections import Counter
from dataclasses import replace
from typing import Unpack

from vedette.api.keywords import ReadKeywords, build_options
from vedette.support.arguments import validate_arguments
from vedette.tables.audit import Audit, audit_table
from vedette.tables.column_selection import build_table
from vedette.tables.labels import extract_labels
from vedette.tables.leakage import MAX_ROWS_PER_CLASS
from vedette.tables.loading import load_inputs
from vedette.tables.options import ReadOptions
from vedette.tables.sources import Inputs


@validate_arguments(ReadOptions)
def audit(inputs: Inputs, **options: Unpack[ReadKeywords]) -> Audit:
    """Find duplicates, equal rows with different labels, class imbalance, identifier columns and label leakage.

    `inputs` are paths or data frames, and `options` are the input options, such as `label` and `dataset`.
    """
    read_options = build_options(ReadOptions, options)
    table = build_table(load_inputs(inputs, read_options, as_flows=False), read_options)
    label = table.read_options.label
    if label is None or table.records is not None:
        return audit_table(table, table.features, None)
    # Parsing normalizes how each value is spelled, which can hide a leak. So a sample is read again verbatim.
    sample_options = replace(table.read_options, per_class=MAX_ROWS_PER_CLASS)
    verbatim_frame = load_inputs(
        inputs, sample_options, as_flows=False, published=True, is_verbatim=lambda name: True
    ).frame
    return audit_table(table, verbatim_frame, extract_labels(verbatim_frame, label, Counter()))
