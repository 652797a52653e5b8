"""What compiled code is built from. Nothing here depends on a protocol or a detector.

`jit` compiles and caches a kernel. `primitives` has the decorators, byte readers and hash functions that kernels use,
and `hash_table` their fixed-capacity tables.
"""
