"""Temperature scaling.

Guo et al., 2017: https://arxiv.org/abs/1706.04599
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import as_rows

_STEPS_PER_UNIT = 100
_STEPS = 1000
LOWEST = 1 / _STEPS_PER_UNIT
HIGHEST = _STEPS / _STEPS_PER_UNIT


def search_temperature(logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """The temperature to divide logits by, so that their probabilities fit the labels best.

    It is the T in 0.01, 0.02, …, 10 nearest the minimum of the negative log-likelihood (NLL) of softmax(logits / T).
    The NLL is convex in 1/T, so ten bisections on the sign of its gradient replace 1,000 evaluations.

    Args:
        logits: Shape (rows, classes). Use rows that the model was not trained on.
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.

    Returns:
        The scalar T; above 1 it lowers confidence. Where every T is as good (no rows, or equal logits) it is 1.
        It is NaN if a label is not valid.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> logits, labels = jnp.array([[8.0, 0.0]] * 4), jnp.array([0, 0, 0, 1])
        >>> round(float(cue_jax.search_temperature(logits, labels)), 2)  # Odds of 3 to 1 need 8 / T = log 3
        7.28
    """
    rows = as_rows(logits, labels, where, None)
    logits = jax.lax.stop_gradient(rows.probabilities)
    over_gold = logits - rows.at_label(logits)[:, None]
    over_gold = jnp.maximum(over_gold, jnp.finfo(logits.dtype).min)  # A logit of −∞ would give 0·∞.

    def bisect(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        probabilities = jax.nn.softmax(over_gold * _STEPS_PER_UNIT / (middle + 0.5))
        too_sharp = rows.total((probabilities * over_gold).sum(-1)) > 0
        low = jnp.where(too_sharp, jnp.minimum(middle + 1, high), low)
        high = jnp.where(too_sharp, high, middle)
        return low, high

    step, _ = jax.lax.fori_loop(0, _STEPS.bit_length(), bisect, (jnp.int32(1), jnp.int32(_STEPS)))
    temperature = jnp.where(jnp.any(logits != logits[:, :1]), step / _STEPS_PER_UNIT, 1.0)
    return jnp.where(jnp.isnan(over_gold).any(), jnp.nan, temperature)
