"""Gives jitted functions any number of rows, in few compiled shapes and bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cue_jax.data.packing import padded


def in_chunks(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Apply the function to a tree of arrays in pieces of one of two sizes, and join its outputs in NumPy."""
    count = len(jax.tree.leaves(arrays)[0])
    size = 16 if count <= 64 else 512

    def piece(start: int) -> Any:
        return jax.tree.map(lambda values: padded(values[start : start + size], size), arrays)

    parts = [function(piece(start)) for start in range(0, count, size)]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


def to_shared_size(arrays: Any) -> Any:
    """With rows of zeros up to a power of two, so that a fit and its folds are compiled once.

    Large arrays stay as they are: a copy would cost more than compiling again.
    """
    count = len(jax.tree.leaves(arrays)[0])
    size = max(1 << (count - 1).bit_length(), 128)
    return arrays if count > 4096 else jax.tree.map(lambda values: padded(values, size), arrays)
