"""Label sets that cover each true class: a conformal cut-off for each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import Decisions
from cue_jax.calibration.rules.label_sets import LabelSets
from cue_jax.errors import listing


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassLabelSets(LabelSets):
    """Its `min_probability` is the lowest class's, so that a reader who knows only that one still covers."""

    class_count: int

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        cut_offs = [self._cut_off(rule_rows.of_truth[rule_rows.labels == own]) for own in range(self.class_count)]
        return {
            "rows": len(rule_rows.labels),
            "min_probability": min(cut_offs),
            "class_thresholds": cut_offs,
            "class_rows": np.bincount(rule_rows.labels, minlength=self.class_count).tolist(),
        }

    def apply(self, weights: Weights, decisions: Decisions) -> dict[str, Any]:
        return super().apply({"min_probability": weights["class_thresholds"][None]}, decisions)

    def shortfall(self, weights: Weights, classes: Sequence[str]) -> str | None:
        short = sorted(
            (self._rows_needed - rows, name) for rows, name in zip(weights["class_rows"], classes, strict=True)
        )
        few = [f"{more:,} more of {name!r}" for more, name in short if more > 0]
        if not few:
            return None
        return (
            f"{self.coverage * 100:g}% coverage of a class takes {self._rows_needed:,} rule rows of it, and one with "
            f"fewer is in every label set. Those need {listing(few, 6)}."
        )
