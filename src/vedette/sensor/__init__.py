"""Traffic and a detector directory go into `watch.run_watch`. Incidents, alerts and health reports come out.

This package does the I/O around `vedette.detect`, which has none.

- `sources` opens captures, logs, record files and interfaces as batches of flow records.
- `loop` passes each batch to the detectors, and reloads the model, baseline and allowlist when they change.
- `own_traffic` excludes the sensor's own connections, and `input_progress` what a restarted site has already read.
- `baseline_training` learns a baseline, and `live_training` captures the records for `train --interface`.
"""
