"""The pairwise hinge on confidence alone (Xin et al., 2021): CME without its attributions."""

import dataclasses

import jax
from jaxtyping import Array, Float

from cue_jax.functional.cme import pairwise_hinge
from cue_jax.methods.objective import Objective, cross_entropy
from cue_jax.methods.settings import require_setting
from cue_jax.methods.step import Loss, gathered
from cue_jax.models.classifier import Classifier, Logits
from cue_jax.models.dropout import Key
from cue_jax.models.inputs import Batch
from cue_jax.models.links import require_serves


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfidenceHinge(Objective):
    """Cross-entropy, plus a penalty when a wrong row is more confident than a right one."""

    weight: float = 0.05
    """λ, the weight of the hinge. The hinge is a sum, so it grows with the square of the batch size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self.weight >= 0, "objective.weight must not be negative.")

    def __call__(self, classifier: Classifier, batch: Batch, key: Key, *, axis_name: str | None = None) -> Loss:
        require_serves(self, classifier.architecture.link, "objective")
        logits, scores = self.scores(classifier, batch, key, axis_name)
        # Pairs span the whole batch, whichever device holds each row.
        every, scores, labels, where = gathered((logits, scores, batch.labels, batch.where), axis_name)
        likelihood = cross_entropy(every, self.targets(labels, every.shape[-1]), where)
        hinge = self.weight * pairwise_hinge(scores, every.argmax(-1) == labels, where=where)
        return Loss(likelihood + hinge, {"cross_entropy": likelihood, "hinge": hinge}, logits)

    def scores(
        self, classifier: Classifier, batch: Batch, key: Key, axis_name: str | None = None
    ) -> tuple[Logits, Float[Array, " examples"]]:
        """The logits, and the scores that the hinge compares."""
        logits = classifier(batch, key)
        return logits, jax.nn.softmax(logits).max(-1)
