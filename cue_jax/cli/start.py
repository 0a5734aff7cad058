"""What every command does between reading its arguments and working."""

import logging

from cue_jax.cli.process import tune_process
from cue_jax.config.cluster import Cluster


def start(cluster: Cluster) -> bool:
    """Set up the process and join the other hosts. True on the host that shows results."""
    tune_process()
    from cue_jax.runtime import hosts

    hosts.join(cluster)
    if not hosts.is_primary():
        logging.getLogger("cue_jax").setLevel(logging.ERROR)
    return hosts.is_primary()
