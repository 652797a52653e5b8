"""Batches of flow records go into `detectors.Detectors`, and incident updates come out. This package does no I/O.

Three detectors report *findings*: the rules, which compare traffic with the site's `baseline`, and the shared model's
novelty score and classifier.

- `scoring` applies the model. `engine` runs the `rules`, which are built on `core`, and emits *hits*.
- `correlation` groups hits into findings, and findings into the incidents that `incident` defines.
- `inventory` lists the devices and conversations in the engine's tables.
"""
