"""`jax.jit` with Vedette's compiler options, and a persistent cache in the kernel cache directory."""

import os
from contextlib import suppress
from functools import partial

import jax

from vedette.kernels.jit import get_cache_directory

# By default, XLA uses only 256 bits of each AVX-512 register. Other processors ignore this option.
jit = partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})

# A program that imports Vedette may have configured its own cache directory.
if jax.config.jax_compilation_cache_dir is None:
    with suppress(OSError):
        (_cache_directory := get_cache_directory() / "jax").mkdir(parents=True, exist_ok=True)
        if os.access(_cache_directory, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(_cache_directory))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
