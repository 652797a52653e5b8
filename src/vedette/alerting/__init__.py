"""Incident updates go in, through `dispatch.Dispatcher`. Stored incidents and delivered alerts come out.

- `eve` converts an incident to an alert: the EVE record that every output receives. `cef` formats it for syslog.
- Alerts wait in the outbox of `site.db`, or in a `buffer` in memory while the database cannot be written.
- `delivery` has one worker per output, which passes the alerts to that output's sink and retries after a failure.
- `sink` is the interface of a sink, and `sinks` has one module per output type.
"""
