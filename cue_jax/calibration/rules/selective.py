"""Selective classification (Geifman and El-Yaniv, 2017): answer a row only if its confidence reaches a threshold.

The selective risk is the error among the answers, and the coverage is the share of rows that are answered. Both
rules here take the lowest thresholds at which Learn then Test shows the selective risk to be within its limit.

https://arxiv.org/abs/1705.08500
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeInt

from cue_jax.calibration.rules.base import Decisions, Exposure, Request, RiskLimit, ScoredRows, as_array, reaches
from cue_jax.calibration.rules.learn_then_test import BinomialSearch, candidate_thresholds, rows_needed
from cue_jax.errors import listing
from cue_jax.metrics.intervals import Interval, rate_interval
from cue_jax.models.links import array_library
from cue_jax.notices import Notice
from cue_jax.records import OpenShare, Record, Share
from cue_jax.spelling import flag

# A limit that is within reach is looked for in steps of one over this.
_LIMIT_STEPS = 200


class SelectiveMetrics(Record):
    coverage: float
    # The selective risk, or None if no row is answered.
    error: float | None
    error_interval: Interval


class SelectiveLimitRow(Record):
    max_risk: float
    threshold: float | None
    answered: float
    classes_answered: int


class Abstention(RiskLimit):
    """What the two selective rules have in common."""

    key: ClassVar[str] = "abstention"

    # The threshold that serves every class, if there is one. The model card's code reads it from either rule.
    threshold: Share | None

    def measure(self, decisions: Decisions, labels: np.ndarray, groups: np.ndarray) -> SelectiveMetrics:
        wrong, answered = _wrong_and_answered(decisions, labels)
        return SelectiveMetrics(
            coverage=float(answered.mean()),
            error=float(wrong[answered].mean()) if answered.any() else None,
            error_interval=rate_interval(wrong, answered, groups),
        )

    def limit_row(self, decisions: Decisions, labels: np.ndarray) -> SelectiveLimitRow:
        answered = ~decisions["abstain"]
        return SelectiveLimitRow(
            max_risk=self.max_risk,
            threshold=self.threshold,
            answered=float(answered.mean()),
            classes_answered=len(np.unique(decisions["label"][answered])),
        )


class SelectiveRule(Abstention):
    """One threshold for all rows. If none passes, no row is answered."""

    kind: Literal["selective"] = "selective"
    # If no threshold passes: the least limit at which one would, and the coverage that it would give.
    reachable_risk: Share | None
    reachable_coverage: Share | None

    @classmethod
    def is_asked(cls, request: Request) -> bool:
        return request.max_risk is not None and not _is_by_class(request)

    @classmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        assert request.max_risk is not None
        rule = cls(
            max_risk=request.max_risk,
            assurance=request.assurance,
            rows=calibration_set.independent_rows,
            threshold=None,
            reachable_risk=None,
            reachable_coverage=None,
        )
        search = _search(request, fit_set, calibration_set)
        level = 1 - request.assurance

        if threshold := search.lowest_threshold(request.max_risk, level):
            return rule.model_copy(update={"threshold": threshold.value})
        for step in range(math.floor(request.max_risk * _LIMIT_STEPS) + 1, _LIMIT_STEPS):
            looser_limit = step / _LIMIT_STEPS
            if threshold := search.lowest_threshold(looser_limit, level):
                return rule.model_copy(
                    update={"reachable_risk": looser_limit, "reachable_coverage": threshold.coverage}
                )
        return rule

    def apply(self, decisions: Decisions) -> Decisions:
        return {"abstain": ~reaches(decisions["confidence"], as_array(self.threshold))}

    def exposures(self, decisions: Decisions, labels: np.ndarray) -> list[Exposure]:
        return [] if self.threshold is None else [Exposure(*_wrong_and_answered(decisions, labels), self.max_risk)]

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        if self.threshold is not None:
            return None
        needed = rows_needed(self.max_risk, 1 - self.assurance)
        message = f"No threshold can be shown to keep errors within {self.max_risk * 100:g}%, so every row abstains."
        if self.rows < needed:
            message += f" That takes at least {needed:,} independent rows to choose it by, and there are {self.rows:,}."
        else:
            message += f" Even the surest of the {self.rows:,} independent rows are too few, or wrong too often."
        if self.reachable_risk is not None:
            option = flag("--max-risk", self.reachable_risk)
            message += f" Within reach: {option}, answering about {self.reachable_coverage:.0%} of rows."
        return Notice("no_threshold", message, {"rows": self.rows, "rows_needed": needed})


class ClassSelectiveRule(Abstention):
    """A threshold for each predicted class, whose limits all hold at once.

    Classes that share a threshold form a pool. Given how many calibration rows each pool has, their tests are
    independent, so their assurances multiply. The significance level can then be divided by those counts.
    """

    kind: Literal["class_selective"] = "class_selective"
    # Otherwise the classes with no limit of their own are one pool.
    per_class: bool
    class_risk: list[OpenShare | None]
    class_thresholds: list[Share | None]
    # The independent calibration rows of the class's pool, and how many more it would need to be tested at all.
    class_rows: list[NonNegativeInt]
    rows_short: list[NonNegativeInt]

    @classmethod
    def is_asked(cls, request: Request) -> bool:
        return request.max_risk is not None and _is_by_class(request)

    @classmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        assert request.max_risk is not None
        keys = [index if request.per_class or stricter else -1 for index, stricter in enumerate(request.class_risk)]
        _, first_classes, pool_of = np.unique(keys, return_index=True, return_inverse=True)
        pools = len(first_classes)
        limits = np.array(request.risk_limits)[first_classes]
        by_pool = [calibration_set[pool_of[calibration_set.predicted] == pool] for pool in range(pools)]
        rows = np.array([pool_rows.independent_rows for pool_rows in by_pool])
        levels = _divide_level(rows, limits, request.assurance)

        thresholds: list[float | None] = [None] * pools
        for pool in np.flatnonzero(levels):
            pool_fit_set = fit_set[pool_of[fit_set.predicted] == pool]
            if threshold := _search(request, pool_fit_set, by_pool[pool]).lowest_threshold(limits[pool], levels[pool]):
                thresholds[pool] = threshold.value

        # Once every pool has rows enough, they share the level about evenly.
        even_level = 1 - request.assurance ** (1 / pools)
        needed = np.array([rows_needed(limit, even_level) for limit in limits])
        rows_short = np.where(levels > 0, 0, np.maximum(needed - rows, 1))
        return cls(
            max_risk=request.max_risk,
            assurance=request.assurance,
            per_class=request.per_class,
            class_risk=list(request.class_risk),
            rows=calibration_set.independent_rows,
            threshold=None,
            class_thresholds=[thresholds[pool] for pool in pool_of],
            class_rows=rows[pool_of].tolist(),
            rows_short=rows_short[pool_of].tolist(),
        )

    def apply(self, decisions: Decisions) -> Decisions:
        predicted = decisions["label"]
        thresholds = array_library(predicted).asarray(as_array(self.class_thresholds))
        return {"abstain": ~reaches(decisions["confidence"], thresholds[predicted])}

    def exposures(self, decisions: Decisions, labels: np.ndarray) -> list[Exposure]:
        wrong, answered = _wrong_and_answered(decisions, labels)
        exposures = []
        pooled = []
        for label, (stricter, threshold) in enumerate(zip(self.class_risk, self.class_thresholds, strict=True)):
            if threshold is None:
                continue
            if self.per_class or stricter:
                is_predicted = decisions["label"] == label
                limit = stricter or self.max_risk
                exposures.append(Exposure(wrong & is_predicted, answered & is_predicted, limit, label))
            else:
                pooled.append(label)
        if pooled:
            is_pooled = np.isin(decisions["label"], pooled)
            exposures.append(Exposure(wrong & is_pooled, answered & is_pooled, self.max_risk))
        return exposures

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        by_class = zip(self.rows_short, classes, self.class_thresholds, strict=True)
        unanswered = sorted((short, name) for short, name, threshold in by_class if threshold is None)
        if not unanswered:
            return None
        too_few = [f"{short:,} more as {name!r}" for short, name in unanswered if short]
        too_wrong = [repr(name) for short, name in unanswered if not short]

        message = (
            f"{len(unanswered):,} of {len(classes):,} classes get no threshold, so rows predicted as those abstain."
        )
        if too_few:
            message += (
                f" Too few of the {self.rows:,} independent rows are predicted as some of them. Even with no error, "
                f"those need about {listing(too_few, 6)}."
            )
        if too_wrong:
            message += f" Even the surest rows of {listing(too_wrong, 6)} are too few, or wrong too often."
        return Notice("classes_without_threshold", message, {"rows_short": {name: short for short, name in unanswered}})


def _is_by_class(request: Request) -> bool:
    return request.per_class or any(request.class_risk)


def _search(request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> BinomialSearch:
    wrong = calibration_set.predicted != calibration_set.labels
    candidates = candidate_thresholds(fit_set.confidence, lowest=0.0)
    return BinomialSearch(
        candidates,
        calibration_set.confidence,
        wrong,
        calibration_set.group_numbers,
        follows_scores=request.follows_scores,
    )


def _wrong_and_answered(decisions: Decisions, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    answered = ~decisions["abstain"]
    return answered & (decisions["label"] != labels), answered


def _divide_level(rows: np.ndarray, limits: np.ndarray, assurance: float) -> np.ndarray:
    """Each pool's significance level. A small pool gets more than a large one, which hardly needs it.

    The most hopeless pool gives up its share, until all the others could pass if they made no error.
    """
    best_log_p_values = rows * np.log1p(-limits)
    is_tested = best_log_p_values <= np.log1p(-assurance)
    while is_tested.any():
        shares = is_tested / np.maximum(rows * limits, 1e-9)
        levels = 1 - assurance ** (shares / shares.sum())
        could_pass = np.exp(best_log_p_values) <= levels
        if could_pass[is_tested].all():
            return levels
        most_hopeless = np.where(is_tested, best_log_p_values, -np.inf).argmax()
        is_tested[most_hopeless] = False
    return np.zeros(len(rows))
