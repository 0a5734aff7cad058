"""MC dropout (Gal and Ghahramani, 2016): an option of prediction, with nothing to train."""

import dataclasses

from cue_jax.errors import require


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCDropout:
    """Average the probabilities of several passes with dropout on."""

    passes: int = 20
    """How many passes."""
    rate: float = 0.1
    """The rate of every dropout."""
    head_only: bool = False
    """Drop only in the head, so that the encoder runs once."""

    def __post_init__(self) -> None:
        require(self.passes > 0, "MC dropout needs at least one pass.")
        require(0 <= self.rate < 1, "MC dropout's rate must be at least 0 and below 1.")
