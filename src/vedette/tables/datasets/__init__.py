"""The public data sets of `--dataset`. In: a name. Out: its `spec.DatasetSpec`, from `registry`."""
