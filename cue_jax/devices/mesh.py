"""One mesh over every device of every host: weights are replicated and batches are split by rows."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from cue_jax.models.inputs import Batch

Tree = TypeVar("Tree")


class Devices:
    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        # Explicit axes would need a sharding spelled out for each gather and for CME's matrix of pairs.
        self.mesh = Mesh(np.array(devices or jax.devices()), ("data",), axis_types=(AxisType.Auto,))
        self.count = self.mesh.size
        self.platform = self.mesh.devices.flat[0].platform
        self.are_one_cpu = self.platform == "cpu" and self.count == 1
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.by_rows = NamedSharding(self.mesh, PartitionSpec("data"))

    def __str__(self) -> str:
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return f"{self.count} × {self.mesh.devices.flat[0].device_kind}{hosts}"

    @property
    def tokens_a_batch(self) -> int:
        """For prediction: enough to keep the devices busy, and on a CPU few enough to stay in its cache."""
        return self.count * (1024 if self.platform == "cpu" else 16_384)

    def replicate(self, tree: Tree) -> Tree:
        return _place(tree, self.replicated)

    def split(self, tree: Tree) -> Tree:
        return _place(tree, self.by_rows)

    def place_batch(self, batch: Batch) -> Batch:
        """Tokens are split. The few numbers for each example go everywhere, so any batch size divides."""
        return Batch(self.split(batch.tokens), *self.replicate(batch[1:]))


def _place(tree: Tree, sharding: NamedSharding) -> Tree:
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    # Every host holds the whole value. `device_put` would stop to check that they agree.
    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.sharding == sharding:
            return leaf
        value = np.asarray(leaf)
        return jax.make_array_from_callback(value.shape, sharding, lambda index: value[index])

    return jax.tree.map(place, tree)


def to_host(tree: Tree) -> Tree:
    """Copies in NumPy, which stay valid after the device's buffers are donated."""
    return jax.tree.map(np.array, tree)
