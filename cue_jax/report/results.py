"""What `train`, `calibrate` and `evaluate` find."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cue_jax.explanation.results import Explanation, Explanations
from cue_jax.model import Model


class Error(NamedTuple):
    row: int
    texts: Sequence[str]
    predicted: str
    confidence: float
    true: str


class Doubt(NamedTuple):
    row: int
    explanation: Explanation
    raw_confidence: float
    true: str


class DoubtWord(NamedTuple):
    text: str
    blamed: int
    present: int
    fall: float


class Details(NamedTuple):
    """What the report shows beside the metrics. It holds users' texts, which `metrics.json` does not."""

    errors: Sequence[Error]
    doubts: Sequence[Doubt]
    doubt_words: Sequence[DoubtWord]
    # By split: the probabilities in use, and the true classes' numbers.
    rows: Mapping[str, tuple[np.ndarray, np.ndarray]]
    model: Model


@dataclasses.dataclass(frozen=True)
class Results:
    """`metrics` is what `metrics.json` holds, and `folder` is where it was written, if anywhere."""

    metrics: dict[str, Any]
    folder: str | None
    _details: Details = dataclasses.field(repr=False)

    @property
    def least_sure(self) -> Explanations:
        """The test rows that the model was least sure of, explained."""
        return Explanations(doubt.explanation for doubt in self._details.doubts)
