"""Keeps a few batches in flight, so that the devices never wait for the host."""

import collections
import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jax import Array

from cue_jax.devices.mesh import Devices

LOOK_AHEAD = 2


def overlapped(calls: Iterable[Callable[[], Array]], devices: Devices) -> Iterator[np.ndarray]:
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


def _finished(call: Callable[[], Array]) -> np.ndarray:
    return np.asarray(call())
