"""Settings for a whole process. The command line makes them; importing the library does not."""

import ctypes
import gc
import os
import platform
import sys

import platformdirs

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_FEW_CORES = 16


def collect_garbage_seldom() -> None:
    """Importing and tracing make millions of objects that live on, and Python would walk them again and again."""
    gc.set_threshold(50_000, 10, 20)


def tune_process() -> None:
    """Keep freed memory between steps. Call it before JAX computes anything."""
    reuse_freed_memory()
    # transformers only reads tokenizers here, but would announce that without PyTorch no model can be used.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import jax

    # A step that waits in a CPU's queue already holds its scratch memory.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def keep_compiled_code(*, several_hosts: bool) -> None:
    import jax

    if several_hosts and jax.default_backend() == "cpu":
        # With JAX 0.12, a step that comes from the cache hangs between CPU hosts.
        jax.config.update("jax_enable_compilation_cache", False)
    # Only process 0 writes the cache. Hosts that do not share its folder would compile alone, and wait for it.
    if several_hosts or jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("cue_jax") / "xla"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home costs only time.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def keep_standard_output_for_results() -> None:
    """Gloo, which connects CPU hosts, prints to descriptor 1 from C++, into the results of `--out -` or `--json -`."""
    original = sys.__stdout__
    if original is None or sys.stdout is not original:
        return  # Closed, or already moved, as by an earlier command in this process.
    original.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=original.encoding, errors=original.errors)
    os.dup2(2, 1)


def reuse_freed_memory() -> None:
    """glibc hands a step's scratch memory back to the kernel, which zeroes it again for the next step.

    Only its main arena can keep blocks that large, and many cores would queue for one arena.
    """
    tuned_by_user = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and (os.cpu_count() or 1) <= _FEW_CORES and not tuned_by_user:
        mallopt = ctypes.CDLL(None).mallopt
        for setting, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
            mallopt(setting, value)
