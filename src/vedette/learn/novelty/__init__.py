"""Novelty detection: benign rows go in, and a detector that scores how unlike them a new row is comes out.

`train` is the hub's side of fitting it, and `steps` and `microaggregation` are the sites' side. `score` applies the
detector, in the coordinates that `space` defines.
"""
