"""Decoded packets in, flow records out.

`stream` is the entry point, and yields batches of `records.Records`. `flows` tracks connections and splits them into
time slices, `measure` computes the values that `features` declares, and `context` adds each host's recent activity.
`table` and `writer` convert records to tables and files. Time is always an argument, so a replayed file and a live
interface give the same records.
"""
