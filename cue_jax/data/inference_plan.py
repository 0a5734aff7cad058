"""Packs sequences for prediction, where their order is free, into a few shapes from a short list."""

import bisect
import collections
from collections.abc import Sequence

import numpy as np

from cue_jax.data.packing import Layout, Shape
from cue_jax.data.tokenizer import Tokenized

_LONE = (8, 16, 32)
_SHORT = 64
_LONGER = (96, 128, 192, 256, 320, 384, 448, 512)
_TOKENS_A_SLOT, _MOST_SLOTS = 8, 64
# Compiling a second shape takes about as long as this many batches.
_BATCHES_A_COMPILATION = 4


def plan_inference(tokenized: Tokenized, tokens_a_batch: int, model_width: int, *, snug: bool = False) -> list[Layout]:
    """With `snug`, a lone short text gets a row near its length: a CPU pays for every token of padding."""
    lengths = np.diff(tokenized.bounds)
    if snug and len(lengths) == 1 and lengths[0] <= _LONE[-1]:
        return _plan(tokenized, lengths, [_LONE[bisect.bisect_left(_LONE, lengths[0])]], tokens_a_batch)
    # A text this long costs as much as a compilation, so it gets a row near its own length and stretches no other.
    own_tiers = sorted({_long_tier(length) for length in lengths[lengths > _LONGER[-1]].tolist()}, reverse=True)
    longest = int(lengths[lengths <= _LONGER[-1]].max(initial=0))
    fitting = [length for length in _LONGER if length >= longest][:4]
    options = [(_SHORT,)] if longest <= _SHORT else [tiers for long in fitting for tiers in ((long,), (long, _SHORT))]
    plans = [_plan(tokenized, lengths, (*own_tiers, *tiers), tokens_a_batch) for tiers in options]

    def cost(plan: list[Layout]) -> float:
        shapes = [layout.shape for layout in plan]
        # On a CPU, attention costs as much as the rest of a layer once a row is as long as the model is wide.
        work = sum(rows * length * (1 + length / model_width) for rows, length, _ in shapes)
        return work + _BATCHES_A_COMPILATION * tokens_a_batch * len(set(shapes))

    return min(plans, key=cost)


def _long_tier(length: int) -> int:
    """768, 1,024, 1,536, 2,048 and so on."""
    power = 1 << (length - 1).bit_length()
    return power * 3 // 4 if length <= power * 3 // 4 else power


def _slots(length: int) -> int:
    return min(length // _TOKENS_A_SLOT, _MOST_SLOTS)


def _plan(tokenized: Tokenized, lengths: np.ndarray, tiers: Sequence[int], tokens_a_batch: int) -> list[Layout]:
    waiting = collections.defaultdict(list)
    for sequence, size in enumerate(lengths.tolist()):
        waiting[size].append(sequence)
    sizes = sorted(waiting)

    def fill_row(length: int) -> list[int]:
        """Again and again, the longest sequence that still fits."""
        row: list[int] = []
        free = length
        while len(row) < _slots(length) and (index := bisect.bisect(sizes, free) - 1) >= 0:
            free -= sizes[index]
            row.append(waiting[sizes[index]].pop())
            if not waiting[sizes[index]]:
                del sizes[index]
        return row

    layouts = []
    for length, shorter in zip(tiers, [*tiers[1:], 0], strict=True):
        rows = []
        while sizes and sizes[-1] > shorter:
            rows.append(fill_row(length))
        # A few texts get a small batch; powers of two keep the shapes few.
        count = min(max(tokens_a_batch // length, 1), 1 << max(len(rows) - 1, 0).bit_length())
        for start in range(0, len(rows), count):
            batch = rows[start : start + count]
            numbers = np.repeat(np.arange(len(batch)), [len(row) for row in batch])
            layouts.append(Layout(tokenized, np.concatenate(batch), numbers, Shape(count, length, _slots(length))))
    return layouts
