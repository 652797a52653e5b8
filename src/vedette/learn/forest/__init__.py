"""The federated random forest. With one seed it is identical however the rows are partitioned among sites.

`sampling` decides which rows each tree uses, and `bins` and `edges` quantise the values. `grow` then adds one level to
all trees per round trip: the `frontier` of open nodes is laid out as a `level`, the sites fill its `histogram`, `split`
finds the best cuts in the total, and `validation` checks the counts. `disputes` compares the sites' labels for
screening. `predict` holds the trained forest, and imports none of the training modules.
"""
