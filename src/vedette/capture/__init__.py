"""Frame sources, and the parsers of the link, network and transport layers.

A source (`files`, `pipe`, `live`) yields `packet.FrameBatch`: a block of bytes with the position of each frame in it.
`reader`, `decompression`, `pcap` and `pcapng` read the file formats. The kernels in `link`, `wifi`, `network`,
`tunnels`, `duplicates` and `transport` each fill their fields of a `packet.PACKET`, and `protocols.pipeline` calls them
in order. They count invalid frames by reason, and never decide what is an attack.
"""
