"""What every command does between reading its arguments and working."""

import logging

from cue_jax.cli.process import tune_process
from cue_jax.config.cluster import Cluster


def start(cluster: Cluster) -> bool:
    """Set up the process and join the other hosts. True on the host that shows results."""
    tune_process()
    import jax

    from cue_jax.devices import hosts

    hosts.join(cluster)
    if hosts.are_several() and jax.default_backend() == "cpu":
        # With JAX 0.12, a step that comes from the cache hangs between CPU hosts.
        jax.config.update("jax_enable_compilation_cache", False)
    if not hosts.is_primary():
        logging.getLogger("cue_jax").setLevel(logging.ERROR)
    return hosts.is_primary()
