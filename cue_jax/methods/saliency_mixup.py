"""Mixup guided by margins and saliency (Park and Caragea, 2022)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float, Int

from cue_jax.functional.masking import norm, ratio
from cue_jax.methods.objective import PilotedObjective, cross_entropy
from cue_jax.methods.settings import require_setting
from cue_jax.methods.step import Loss
from cue_jax.models.classifier import Classifier
from cue_jax.models.dropout import Key
from cue_jax.models.inputs import Batch

_CLEAN_WEIGHT, _MIXED_WEIGHT = 0.8, 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class SaliencyMixup(PilotedObjective):
    """Mix each easy row's logits with those of the most and the least similar hard row, and the reverse."""

    alpha: float = 0.4
    """The mixing share is drawn from Beta(alpha, alpha)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self.alpha > 0, "objective.alpha must be above 0.")

    def take_notes(
        self, logits: Float[np.ndarray, "epochs examples classes"], labels: Int[np.ndarray, " examples"]
    ) -> tuple[Int[np.ndarray, " examples"], Float[np.ndarray, "examples notes"]]:
        """Whether a row's mean margin is in the upper half; its notes are that, then its last saliency."""
        gold = np.eye(logits.shape[-1], dtype=bool)[labels]
        margins = (logits[:, gold] - np.where(gold, -np.inf, logits).max(-1)).mean(0)
        easy = margins.argsort(kind="stable").argsort() >= len(labels) // 2
        saliency = np.abs(scipy.special.softmax(logits[-1], -1) - gold)
        return easy.astype(int), np.column_stack([easy, saliency]).astype(np.float32)

    def __call__(self, classifier: Classifier, batch: Batch, key: Key, *, axis_name: str | None = None) -> Loss:
        if key is None or axis_name is not None or batch.notes is None:
            raise ValueError("Saliency mixup needs a key and `batch.notes`, and does not run under jax.pmap.")
        key, share_key, tie_key = jax.random.split(key, 3)
        logits = classifier(batch, key)
        targets = self.targets(batch.labels, logits.shape[-1])
        shares = jax.random.beta(share_key, self.alpha, self.alpha, (2,))
        *partners, paired = similar_and_dissimilar(batch.notes, batch.where, tie_key)

        def mixed(share: Array, others: Array) -> Array:
            blend = [share * values + (1 - share) * values[others] for values in (logits, targets)]
            return cross_entropy(blend[0], blend[1], paired)

        clean = cross_entropy(logits, targets, batch.where)
        similar, dissimilar = map(mixed, shares, partners)
        value = _CLEAN_WEIGHT * clean + _MIXED_WEIGHT * (similar + dissimilar)
        return Loss(value, {"cross_entropy": clean, "similar": similar, "dissimilar": dissimilar}, logits)


def similar_and_dissimilar(
    notes: Float[Array, "examples notes"], where: Bool[Array, " examples"], key: Array
) -> tuple[Int[Array, " examples"], Int[Array, " examples"], Bool[Array, " examples"]]:
    """Each row's nearest and farthest row of the other half by cosine of saliency, and whether it has any."""
    easy, saliency = notes[:, 0], notes[:, 1:]
    unit = ratio(saliency, norm(saliency)[:, None])
    # With two classes every cosine is 1: noise above float32's rounding breaks such ties.
    row_keys = jax.random.split(key, len(notes))
    noise = jax.vmap(lambda row_key: jax.random.uniform(row_key, (len(notes),), maxval=1e-4))(row_keys)
    cosine = jnp.matmul(unit, unit.T, precision="highest") + noise
    allowed = (easy[:, None] != easy[None]) & where[None]
    nearest, farthest = jnp.where(allowed, cosine, -2).argmax(-1), jnp.where(allowed, cosine, 2).argmin(-1)
    return nearest, farthest, where & allowed.any(-1)
