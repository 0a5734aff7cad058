"""The words that are common in new rows, and were rare in the calibration rows."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import scipy  # Its statistics load on first use.

from cue_jax.data.columns import Texts
from cue_jax.explanation.words import find_words

# A sample of this many rows, and the start of each, finds any common word and bounds the memory.
MOST_ROWS, _MOST_CHARACTERS = 2000, 1000
_SHOWN, _LEAST_SHARE, _LEAST_RATIO, _LEVEL = 15, 0.01, 3, 1e-4


class NewWord(NamedTuple):
    text: str
    share: float
    usual_share: float


def words_of(texts: Texts) -> frozenset[str]:
    text = " ".join(own[:_MOST_CHARACTERS] for own in texts).casefold()
    return frozenset(text[start:end] for start, end in find_words(text) if text[start].isalnum())


def newly_common(usual: Sequence[frozenset[str]], new: Sequence[frozenset[str]]) -> list[NewWord]:
    """By how much they have risen, of those that pass Fisher's exact test."""
    if not usual or not new:
        return []
    before, after = (collections.Counter(word for row in rows for word in row) for rows in (usual, new))
    risen = [
        own
        for word, count in after.items()
        if (own := NewWord(word, count / len(new), before[word] / len(usual))).share >= _LEAST_SHARE
        and own.share >= _LEAST_RATIO * own.usual_share
        and scipy.stats.hypergeom.sf(count - 1, len(usual) + len(new), count + before[word], len(new)) <= _LEVEL
    ]
    return sorted(risen, key=lambda own: (own.usual_share - own.share, own.text))[:_SHOWN]
