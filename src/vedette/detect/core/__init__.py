"""The machinery that all rules share. It refers to no particular rule or kind of finding.

A flow record goes in and becomes a *flow context* (`flow_context`), which belongs to a *conversation*
(`conversations`). A rule that objects to the record reports a *hit* (`hits`): evidence for one *finding*, which is a
kind between a source and a target. Hits accumulate until their finding opens, unless the `allowlist` covers them
(`findings`). What comes out are *runs*: each summarises the hits of one open finding in one batch.

`rule` has the classes with which a rule declares itself, and `state` the shared constants and table columns.
`description`, `selector` and `counters` are the parts from which a rule builds its sentence, filter and count.
"""
