"""Model training: a federation and options go in, and a model comes out.

`fit` runs the stages: it merges the sites' `schema`, encodes and splits their `rows`, fits the `novelty` detector,
applies feature `selection` and `balancing`, trains a classifier by one of the `methods`, and scores it on the
`holdout`. The result is a `model` with a `report`. Each federated step is defined beside the algorithm that calls it.
"""
