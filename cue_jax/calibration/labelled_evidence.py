"""The pipeline's input: labelled rows with a classifier's evidence on them."""

import dataclasses

import numpy as np

from cue_jax.data.entries import report_truncated
from cue_jax.data.examples import Examples
from cue_jax.models.evidence import Evidence, at_rows
from cue_jax.models.links import SOFTMAX, Link


@dataclasses.dataclass(frozen=True, kw_only=True)
class Signature:
    """What a classifier reads and what it answers."""

    classes: tuple[str, ...]
    link: Link = SOFTMAX
    # These three are None for a classifier that is known only by its saved logits.
    texts_per_row: int | None = None
    max_length: int | None = None
    dtype: str | None = None
    # Whether saved logits with masks may be the likeliest few log-probabilities, whose leftover the rest then share.
    spreads_leftover: bool = False
    # Whether its logits only compare a text with the classes' names, so that the calibrator is the real classifier.
    zero_shot: bool = False

    @property
    def has_features(self) -> bool:
        """Whether its evidence can hold the vectors inside the model, and not only logits."""
        return self.texts_per_row is not None

    @property
    def multiple_choice(self) -> bool:
        """Whether a class is only a position among a row's choices."""
        return self.texts_per_row is not None and self.texts_per_row > 2


@dataclasses.dataclass(frozen=True)
class LabelledEvidence:
    """Labelled rows and their evidence, in the same order. Index it with an array of positions for a subset."""

    examples: Examples
    evidence: Evidence
    signature: Signature
    # Whether each row's text was cut to the model's length.
    truncated: np.ndarray

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, positions: np.ndarray) -> "LabelledEvidence":
        if np.array_equal(positions, np.arange(len(self))):
            return self
        evidence = at_rows(self.evidence, positions)
        return LabelledEvidence(self.examples[positions], evidence, self.signature, self.truncated[positions])

    @property
    def logits_only(self) -> "LabelledEvidence":
        """The rows without their features, so that a subset of them is small."""
        return dataclasses.replace(self, evidence=Evidence(self.evidence.logits, {}))

    @property
    def labels(self) -> np.ndarray:
        return self.examples.labels

    @property
    def groups(self) -> np.ndarray:
        return self.examples.groups

    def warn_of_truncation(self) -> None:
        if self.signature.max_length is not None:
            report_truncated(int(self.truncated.sum()), len(self), self.examples.source, self.signature.max_length)
