"""CME (Li et al., 2022): a wrong prediction should not outscore a right one."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import fill, floats, norm, ratio


def cme_attribution(
    attention: ArrayLike, gradient: ArrayLike, *, released: bool = False, where: ArrayLike | None = None
) -> Array:
    """Each token's aⱼ·gⱼ, where a is the first token's attention and g its gradient, both means over heads.

    Tokens where `where` is false (padding, special tokens) get 0, and a is renormalised over the
    rest. With `released`, the result is softmax(|a·g|), as in the authors' code.
    Shapes: (..., heads, tokens) twice, `where` (..., tokens) → (..., tokens).
    """
    attention, gradient = floats(attention), floats(gradient)
    counted = jnp.ones(attention[..., 0, :].shape, bool) if where is None else jnp.asarray(where, bool)
    attention = fill(attention.mean(-2), counted)
    attribution = ratio(attention, attention.sum(-1, keepdims=True)) * fill(gradient.mean(-2), counted)
    softened = jax.nn.softmax(fill(jnp.abs(attribution), counted, -1e30))
    return jnp.where(released, fill(softened, counted), attribution)


def cme_score(attribution: ArrayLike, probabilities: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """t = ‖attribution‖₂ · max p, and 0 for a masked row.

    Shapes: (rows, tokens), (rows, classes), `where` (rows,) → (rows,).
    """
    return norm(fill(floats(attribution), where)) * fill(floats(probabilities), where).max(-1)


def pairwise_hinge(scores: ArrayLike, correct: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """Σ max(0, tᵢ − tⱼ)² over every pair of a wrong row i and a right row j; 0 without a pair.

    Shapes: (rows,), (rows,) → ().

    >>> float(pairwise_hinge(jnp.array([0.75, 0.25, 1.0]), jnp.array([False, True, True])))
    0.25
    """
    scores, correct = fill(floats(scores), where), jnp.asarray(correct, bool)
    pairs = fill(~correct, where, False)[:, None] & fill(correct, where, False)[None]
    return fill(jnp.square(jax.nn.relu(scores[:, None] - scores[None])), pairs).sum()
