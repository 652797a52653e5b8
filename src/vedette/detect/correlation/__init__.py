"""The rules' hits go into `correlator.Correlator`, and incident updates come out.

Hits with the same key form an `open_finding`, and related findings form an `open_incident`. `measurement` computes a
finding's period and count from the `history` of recent records, with the estimators in `change_points`. `packet_series`
collects the data for an incident's plot.

Attributes that end in `_at` are seconds on the engine's monotonic clock. `time`, `start` and `end` are Unix times.
"""
