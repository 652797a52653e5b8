"""Readers of tabular input. In: CSV, Parquet, data frames, Zeek and Suricata logs, and captures. Out: a `Table`.

`read` has the entry points. `loading` turns inputs into one frame: `files` opens them, `sources` dispatches by format
to `delimited` or `logs`, and `label_spans` labels flow records. `column_selection` then separates labels and features
from the columns that `column_roles` identifies as metadata. `cells` and `class_names` normalize values.

`datasets` describes the public data sets, `logs.LogStream` streams flow records from logs, and `audit` reports leakage
and other defects of a table.
"""
