"""Temperature scaling (Guo et al., 2017): one number that divides the logits, and so changes no label."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np
from jax import Array

from cue_jax.calibration.calibrator import Calibrator, Context, Weights
from cue_jax.calibration.evidence import Evidence
from cue_jax.functional.temperature import search_temperature


@dataclasses.dataclass(frozen=True, kw_only=True)
class Temperature(Calibrator):
    name: ClassVar[str] = "temperature"

    def fit(self, evidence: Evidence, labels: np.ndarray, context: Context) -> Weights:
        # With no error to learn from, the NLL falls all the way to T = 0.
        if (evidence.logits.argmax(-1) == labels).all():
            return {"temperature": 1.0}
        return {"temperature": round(float(jax.jit(search_temperature)(evidence.logits, labels)), 2)}

    def apply(self, weights: Weights, evidence: Evidence) -> Array:
        return evidence.logits / weights["temperature"]
