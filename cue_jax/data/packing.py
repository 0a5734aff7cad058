"""Lays sequences out in rows of one compiled shape."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from cue_jax.data.tokenizer import Tokenized
from cue_jax.models.inputs import PADDING, Batch, Tokens


class Shape(NamedTuple):
    rows: int
    length: int
    slots: int

    @property
    def cost(self) -> float:
        """Roughly the work, in tokens: attention grows with the row, and each slot is a last-layer query."""
        return self.rows * (self.length * (1 + self.length / 1024) + self.slots / 6)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def counted_within(groups: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each item, the total size of the earlier items of its group."""
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(sizes[order]) - sizes[order]
    result = np.empty_like(before)
    result[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return result


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which row each of some sequences goes in. Within a row they follow each other in this order."""

    tokenized: Tokenized
    sequences: np.ndarray
    rows: np.ndarray
    shape: Shape

    def for_devices(self, count: int) -> "Layout":
        """With empty rows added until they divide among the devices. No sequence moves."""
        return dataclasses.replace(self, shape=self.shape._replace(rows=round_up(self.shape.rows, count)))

    @functools.cached_property
    def slots(self) -> np.ndarray:
        return counted_within(self.rows, np.ones_like(self.rows))

    @property
    def places(self) -> np.ndarray:
        """Each sequence's index into (rows, slots), flattened."""
        return self.rows * self.shape.slots + self.slots

    @functools.cached_property
    def _by_token(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sequence's start in its row; each token's sequence and position."""
        lengths = self.tokenized.bounds[self.sequences + 1] - self.tokenized.bounds[self.sequences]
        owners = np.repeat(np.arange(len(lengths)), lengths)
        return (
            counted_within(self.rows, lengths),
            owners,
            np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners],
        )

    def token_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each token's index in `tokenized`, and into (rows, length), flattened."""
        starts, owners, positions = self._by_token
        sources = self.tokenized.bounds[self.sequences][owners] + positions
        return sources, (self.rows * self.shape.length + starts)[owners] + positions

    def tokens(self) -> Tokens:
        """In NumPy, for the caller to place on its devices."""
        (starts, owners, positions), (sources, targets) = self._by_token, self.token_indices()
        rows, length, slots = self.shape

        def spread(values: np.ndarray, where: np.ndarray, width: int, padding: int = 0) -> Any:
            grid = np.full(rows * width, padding, bool if values.dtype == bool else np.int32)
            grid[where] = values
            return grid.reshape(rows, width)

        return Tokens(
            ids=spread(self.tokenized.ids[sources], targets, length),
            segments=spread(self.tokenized.segments[sources], targets, length),
            positions=spread(positions, targets, length),
            slots=spread(self.slots[owners], targets, length, PADDING),
            typed=spread(self.tokenized.typed[sources], targets, length),
            starts=spread(starts, self.places, slots),
        )

    def batch(self, labels: np.ndarray, size: int, notes: np.ndarray | None = None) -> Batch:
        """The sequences as `len(labels)` examples, padded to `size`."""
        places = self.places.reshape(len(labels), self.tokenized.choices).astype(np.int32)
        by_example = places, labels.astype(np.int32), np.ones(len(labels), bool), notes
        return Batch(self.tokens(), *jax.tree.map(lambda values: padded(values, size), by_example))


def padded(values: np.ndarray, size: int) -> np.ndarray:
    """With rows of zeros added, up to `size`."""
    return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])
