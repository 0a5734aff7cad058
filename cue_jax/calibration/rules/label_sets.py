"""Label sets that hold the true label at a chosen rate: split conformal prediction."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.evidence import Evidence
from cue_jax.calibration.rule import Calibrated, Decisions, Rule, loosened


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSets(Rule):
    """A row's set is its top label and every label of at least the weight `min_probability`."""

    name: ClassVar[str] = "label_sets"

    coverage: float

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        """The ⌈(n + 1)·coverage⌉-th highest probability of a true label, or 0 if there are not that many rows."""
        probabilities, labels = rule_rows
        of_truth = np.sort(probabilities[np.arange(len(labels)), labels])[::-1]
        rank = math.ceil(round((len(labels) + 1) * self.coverage, 9))
        return {"rows": len(labels), "min_probability": float(of_truth[rank - 1]) if rank <= len(labels) else 0.0}

    def apply(self, weights: Weights, probabilities: Array, evidence: Evidence) -> dict[str, Array]:
        least = loosened(weights["min_probability"], probabilities.dtype)
        return {"label_set": probabilities >= jnp.minimum(least, probabilities.max(-1, keepdims=True))}

    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        members = decisions["label_set"]
        return {
            "coverage": float(members[np.arange(len(labels)), labels].mean()),
            "mean_size": float(members.sum(-1).mean()),
        }

    def shortfall(self, weights: Weights) -> str | None:
        needed = math.ceil(round(self.coverage / (1 - self.coverage), 9))
        if weights["rows"] >= needed:
            return None
        return (
            f"{self.coverage * 100:g}% coverage needs {needed:,} rows to set it by, and there are "
            f"{weights['rows']:,}. Every set holds every class."
        )
