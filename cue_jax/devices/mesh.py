"""One mesh over every device of every host: weights are replicated and batches are split by rows."""

import collections
import concurrent.futures
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import threadpoolctl
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

# How many calls may be in flight while the oldest one's result is awaited.
LOOK_AHEAD = 2

Tree = TypeVar("Tree")
# A batch whose first field holds the tokens.
_AnyBatch = TypeVar("_AnyBatch", bound=NamedTuple)


class Devices:
    """A data-parallel mesh, by default over every device."""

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
        """The size of a batch in prediction: enough to keep the devices busy, but within a CPU's cache."""
        return self.count * (1024 if self.platform == "cpu" else 16_384)

    def replicate(self, tree: Tree) -> Tree:
        return _place(tree, self.replicated)

    def split(self, tree: Tree) -> Tree:
        return _place(tree, self.by_rows)

    def place_batch(self, batch: _AnyBatch) -> _AnyBatch:
        """Split the tokens. The few numbers for each example go everywhere, so any batch size divides."""
        tokens, *by_example = batch
        return batch._make([self.split(tokens), *self.replicate(by_example)])


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """Limit BLAS to one thread. At a calibrator's sizes a second hardly helps, and on a busy machine it stalls."""
    return _blas_libraries().limit(limits=1, user_api="blas")


def to_host(tree: Tree) -> Tree:
    """Copies in NumPy, which stay valid after the device's buffers are donated."""
    return jax.tree.map(np.array, tree)


def overlapped(calls: Iterable[Callable[[], ArrayLike]], devices: Devices) -> Iterator[np.ndarray]:
    """The results of independent jitted calls, in order.

    A CPU runs one thread's calls one after another, with cores idle between operations, so there each call in
    flight has a thread. Several devices need their calls in one order.
    """
    running: collections.deque[Callable[[], np.ndarray]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(LOOK_AHEAD) as threads:
        for call in calls:
            if devices.are_one_cpu:
                running.append(threads.submit(_finished, call).result)
            else:
                running.append(functools.partial(np.asarray, call()))
            if len(running) > LOOK_AHEAD:
                yield running.popleft()()
        yield from (result() for result in running)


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


def _finished(call: Callable[[], ArrayLike]) -> np.ndarray:
    return np.asarray(call())


@functools.cache
def _blas_libraries() -> threadpoolctl.ThreadpoolController:
    # Finding them reads the process's memory map, which grows with every compiled function.
    import scipy.linalg  # noqa: F401 (JAX and SciPy's optimisers use its BLAS, which has to be loaded to be found)

    return threadpoolctl.ThreadpoolController()
