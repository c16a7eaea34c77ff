"""The JAX options that training and prediction need. JAX is imported only when they are set."""

import functools

from pb_jax.system.allocator import keep_freed_memory
from pb_jax.system.resources import cache_dir


@functools.cache
def setup_jax() -> None:
    """Set JAX's options for the whole process, once. A compilation cache that the user chose stays."""
    keep_freed_memory()
    import jax

    # A queued CPU step would hold its own scratch memory, and gain nothing: the loader has its own threads.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)  # by default, only what takes a second
