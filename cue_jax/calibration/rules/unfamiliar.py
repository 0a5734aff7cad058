"""The gate: refuses a text that is stranger than nearly all of the rule rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import Decisions, Rule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unfamiliar(Rule):
    """Refuse a row whose novelty is above the weight `max_novelty`. With None, the gate is off."""

    name: ClassVar[str] = "unfamiliar"
    abstains: ClassVar[bool] = True

    share: float

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        """A new row is stranger than the k-th strangest of n with a chance of k / (n + 1)."""
        rows = len(rule_rows.labels)
        rank = math.floor(round((rows + 1) * self.share, 9))
        if not rank or rule_rows.novelty is None:
            return {"rows": rows, "max_novelty": None}
        # Novelty moves in steps of 1 / n, so half a step is safe from rounding.
        return {"rows": rows, "max_novelty": float(np.sort(rule_rows.novelty)[-rank] + 0.5 / rows)}

    def familiar(self, weights: Weights, rows: Calibrated) -> Calibrated:
        """Without the row that placed the gate, these are a fair sample of all that it lets through."""
        if weights["max_novelty"] is None:
            return rows
        return rows.select(rows.novelty < weights["max_novelty"] - 1 / weights["rows"])

    def apply(self, weights: Weights, decisions: Decisions) -> dict[str, Any]:
        if "novelty" not in decisions:
            return {}
        return dict.fromkeys(("abstain", self.name), decisions["novelty"] > weights["max_novelty"])

    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        return {"share": float(decisions[self.name].mean()) if self.name in decisions else None}

    def shortfall(self, weights: Weights, classes: Sequence[str]) -> str | None:
        if weights["max_novelty"] is not None:
            return None
        needed = math.ceil(round(1 / self.share - 1, 9))
        cause = f"takes {needed:,} rows that set the rules, and there are {weights['rows']:,}"
        cause = cause if weights["rows"] < needed else "takes more distinct rows that fit the calibrator"
        return f"Unfamiliar texts are not refused: to refuse the strangest {self.share * 100:g}% {cause}."
