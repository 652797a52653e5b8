"""Neural network methods. Input: a `TrainingRun`. Output: a trained `Network`.

* `architecture` lays out the weights, which are transferred as one vector; `layers` and `lstm` are the forward passes.
* `minibatch` minimises one of the `objectives` with Optax, `steps` runs it at a site, and `train` runs the rounds.
* `cascade` trains with the full-batch `optimisers`, on the sums in `autoencoder` and `equations`.
* `history` records each round, `generator` synthesises rows for balancing, and `predict` runs a stored network.
"""
