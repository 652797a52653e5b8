"""Frames in, decoded packets out: the application protocols, and the pipeline that calls every layer's parser.

`pipeline.PacketDecoder` is the entry point. `recognition` identifies a packet's protocol and direction, `framing`
splits its payload into messages, and `domains` hashes the registrable domain of a DNS name.

Each protocol is one module that declares a `spec.ProtocolSpec`, and one entry in `registry`. `services` adds the
services that are not decoded, and derives the names, roles and port ranks that the meter and the rules use.
"""
