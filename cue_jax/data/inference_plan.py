"""Packs sequences for prediction, where their order is free, into at most two shapes from a short list."""

import bisect
import collections
from collections.abc import Sequence

import numpy as np

from cue_jax.data.packing import Layout, Shape, round_up
from cue_jax.data.tokenizer import Tokenized

_SHORT = 64
_LONGER = (96, 128, 192, 256, 320, 384, 448, 512)
_TOKENS_A_SLOT = 8
# Compiling a second shape takes about as long as this many batches.
_BATCHES_A_COMPILATION = 4


def plan_inference(tokenized: Tokenized, tokens_a_batch: int, model_width: int) -> list[Layout]:
    lengths = np.diff(tokenized.bounds)
    longest = int(lengths.max())
    fitting = [length for length in _LONGER if length >= longest][:4] or [round_up(longest, 128)]
    options = [(_SHORT,)] if longest <= _SHORT else [tiers for long in fitting for tiers in ((long,), (long, _SHORT))]
    plans = [_plan(tokenized, lengths, tiers, tokens_a_batch) for tiers in options]

    def cost(plan: list[Layout]) -> float:
        shapes = [layout.shape for layout in plan]
        # On a CPU, attention costs as much as the rest of a layer once a row is as long as the model is wide.
        work = sum(rows * length * (1 + length / model_width) for rows, length, _ in shapes)
        return work + _BATCHES_A_COMPILATION * tokens_a_batch * len(set(shapes))

    return min(plans, key=cost)


def _plan(tokenized: Tokenized, lengths: np.ndarray, tiers: Sequence[int], tokens_a_batch: int) -> list[Layout]:
    waiting = collections.defaultdict(list)
    for sequence, size in enumerate(lengths.tolist()):
        waiting[size].append(sequence)
    sizes = sorted(waiting)

    def fill_row(length: int) -> list[int]:
        """Again and again, the longest sequence that still fits."""
        row: list[int] = []
        free = length
        while len(row) < length // _TOKENS_A_SLOT and (index := bisect.bisect(sizes, free) - 1) >= 0:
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
            layouts.append(
                Layout(tokenized, np.concatenate(batch), numbers, Shape(count, length, length // _TOKENS_A_SLOT))
            )
    return layouts
