"""Uncertainty from several passes with dropout on (Gal and Ghahramani, 2016)."""

from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import fill, floats
from cue_jax.functional.metrics import entropy


class DropoutScores(NamedTuple):
    doubt: Array
    variance: Array
    bald: Array


def mc_dropout_scores(probabilities: ArrayLike, *, where: ArrayLike | None = None) -> DropoutScores:
    """Each row's 1 − max p̄, Σₖ Var(pₖ) and BALD = H(p̄) − mean H(p) in nats; 0 for a masked row.

    p̄ is the mean over passes. Shapes: (rows, passes, classes), `where` (rows,) → three of (rows,).
    """
    passes = fill(floats(probabilities), where)
    mean = passes.mean(-2)
    return DropoutScores(
        fill(1 - mean.max(-1), where), passes.var(-2).sum(-1), entropy(mean) - entropy(passes).mean(-1)
    )
