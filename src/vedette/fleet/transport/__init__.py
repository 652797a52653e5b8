"""Delivery of `Envelope`s between a hub and its sites over mutual TLS. Only this package imports NVIDIA FLARE.

`channel` is the interface, and `tcp_driver` overrides parts of FLARE's TCP driver.
"""
