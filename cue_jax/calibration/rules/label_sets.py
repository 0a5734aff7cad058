"""Label sets that hold the true label at a chosen rate: split conformal prediction."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import Decisions, Rule, widened


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSets(Rule):
    """A row's set is its top label and every label of at least the weight `min_probability`."""

    name: ClassVar[str] = "label_sets"

    coverage: float

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        return {"rows": len(rule_rows.labels), "min_probability": self._cut_off(rule_rows.of_truth)}

    def _cut_off(self, of_truth: np.ndarray) -> float:
        """The ⌈(n + 1)·coverage⌉-th highest probability of a true label, or 0 if there are not that many rows."""
        rank = math.ceil(round((len(of_truth) + 1) * self.coverage, 9))
        return float(np.sort(of_truth)[-rank]) if rank <= len(of_truth) else 0.0

    @property
    def _rows_needed(self) -> int:
        return math.ceil(round(self.coverage / (1 - self.coverage), 9))

    def apply(self, weights: Weights, decisions: Decisions) -> dict[str, Any]:
        probabilities, least = decisions["probabilities"], widened(weights["min_probability"])
        return {"label_set": probabilities >= jnp.minimum(least, decisions["confidence"][:, None])}

    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        members = decisions["label_set"]
        return {
            "coverage": float(members[np.arange(len(labels)), labels].mean()),
            "mean_size": float(members.sum(-1).mean()),
        }

    def shortfall(self, weights: Weights, classes: Sequence[str]) -> str | None:
        needed = self._rows_needed
        if weights["rows"] >= needed:
            return None
        return (
            f"{self.coverage * 100:g}% coverage needs {needed:,} rows to set it by, and there are "
            f"{weights['rows']:,}. Every set holds every class."
        )
