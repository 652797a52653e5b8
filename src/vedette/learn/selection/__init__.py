"""Feature selection: a training run goes in, and the indices of the columns to keep come out.

`select` calls the selector that the options name: `elimination`, `cfs` (with `discretisation`), `correlation`, or a
`swarm` that minimises the k-NN `fitness`. Each receives only sums over the training rows.
"""
