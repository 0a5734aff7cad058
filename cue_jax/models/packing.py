"""Sequence packing: several texts share a row, and rows come in a few compiled shapes.

Krell et al., 2021: https://arxiv.org/abs/2107.02027
"""

import bisect
import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cue_jax.devices.shapes import counted_within, next_power_of_two, padded, round_up
from cue_jax.functional.masking import are_distributions
from cue_jax.models.inputs import PADDING, Batch, Tokens
from cue_jax.models.tokenizer import Tokenized

# The lengths that a row may have: for a lone short text, for short texts, and for the others.
_LONE_LENGTHS = (8, 16, 32)
_SHORT_LENGTH = 64
_USUAL_LENGTHS = (96, 128, 192, 256, 320, 384, 448, 512)
_TOKENS_A_SLOT = 8
_MOST_SLOTS = 64
# Compiling a second shape takes about as long as this many batches.
_BATCHES_A_COMPILATION = 4


class Shape(NamedTuple):
    """The size of a batch: its rows, the tokens in a row, and the most texts that a row can hold."""

    rows: int
    length: int
    slots: int

    @property
    def cost(self) -> float:
        """Roughly the work, in tokens: attention grows with the row, and each slot is a last-layer query."""
        return self.rows * (self.length * (1 + self.length / 1024) + self.slots / 6)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which row each of some sequences goes in. Within a row they follow each other in this order."""

    tokenized: Tokenized
    sequences: np.ndarray
    rows: np.ndarray
    shape: Shape

    def for_devices(self, count: int) -> "Layout":
        """The layout with empty rows added until they divide among the devices. No sequence moves."""
        if self.shape.rows % count == 0:
            return self
        return dataclasses.replace(self, shape=self.shape._replace(rows=round_up(self.shape.rows, count)))

    @functools.cached_property
    def slots(self) -> np.ndarray:
        """Each sequence's number within its row."""
        return counted_within(self.rows, np.ones_like(self.rows))

    @property
    def places(self) -> np.ndarray:
        """Each sequence's index into (rows, slots), flattened."""
        return self.rows * self.shape.slots + self.slots

    def token_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each token's index in `tokenized`, and into (rows, length), flattened."""
        starts, owners, positions = self._by_token
        sources = self.tokenized.bounds[self.sequences][owners] + positions
        targets = (self.rows * self.shape.length + starts)[owners] + positions
        return sources, targets

    def tokens(self) -> Tokens:
        """The packed rows in NumPy, for the caller to place on its devices."""
        starts, owners, positions = self._by_token
        sources, targets = self.token_indices()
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
        where = np.ones(len(labels), bool)
        labels = labels.astype(np.float32 if are_distributions(labels) else np.int32)
        by_example = (places, labels, where, notes)
        return Batch(self.tokens(), *jax.tree.map(lambda values: padded(values, size), by_example))

    @functools.cached_property
    def _by_token(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sequence's start in its row; each token's sequence, and its position in that."""
        bounds = self.tokenized.bounds
        lengths = bounds[self.sequences + 1] - bounds[self.sequences]
        starts = counted_within(self.rows, lengths)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        first_tokens = np.cumsum(lengths) - lengths
        positions = np.arange(len(owners)) - first_tokens[owners]
        return starts, owners, positions


def plan_inference(tokenized: Tokenized, tokens_a_batch: int, model_width: int, *, snug: bool = False) -> list[Layout]:
    """Pack every sequence into batches, with the row lengths that cost least to compile and run.

    With `snug`, a lone short text gets a row near its length: a CPU pays for every token of padding.
    """
    lengths = np.diff(tokenized.bounds)
    if snug and len(lengths) == 1 and lengths[0] <= _LONE_LENGTHS[-1]:
        row_length = next(length for length in _LONE_LENGTHS if length >= lengths[0])
        return _pack(tokenized, lengths, [row_length], tokens_a_batch)

    # A text this long costs as much as a compilation, so it gets a row near its length and stretches no other.
    is_long = lengths > _USUAL_LENGTHS[-1]
    long_rows = sorted({_long_row_length(length) for length in lengths[is_long].tolist()}, reverse=True)
    options = _row_length_options(int(lengths[~is_long].max(initial=0)))
    plans = [_pack(tokenized, lengths, [*long_rows, *option], tokens_a_batch) for option in options]

    def cost(plan: list[Layout]) -> float:
        shapes = [layout.shape for layout in plan]
        # On a CPU, attention costs as much as the rest of a layer once a row is as long as the model is wide.
        work = sum(rows * length * (1 + length / model_width) for rows, length, _ in shapes)
        return work + _BATCHES_A_COMPILATION * tokens_a_batch * len(set(shapes))

    return min(plans, key=cost)


def _row_length_options(longest: int) -> list[list[int]]:
    """The four shortest row lengths that hold the longest text, each with and without rows for short texts."""
    if longest <= _SHORT_LENGTH:
        return [[_SHORT_LENGTH]]
    fitting = [length for length in _USUAL_LENGTHS if length >= longest]
    options = []
    for length in fitting[:4]:
        options += [[length], [length, _SHORT_LENGTH]]
    return options


def _long_row_length(length: int) -> int:
    """The first of 768, 1,024, 1,536, 2,048 and so on that holds this many tokens."""
    power = next_power_of_two(length)
    return power * 3 // 4 if length <= power * 3 // 4 else power


def _slots_in(row_length: int) -> int:
    return min(row_length // _TOKENS_A_SLOT, _MOST_SLOTS)


def _pack(tokenized: Tokenized, lengths: np.ndarray, row_lengths: Sequence[int], tokens_a_batch: int) -> list[Layout]:
    """Fill rows of each length, from the longest down, until the next length holds every sequence that is left."""
    waiting = collections.defaultdict(list)
    for sequence, size in enumerate(lengths.tolist()):
        waiting[size].append(sequence)
    sizes = sorted(waiting)

    def fill_row(length: int) -> list[int]:
        """Take the longest sequence that still fits, until none does."""
        row: list[int] = []
        free = length
        while sizes and sizes[0] <= free and len(row) < _slots_in(length):
            index = bisect.bisect(sizes, free) - 1
            size = sizes[index]
            row.append(waiting[size].pop())
            free -= size
            if not waiting[size]:
                del sizes[index]
        return row

    layouts = []
    for length, next_length in itertools.pairwise([*row_lengths, 0]):
        rows = []
        while sizes and sizes[-1] > next_length:
            rows.append(fill_row(length))
        # A few texts get a small batch; powers of two keep the shapes few.
        rows_a_batch = min(max(tokens_a_batch // length, 1), next_power_of_two(len(rows)))
        shape = Shape(rows_a_batch, length, _slots_in(length))
        for start in range(0, len(rows), rows_a_batch):
            batch = rows[start : start + rows_a_batch]
            row_numbers = np.repeat(np.arange(len(batch)), [len(row) for row in batch])
            layouts.append(Layout(tokenized, np.concatenate(batch), row_numbers, shape))
    return layouts
