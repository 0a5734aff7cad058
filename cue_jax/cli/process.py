"""Settings for a whole process. The command line makes them; importing the library does not."""

import ctypes
import gc
import logging
import os
import platform
import sys
from typing import TYPE_CHECKING

import platformdirs

from cue_jax.cli.signals import stop_with_the_other_hosts, waiting_for_hosts

# `cue-jax --help` imports this module, so whatever needs JAX is imported where it is used.
if TYPE_CHECKING:
    from cue_jax.devices.hosts import Cluster

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_MOST_CORES_FOR_ONE_ARENA = 16


def start(cluster: "Cluster") -> bool:
    """Set up the process for a command, and join the other hosts. True on the host that shows results."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    tune_process()
    # After a damaged checkpoint, Orbax leaves a failed task for each array, and asyncio would print every traceback.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    from cue_jax.devices import hosts

    if cluster.distributed:
        with waiting_for_hosts():
            hosts.join(cluster)
    if hosts.are_several():
        stop_with_the_other_hosts()
        _keep_standard_output_for_results()
    keep_compiled_code(several_hosts=hosts.are_several())
    if not hosts.is_primary():
        logging.getLogger("cue_jax").setLevel(logging.ERROR)
    return hosts.is_primary()


def collect_garbage_seldom() -> None:
    # Importing and tracing make millions of objects that live on, and Python would walk them again and again.
    gc.set_threshold(50_000, 10, 20)


def pause_garbage_collection() -> None:
    """Stop collecting until `start`, by when the large libraries have been imported."""
    gc.disable()


def skip_last_garbage_collection() -> None:
    # Python would walk and free every module's objects as it exits, which is a tenth of a short command.
    gc.freeze()
    gc.enable()


def tune_process() -> None:
    """Keep freed memory between steps. Call it before JAX computes anything."""
    reuse_freed_memory()
    # transformers only reads tokenizers here, but would announce that without PyTorch no model can be used.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import jax

    # A step that waits in a CPU's queue already holds its scratch memory.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def keep_compiled_code(*, several_hosts: bool) -> None:
    """Cache compiled code in the user's cache folder, unless JAX has been given another."""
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


def reuse_freed_memory() -> None:
    """Stop glibc handing a step's scratch memory back to the kernel, which would zero it again for the next step.

    Only its main arena can keep blocks that large, and many cores would queue for one arena.
    """
    tuned_by_user = any(name.startswith("MALLOC_") for name in os.environ)
    cores = os.cpu_count() or 1
    if platform.libc_ver()[0] != "glibc" or cores > _MOST_CORES_FOR_ONE_ARENA or tuned_by_user:
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _keep_standard_output_for_results() -> None:
    """Send whatever else is written to descriptor 1 to standard error.

    Gloo, which connects CPU hosts, prints there from C++, into the results of `--out -` or `--json -`.
    """
    original = sys.__stdout__
    if original is None or sys.stdout is not original:
        return  # Closed, or already moved, as by an earlier command in this process.
    original.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=original.encoding, errors=original.errors)
    os.dup2(2, 1)
