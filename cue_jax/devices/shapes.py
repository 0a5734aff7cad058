"""Gives jitted functions any number of rows, in few compiled shapes and bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def next_power_of_two(value: int) -> int:
    """The least power of two that is not below the value."""
    return 1 << max(value - 1, 0).bit_length()


def counted_within(groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each item, the total size of the earlier items of its group."""
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(sizes[order]) - sizes[order]
    group_starts = np.searchsorted(groups[order], groups[order])
    result = np.empty_like(before)
    result[order] = before - before[group_starts]
    return result


def padded(values: np.ndarray, size: int) -> np.ndarray:
    """The values with rows of zeros added, up to `size`."""
    return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])


def in_chunks(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Apply the function to a tree of arrays in pieces of one of three sizes, and join its outputs in NumPy."""
    count = len(jax.tree.leaves(arrays)[0])
    size = 1 if count == 1 else 16 if count <= 64 else 512

    def piece(start: int) -> Any:
        return jax.tree.map(lambda values: padded(values[start : start + size], size), arrays)

    if count == size:
        return jax.tree.map(np.array, function(arrays))
    parts = [function(piece(start)) for start in range(0, count, size)]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


def to_shared_size(arrays: Any) -> Any:
    """A tree of arrays with rows of zeros up to one of a few sizes, so that a fit and its folds are compiled once.

    Large arrays stay as they are: a copy would cost more than compiling again.
    """
    count = len(jax.tree.leaves(arrays)[0])
    if count > 4096:
        return arrays
    size = min(max(next_power_of_two(count), 128), round_up(count, 512))
    return jax.tree.map(lambda values: padded(values, size), arrays)
