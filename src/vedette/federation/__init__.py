"""Federated computation: the sites' rows go in, and totals or per-site replies come out.

An algorithm runs code at the sites through `Federation.sum` and `Federation.each`. That code is a *step* (`steps`): a
registered function of one site's rows. The hub (`hub`) sends `messages` over a transport, which encodes them with
`wire` if it crosses machines. Each site (`worker`) enforces its owner's policy, runs the step, and masks the reply for
secure aggregation (`masking`). `simulation` is the in-process transport, and `splits` partitions one table among
simulated sites.
"""
