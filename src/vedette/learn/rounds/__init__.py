"""Federated rounds. Input: a weight vector and a training step. Output: new weights and a `RoundResult` per round.

`loop` and `asynchronous` run the rounds, independently of the model. They use `sampling` to select sites, `exchange` to
transfer updates, `screening` to reject suspicious ones and `aggregation` to combine the rest.
"""
