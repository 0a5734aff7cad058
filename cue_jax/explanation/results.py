"""What an explanation says."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

# From this confidence up, the model counts as sure and no word is blamed.
SURE = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Word:
    """`texts[field][start:end]`. A higher score means more to blame.

    A `measured` score is the fall in entropy when the word was really deleted, and `without` holds
    the probabilities then. Other scores are estimates, or 0 for a word that `verified` did not check.
    """

    text: str
    field: int
    start: int
    end: int
    score: float
    measured: bool
    blamed: bool
    without: Mapping[str, float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why the model is unsure of one row. `entropy` is in base K: 0 is certain and 1 is a blind guess."""

    texts: tuple[str, ...]
    method: str
    label: str
    probabilities: Mapping[str, float]
    logits: tuple[float, ...]
    abstain: bool
    entropy: float
    verdict: Literal["words", "no_word", "sure"]
    words: tuple[Word, ...]
    truncated: bool
    # UFI only: the most influential latent dimensions, as (index, score).
    dimensions: tuple[tuple[int, float], ...] | None = None

    @property
    def torn_between(self) -> tuple[str, ...]:
        """The two likeliest labels."""
        return tuple(sorted(self.probabilities, key=lambda label: -self.probabilities[label])[:2])

    @property
    def blamed(self) -> tuple[Word, ...]:
        """The words to blame, the worst first."""
        return tuple(sorted((word for word in self.words if word.blamed), key=lambda word: -word.score))

    def to_json(self) -> dict[str, Any]:
        content = {**vars(self), "torn_between": self.torn_between, "words": [dict(vars(word)) for word in self.words]}
        return {key: value for key, value in content.items() if value is not None}

    def _repr_html_(self) -> str:
        from cue_jax.explanation.display import as_html

        return as_html([self])

    def __rich__(self) -> Any:
        from cue_jax.explanation.display import InTerminal

        return InTerminal(self)


class Explanations(list[Explanation]):
    """A list that a notebook shows with the words marked."""

    def _repr_html_(self) -> str:
        from cue_jax.explanation.display import as_html

        return as_html(self)
