"""Several processes that run one command together."""

import itertools
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from cue_jax.config.cluster import Cluster
from cue_jax.errors import InputError, require

_LOOPBACK = ("127.", "localhost:", "[::1]")
_polls = itertools.count()


def join(cluster: Cluster) -> None:
    if not cluster.distributed:
        return
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.process_count,
            cluster.process_id,
            # Detection asks cloud metadata servers, and the coordinator would listen on every interface.
            cluster_detection_method="deactivate" if cluster.coordinator else None,
            coordinator_bind_address=cluster.coordinator if (cluster.coordinator or "").startswith(_LOOPBACK) else None,
            heartbeat_timeout_seconds=cluster.heartbeat_seconds,
        )
    except ValueError as error:
        raise InputError(
            f"--distributed found no pod or Slurm job ({error}). Pass --coordinator, --process-count and --process-id."
        ) from error


def is_primary() -> bool:
    """Whether this process writes the logs and results."""
    return jax.process_index() == 0


def are_several() -> bool:
    return jax.process_count() > 1


def primary_says(value: bool) -> bool:
    """The primary's value, on every host. All hosts must call this, and wait for each other in it."""
    return bool(multihost_utils.broadcast_one_to_all(np.array(value, np.int32))) if are_several() else value


def on_primary(action: Callable[[], object]) -> None:
    """Act on the primary while the others wait. If it fails, so do they."""
    succeeded = False
    try:
        if is_primary():
            action()
        succeeded = True
    finally:
        agreed = primary_says(succeeded)
    require(agreed, "Process 0 could not go on; its message gives the cause.")


def preempted() -> bool:
    """True on every host at the same poll, once any of them has had SIGTERM. It does not wait."""
    return multihost_utils.reached_preemption_sync_point(next(_polls))
