"""Federated training across machines: one hub and its sites, connected through NVIDIA FLARE's CellNet.

In: each site's traffic or tables, and the runs that `vedette.hub` requests. Out: a signed model at every site.

`hub` and `site` are the two services, and `transport` carries their messages. Both use the modules at this level:
`protocol` (message types), `invite` (the file with which a site joins) and `keys` (key formats and signatures).
"""
