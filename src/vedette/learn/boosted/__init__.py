"""Federated gradient-boosted trees. With one seed they are identical however the rows are partitioned among sites.

In each round the sites compute their rows' `gradients` in fixed point, and `train` grows trees for every class from the
sums, with the forest's bins, histograms and split search. `predict` holds the trained model.
"""
