"""The rules of a multi-label model, which gives each label a yes, a no, or neither.

One rule bounds the share of yeses that are wrong, and the other the share of true labels that get a no. A row
abstains if any of its labels gets neither.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveInt

from cue_jax.calibration.rules.base import Decisions, Exposure, Request, RiskLimit, Rule, ScoredRows, as_array, reaches
from cue_jax.calibration.rules.learn_then_test import (
    COVERAGES,
    BinomialSearch,
    candidate_thresholds,
    last_passed,
    rows_needed,
    starting_levels,
)
from cue_jax.calibration.rules.prediction_sets import conformal_threshold, covers, rows_to_cover
from cue_jax.data.groups import count, sizes_of
from cue_jax.errors import listing
from cue_jax.metrics.intervals import Interval, clustered_rate_interval
from cue_jax.models.links import SIGMOID, AnyArray, Link
from cue_jax.notices import Notice
from cue_jax.records import OpenShare, Record, Share
from cue_jax.spelling import flag

# With a limit on wrong yeses and none on misses, a model could keep its promise by saying no to everything.
USUAL_COVERAGE = 0.9
# A label is likely above this probability. Only a likely label gets a yes, and only an unlikely one a no.
_EVEN_ODDS = 0.5
# The cap on a row's yeses is this quantile of the number of likely labels, among rows that have any.
_CAP_QUANTILE = 0.97
# No row may cost more than this share of a bet's wealth, which is why a row's yeses are capped.
_MAX_LOSS = 0.9


class FalseDiscoveryMetrics(Record):
    yeses: int
    # The share of the yeses that are wrong, or None if there are none.
    error: float | None
    error_interval: Interval
    # The recall: the share of the true labels that get a yes.
    found: float


class FalseDiscoveryLimitRow(Record):
    max_risk: float
    threshold: float | None
    found: float
    # How many of the labels ever get a yes.
    labels: int


class FalseNegativeMetrics(Record):
    # The share of the true labels that get a no, or None if there are none.
    missed: float | None
    missed_interval: Interval


class FalseDiscoveryControl(RiskLimit):
    """Says yes to a likely label that reaches its threshold, if it is among the row's `most` likeliest.

    Learn then Test chooses the thresholds. A label whose threshold is None never gets a yes.
    """

    key: ClassVar[str] = "yes"
    links: ClassVar[tuple[Link, ...]] = (SIGMOID,)

    kind: Literal["false_discovery"] = "false_discovery"
    # Otherwise the limit is on all the labels' yeses together, and they share a threshold.
    per_class: bool
    class_risk: list[OpenShare | None]
    most: PositiveInt
    thresholds: list[Share | None]

    @classmethod
    def is_asked(cls, request: Request) -> bool:
        return request.max_risk is not None

    @classmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        assert request.max_risk is not None
        label_count = len(request.class_risk)
        level = 1 - request.assurance
        if request.per_class:
            cap = label_count
            thresholds = _threshold_of_each_label(request, fit_set, calibration_set)
        else:
            cap = _cap_on_yeses(fit_set)
            thresholds = [_shared_threshold(fit_set, calibration_set, cap, request.max_risk, level)] * label_count
        return cls(
            max_risk=request.max_risk,
            assurance=request.assurance,
            per_class=request.per_class,
            class_risk=list(request.class_risk),
            rows=calibration_set.independent_rows,
            most=cap,
            thresholds=thresholds,
        )

    def apply(self, decisions: Decisions) -> Decisions:
        probabilities, likely = decisions["probabilities"], decisions["label"]
        is_sure = reaches(probabilities, as_array(self.thresholds)[None])
        yes = likely & is_sure & _among_top(probabilities, self.most)
        return {"yes": yes, "abstain": (likely & ~yes).any(-1)}

    def measure(self, decisions: Decisions, labels: np.ndarray, groups: np.ndarray) -> FalseDiscoveryMetrics:
        yes = decisions["yes"]
        yeses = yes.sum(-1)
        wrong = (yes & ~labels).sum(-1)
        return FalseDiscoveryMetrics(
            yeses=int(yeses.sum()),
            error=float(wrong.sum() / yeses.sum()) if yeses.any() else None,
            error_interval=clustered_rate_interval(wrong, yeses, groups),
            found=_recall(yes, labels),
        )

    def exposures(self, decisions: Decisions, labels: np.ndarray) -> list[Exposure]:
        yes = decisions["yes"]
        wrong = yes & ~labels
        with_threshold = [label for label, threshold in enumerate(self.thresholds) if threshold is not None]
        if with_threshold and not self.per_class:
            return [Exposure(wrong.sum(-1), yes.sum(-1), self.max_risk)]
        return [
            Exposure(wrong[:, label], yes[:, label], self.class_risk[label] or self.max_risk, label)
            for label in with_threshold
        ]

    def limit_row(self, decisions: Decisions, labels: np.ndarray) -> FalseDiscoveryLimitRow:
        return FalseDiscoveryLimitRow(
            max_risk=self.max_risk,
            threshold=None if self.per_class else self.thresholds[0],
            found=_recall(decisions["yes"], labels),
            labels=int(decisions["yes"].any(0).sum()),
        )

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        names = [name for name, threshold in zip(classes, self.thresholds, strict=True) if threshold is None]
        if not names:
            return None
        which = "No label gets a yes"
        if len(names) < len(classes):
            which = f"{len(names):,} of {len(classes):,} labels get no yes: {listing(map(repr, names), 6)}"
        limit = "their limits" if any(self.class_risk) else f"{self.max_risk * 100:g}%"
        message = (
            f"{which}. On the {self.rows:,} calibration rows, even the surest are too few, or wrong too often, "
            f"to keep errors within {limit}. The report's table shows what a higher {flag('--max-risk')} gives."
        )
        return Notice("labels_without_yes", message, {"labels": names})


class FalseNegativeControl(Rule):
    """Says no to an unlikely label below its threshold, by conformal risk control (Angelopoulos et al., 2022).

    The calibration set has to keep the limit with room for one more row, in which every label is missed and which
    has as many labels as any labelled row had. The limit then holds on average.

    https://arxiv.org/abs/2208.02814
    """

    key: ClassVar[str] = "no"
    links: ClassVar[tuple[Link, ...]] = (SIGMOID,)
    abstains: ClassVar[bool] = True

    kind: Literal["false_negative"] = "false_negative"
    coverage: OpenShare
    # Otherwise the limit is on all the true labels together, and they share a threshold.
    per_class: bool
    thresholds: list[Share]

    @classmethod
    def screens(cls) -> bool:
        # A row with an unsure label still gives its other labels their answers.
        return False

    @classmethod
    def is_asked(cls, request: Request) -> bool:
        return request.max_risk is not None or request.target_coverage is not None

    @classmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        coverage = request.target_coverage or USUAL_COVERAGE
        probabilities, labels = calibration_set.label_probabilities, calibration_set.labels
        groups = calibration_set.group_numbers
        if request.per_class:
            by_label = zip(probabilities.T, labels.T, strict=True)
            thresholds = [
                conformal_threshold(scores[is_true], groups[is_true], coverage) for scores, is_true in by_label
            ]
        else:
            most_labels = max(rows.labels.sum(-1).max(initial=1) for rows in (fit_set, calibration_set))
            rows, _ = np.nonzero(labels)
            thresholds = [
                conformal_threshold(probabilities[labels], groups, coverage, most_labels, rows)
            ] * labels.shape[1]
        thresholds = [min(threshold, _EVEN_ODDS) for threshold in thresholds]
        return cls(
            coverage=coverage, per_class=request.per_class, rows=calibration_set.independent_rows, thresholds=thresholds
        )

    def apply(self, decisions: Decisions) -> Decisions:
        likely = decisions["label"]
        possible = likely | covers(decisions["probabilities"], as_array(self.thresholds)[None])
        return {"possible": possible, "abstain": (possible & ~likely).any(-1)}

    def measure(self, decisions: Decisions, labels: np.ndarray, groups: np.ndarray) -> FalseNegativeMetrics:
        true = labels.sum(-1)
        missed = (labels & ~decisions["possible"]).sum(-1)
        return FalseNegativeMetrics(
            missed=float(missed.sum() / true.sum()) if true.any() else None,
            missed_interval=clustered_rate_interval(missed, true, groups),
        )

    def exposures(self, decisions: Decisions, labels: np.ndarray) -> list[Exposure]:
        # A label's own rate of misses does not depend on how common it is.
        if self.per_class:
            return []
        return [Exposure((labels & ~decisions["possible"]).sum(-1), labels.sum(-1), round(1 - self.coverage, 9))]

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        names = [name for name, threshold in zip(classes, self.thresholds, strict=True) if threshold == 0]
        if not names:
            return None
        cause = "The calibration rows hold too few labels"
        if self.per_class:
            cause = f"Each needs {rows_to_cover(self.coverage):,} calibration rows that have it"
        message = (
            f"{len(names):,} of {len(classes):,} labels never get a no, so every row abstains: "
            f"{listing(map(repr, names), 6)}. {cause} to show that {self.coverage * 100:g}% are kept. "
            f"Label more rows, or lower {flag('--coverage')}."
        )
        return Notice("labels_without_no", message, {"labels": names})


def _recall(yes: np.ndarray, labels: np.ndarray) -> float:
    return float((yes & labels).sum() / max(labels.sum(), 1))


def _among_top(probabilities: AnyArray, count: int) -> AnyArray:
    """Whether each label is one of its row's `count` likeliest. NumPy and JAX break ties alike in a stable sort."""
    ranks = (-probabilities).argsort(-1, stable=True).argsort(-1)
    return ranks < count


def _cap_on_yeses(fit_set: ScoredRows) -> int:
    likely = fit_set.predicted.sum(-1)
    return int(np.quantile(likely[likely > 0], _CAP_QUANTILE, method="higher")) if likely.any() else 1


def _threshold_of_each_label(request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> list[float | None]:
    """Binomial tests, which hold as one label's yeses are in different rows. Bonferroni's rule divides the level."""
    limits, level = request.risk_limits, 1 - request.assurance
    expected_yeses = fit_set.predicted.mean(0) * calibration_set.independent_rows
    # The most hopeless label gives up its share, until all the others could pass.
    tested = sorted(range(len(limits)), key=lambda label: expected_yeses[label] * limits[label])
    while tested and expected_yeses[tested[0]] < rows_needed(limits[tested[0]], level / len(tested)):
        del tested[0]

    thresholds: list[float | None] = [None] * len(limits)
    for label in tested:
        likely = calibration_set.predicted[:, label]
        search = BinomialSearch(
            candidates=candidate_thresholds(fit_set.label_probabilities[fit_set.predicted[:, label], label], 0.0),
            confidence=calibration_set.label_probabilities[likely, label],
            wrong=np.logical_not(calibration_set.labels[likely, label]),
            groups=calibration_set.group_numbers[likely],
            follows_scores=request.follows_scores,
        )
        if threshold := search.lowest_threshold(limits[label], level / len(tested)):
            thresholds[label] = max(threshold.value, _EVEN_ODDS)
    return thresholds


def _shared_threshold(
    fit_set: ScoredRows, calibration_set: ScoredRows, cap: int, max_risk: float, level: float
) -> float | None:
    """One threshold for all labels, from tests by betting (Waudby-Smith and Ramdas, 2020).

    A row's yeses are often right or wrong together, so a binomial test on them would pass too easily. Each row's
    excess, wrong yeses − limit · yeses, has a mean above 0 exactly if the limit is broken. The test bets a fixed
    stake against each excess. If the limit is broken the wealth has a mean of at most 1, so its inverse is a p-value.
    A group of rows is one bet, on their mean excess.

    https://arxiv.org/abs/2010.09686
    """
    fit_offers = _offers(fit_set, cap)
    if not fit_offers.any():
        return None
    candidates = candidate_thresholds(fit_offers[fit_offers > 0], lowest=_EVEN_ODDS)

    groups = calibration_set.group_numbers
    # The stakes and the starting points may depend on the fit set, but not on the calibration set's labels.
    expected_yeses = COVERAGES * np.count_nonzero(fit_offers) * count(groups) / len(fit_set)
    best_stakes = np.sqrt(-2 * math.log(level) / (max_risk * (1 - max_risk) * np.maximum(expected_yeses, 1)))
    stakes = np.minimum(best_stakes, _MAX_LOSS / ((1 - max_risk) * cap))

    offers = _offers(calibration_set, cap)
    rows, labels = np.nonzero(offers)
    probabilities = offers[rows, labels]
    wrong = np.logical_not(calibration_set.labels[rows, labels])
    excesses = (wrong - max_risk) / sizes_of(groups)[rows]

    def p_value(threshold: float, stake: float) -> float:
        group_excesses = np.bincount(groups[rows], excesses * reaches(probabilities, threshold))
        log_wealth = np.log1p(-stake * group_excesses).sum()
        return math.exp(-max(log_wealth, 0))

    p_values = [p_value(threshold, stake) for threshold, stake in zip(candidates, stakes, strict=True)]
    if count(groups) < len(groups):
        # The bets count each group once, and the limit also has to hold with every row counting.
        by_row = BinomialSearch(candidates, probabilities, wrong, groups[rows]).p_values(max_risk)
        p_values = np.maximum(p_values, by_row).tolist()
    # A right yes wins less than in a binomial test, by the stake, so it counts as that share of an answer.
    passed = last_passed(p_values, starting_levels(expected_yeses * min(stakes[0], 1), max_risk, level))
    return None if passed is None else float(candidates[passed])


def _offers(rows: ScoredRows, cap: int) -> np.ndarray:
    """The probability of each label that could get a yes, and 0 for the others."""
    could_get_yes = rows.predicted & _among_top(rows.label_probabilities, cap)
    return np.where(could_get_yes, rows.label_probabilities, 0)
