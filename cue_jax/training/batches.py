"""Which examples each training step sees, and how they are packed.

The plan is a pure function of the lengths and the seed, so the step number is the whole state of
the data iterator and every host builds the same batches. Usually examples are dealt so that all
batches hold about as many tokens: one or two shapes then fit them all with little padding. Batches
of similar lengths differ in their tokens, and take a few more shapes. Between epochs, examples of
equal length swap places and the batches change order.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.devices.shapes import round_up
from cue_jax.models.packing import Layout, Shape
from cue_jax.models.tokenizer import Tokenized

# Compiling a second shape takes about as long as this many steps.
_STEPS_A_COMPILATION = 25
_MOST_SHAPES, _MOST_SHAPES_BY_LENGTH = 2, 6
# A place in a batch that holds no example.
_EMPTY = -1


class TrainingPlan:
    """Every step's examples and their packing. With `groups`, each batch draws evenly from them.

    `parts` cuts each batch into that many steps, for gradient accumulation. With `by_length`, a batch holds
    examples of similar lengths.

    Batches are planned in ranks: an example's rank is its place in the order of group and length.
    Only which of several equal examples holds a rank changes from epoch to epoch.
    """

    def __init__(
        self,
        tokenized: Tokenized,
        batch_size: int,
        seed: int,
        *,
        groups: np.ndarray | None = None,
        parts: int = 1,
        by_length: bool = False,
    ) -> None:
        self.tokenized = tokenized
        self.seed = seed
        # A row for each example, and a column for each of its choices.
        self._lengths = lengths = tokenized.lengths
        self.batch_size = math.ceil(batch_size / parts)
        self.steps_per_epoch = parts * math.ceil(len(lengths) / batch_size)
        if groups is None:
            groups = np.zeros(len(lengths), int)
        self._sort_keys = (*-np.sort(lengths).T, -lengths.sum(-1), groups)
        self._cached_order = functools.lru_cache(1)(self._epoch_order)

        longest_first = -np.sort(-lengths)
        lengths_by_rank = longest_first[np.lexsort(self._sort_keys)]
        if by_length:
            self._ranks = _cut(np.sort(groups), self.steps_per_epoch)
        else:
            self._ranks = _deal(lengths_by_rank.sum(-1), self.steps_per_epoch)
        sizes = np.where(self._ranks[..., None] == _EMPTY, 0, lengths_by_rank[self._ranks])
        sizes = sizes.reshape(self.steps_per_epoch, -1)

        self.shapes = _choose_shapes(sizes, _MOST_SHAPES_BY_LENGTH if by_length else _MOST_SHAPES)
        self._rows = np.zeros_like(sizes)
        for shape in set(self.shapes):
            has_shape = np.array([batch_shape == shape for batch_shape in self.shapes])
            self._rows[has_shape] = _first_fit(sizes[has_shape], shape.length)

    def __call__(self, step: int) -> tuple[np.ndarray, Layout]:
        """The step's examples, and the layout of their sequences."""
        epoch, position = divmod(step, self.steps_per_epoch)
        examples_by_rank, batches = self._cached_order(epoch)
        batch = batches[position]
        ranks = self._ranks[batch]
        examples = examples_by_rank[ranks[ranks != _EMPTY]]

        # Rows were planned for each example's choices from the longest down.
        choices = self._lengths.shape[1]
        planned_rows = self._rows[batch].reshape(-1, choices)[: len(examples)]
        place_by_length = np.argsort(np.argsort(-self._lengths[examples]))
        rows = np.take_along_axis(planned_rows, place_by_length, -1)
        sequences = examples[:, None] * choices + np.arange(choices)[None]
        return examples, Layout(self.tokenized, sequences.ravel(), rows.ravel(), self.shapes[batch])

    def padding_ratio(self) -> float:
        """The number of tokens that are computed for each real one."""
        return sum(shape.rows * shape.length for shape in self.shapes) / len(self.tokenized.ids)

    def _epoch_order(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The example that holds each rank, and the order of the batches."""
        generator = np.random.default_rng([self.seed, epoch])
        tie_breaker = generator.permutation(len(self._lengths))
        return np.lexsort((tie_breaker, *self._sort_keys)), generator.permutation(self.steps_per_epoch)


class _Packing(NamedTuple):
    """How every batch packs into rows of one length. A batch that does not fit needs infinitely many."""

    length: int
    rows_needed: np.ndarray
    slots_needed: np.ndarray

    def holds(self, batches: np.ndarray) -> bool:
        return bool(np.isfinite(self.rows_needed[batches]).all())

    def shape(self, batches: np.ndarray) -> Shape:
        return Shape(int(self.rows_needed[batches].max()), self.length, int(self.slots_needed[batches].max()))


def _deal(sizes: np.ndarray, batches: int) -> np.ndarray:
    """Deal ranks to batches a round at a time, the round's largest to the emptiest batch."""
    ranks = np.full((batches, math.ceil(len(sizes) / batches)), _EMPTY)
    totals = np.zeros(batches, int)
    for turn, start in enumerate(range(0, len(sizes), batches)):
        dealt = start + np.argsort(-sizes[start : start + batches], kind="stable")
        takers = np.argsort(totals, kind="stable")[: len(dealt)]
        ranks[takers, turn] = dealt
        totals[takers] += sizes[dealt]
    return ranks


def _cut(groups_by_rank: np.ndarray, batches: int) -> np.ndarray:
    """Give each batch a stretch of ranks from each group. The first batch gets every group's longest examples."""
    _, starts, sizes = np.unique(groups_by_rank, return_index=True, return_counts=True)
    places_in_group = (np.arange(len(groups_by_rank)) - starts.repeat(sizes)) / sizes.repeat(sizes)
    ranks = np.full((batches, math.ceil(len(groups_by_rank) / batches)), _EMPTY)
    for batch, stretch in enumerate(np.array_split(np.argsort(places_in_group, kind="stable"), batches)):
        ranks[batch, : len(stretch)] = stretch
    return ranks


class _Lot(NamedTuple):
    """The batches that share a shape."""

    batches: np.ndarray
    shape: Shape

    @property
    def cost(self) -> float:
        return self.shape.cost * self.batches.sum()


def _choose_shapes(sizes: np.ndarray, most: int) -> list[Shape]:
    """Each batch's shape. Starting from one for all, smaller ones are split off while that repays compiling them."""
    packings = [_pack(sizes, length) for length in _row_lengths_to_try(sizes)]
    lots = [_cheapest(packings, np.ones(len(sizes), bool))]
    while len(lots) < most:
        splits = [_best_split(packings, lot) for lot in lots]
        best = int(np.argmax([saving for saving, _ in splits]))
        saving, parts = splits[best]
        if not saving:
            break
        lots[best : best + 1] = parts
    return [lots[number].shape for number in np.argmax([lot.batches for lot in lots], axis=0)]


def _cheapest(packings: Sequence[_Packing], batches: np.ndarray) -> _Lot:
    shapes = (packing.shape(batches) for packing in packings if packing.holds(batches))
    return _Lot(batches, min(shapes, key=lambda shape: shape.cost))


def _best_split(packings: Sequence[_Packing], lot: _Lot) -> tuple[float, list[_Lot]]:
    """The most that a further, smaller shape saves, and the lots that there then are."""
    least_cost, best = lot.cost, [lot]
    for packing in packings:
        for rows in np.unique(packing.rows_needed[lot.batches])[:-1]:
            is_small = lot.batches & (packing.rows_needed <= rows)
            small = packing.shape(is_small)
            large = _cheapest(packings, lot.batches & ~is_small)
            cost = small.cost * (is_small.sum() + _STEPS_A_COMPILATION) + large.cost
            if cost < least_cost:
                least_cost, best = cost, [_Lot(is_small, small), large]
    return lot.cost - least_cost, best


def _row_lengths_to_try(sizes: np.ndarray) -> list[int]:
    longest = np.maximum(sizes.max(-1), 1)
    lengths = {round_up(int(length), 8) for length in np.quantile(longest, [0.5, 0.75, 0.9, 0.97, 1])}
    lengths |= {length for length in (32, 40, 48, 56, 64, 80, 96, 128) if length > min(lengths)}
    lengths |= {round_up(int(longest.max() * factor), 8) for factor in (1.25, 1.5, 2)}
    return sorted(lengths)


def _pack(sizes: np.ndarray, length: int) -> _Packing:
    rows = _first_fit(np.minimum(sizes, length), length)
    rows_needed = np.where(sizes.max(-1) <= length, rows.max(-1) + 1, np.inf)
    sequences_in_row = np.zeros((len(sizes), rows.max() + 1), int)
    np.add.at(sequences_in_row, (np.arange(len(sizes))[:, None], rows), sizes > 0)
    return _Packing(length, rows_needed, sequences_in_row.max(-1))


def _first_fit(sizes: np.ndarray, length: int) -> np.ndarray:
    """Each sequence's row, by first-fit decreasing (Johnson, 1973), for all batches at once."""
    # First fit leaves at most one row half empty.
    most_rows = 2 * sizes.sum(-1).max() // length + 2
    free = np.full((len(sizes), most_rows), length, np.int32)
    batches = np.arange(len(sizes))
    rows = np.zeros_like(sizes)
    for sequence in np.argsort(-sizes, kind="stable").T:
        size = sizes[batches, sequence]
        row = (free >= size[:, None]).argmax(-1)
        rows[batches, sequence] = row
        free[batches, row] -= size
    return rows
