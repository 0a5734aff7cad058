"""Cuts one set of rows into several. Rows with the same text always stay together."""

from collections.abc import Sequence

import numpy as np

from cue_jax.data.columns import Texts
from cue_jax.errors import require


def text_groups(texts: Sequence[Texts]) -> np.ndarray:
    """A number for each row, which rows of the same text share. Saved logits may have no text to go by."""
    numbers: dict[object, int] = {}
    keys = (tuple(" ".join(text.casefold().split()) for text in row) or index for index, row in enumerate(texts))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def partition(texts: Sequence[Texts], shares: Sequence[float], seed: int, source: str) -> list[np.ndarray]:
    """Seeded parts of about these shares, none empty."""
    groups = text_groups(texts)
    distinct = _require_enough(groups, len(shares), source)
    ranks = np.random.default_rng(seed).permutation(distinct)[groups]
    ends = np.cumsum(np.bincount(ranks))
    cuts = [0]
    for part, share in enumerate(np.cumsum(shares)[:-1], 1):
        wanted = int(np.searchsorted(ends, round(share * len(groups)), side="right"))
        cuts.append(min(max(wanted, cuts[-1] + 1), distinct - len(shares) + part))
    parts = np.searchsorted(cuts[1:], ranks, side="right")
    return [np.flatnonzero(parts == part) for part in range(len(shares))]


def _require_enough(groups: np.ndarray, parts: int, source: str) -> int:
    distinct = int(groups.max()) + 1
    require(distinct >= parts, f"{source} has {distinct} distinct row(s), too few to cut into {parts} parts.")
    return distinct
