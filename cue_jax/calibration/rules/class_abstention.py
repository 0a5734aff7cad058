"""A threshold for each predicted class, whose limits all hold at once.

Given how many rule rows each class has, their tests are independent, so the assurances of the searches multiply.
The shares of the assurance can then depend on those counts: a class that could not pass gets none, and a small
one gets more than a large one, which hardly needs it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import Decisions, loosened
from cue_jax.calibration.rules.abstention import Abstention
from cue_jax.calibration.rules.threshold_search import ThresholdSearch, rows_needed
from cue_jax.errors import listing


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassAbstention(Abstention):
    """Its `threshold` is None, so that a reader who knows only that one answers no row."""

    # Otherwise the classes with no limit of their own share one threshold.
    per_class: bool
    # One for each class.
    class_risk: tuple[float | None, ...]

    @property
    def limits(self) -> list[float]:
        return [min(own or 1, self.max_risk) for own in self.class_risk]

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        keys = [index if self.per_class or own else -1 for index, own in enumerate(self.class_risk)]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        limits, rows = np.array(self.limits)[firsts], np.bincount(groups[rule_rows.predicted], minlength=len(firsts))
        failures, thresholds = _failures(rows, limits, self.assurance), np.full(len(rows), None)
        for group in np.flatnonzero(failures):
            own = (each.select(groups[each.predicted] == group) for each in (fitting_rows, rule_rows))
            passed = ThresholdSearch(*own).lowest(limits[group], failures[group])
            thresholds[group] = passed and passed.threshold
        # Once every class has rows enough, they share the assurance about evenly.
        needed = np.array([rows_needed(limit, 1 - self.assurance ** (1 / len(rows))) for limit in limits])
        short = np.where(failures, 0, np.maximum(needed - rows, 1))
        lists = {"class_thresholds": thresholds, "class_rows": rows, "rows_short": short}
        return self._unset(rule_rows) | {name: values[groups].tolist() for name, values in lists.items()}

    def apply(self, weights: Weights, decisions: Decisions) -> dict[str, Any]:
        confidence, thresholds = decisions["confidence"], weights["class_thresholds"][decisions["label"]]
        return {"abstain": ~(confidence >= loosened(thresholds, confidence.dtype))}

    def shortfall(self, weights: Weights, classes: Sequence[str]) -> str | None:
        silent = [index for index, own in enumerate(weights["class_thresholds"]) if own is None]
        short = sorted((weights["rows_short"][index], classes[index]) for index in silent)
        few = [f"{more:,} more as {name!r}" for more, name in short if more]
        wrong = [repr(name) for more, name in short if not more]
        if not silent:
            return None
        message = f"{len(silent):,} of {len(classes):,} classes get no threshold, so rows predicted as those abstain."
        if few:
            message += (
                f" Too few of the {weights['rows']:,} rule rows are predicted as some of them. Even with no error, "
                f"those need about {listing(few, 6)}."
            )
        return message + f" Even the surest rows of {listing(wrong, 6)} are too few, or wrong too often." * bool(wrong)


def _failures(rows: np.ndarray, limits: np.ndarray, assurance: float) -> np.ndarray:
    """Each group's allowed chance of failure. The most hopeless gives up its share until all the others could pass."""
    best_chance = rows * np.log1p(-limits)
    sharing = best_chance <= np.log1p(-assurance)
    while sharing.any():
        shares = sharing / np.maximum(rows * limits, 1e-9)
        failures = 1 - assurance ** (shares / shares.sum())
        if (np.exp(best_chance) <= failures)[sharing].all():
            return failures
        sharing[np.where(sharing, best_chance, -np.inf).argmax()] = False
    return np.zeros(len(rows))
