"""The audit: whether fresh labelled rows show that a limit on risk holds, or that it is broken.

It is a test by betting (Ville, 1939; Robbins, 1970; Waudby-Smith and Ramdas, 2020). A bettor's wealth is the mean
likelihood ratio of some rival error rates against the limit. While the truth is on the limit's other side, the
chance that it *ever* reaches 1 / level is at most the level. So labels may be added and looked at any number of times.
The wealth depends only on the counts of errors and of answers, so the order of a file's rows does not matter.

For rows in groups, and for the several yeses of one row, the counts are the effective ones. That rests on simulation.

https://arxiv.org/abs/2010.09686
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy.special

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.base import Decisions, Exposure, RiskLimit
from cue_jax.data.examples import Examples
from cue_jax.data.labels import PASSED_OVER
from cue_jax.metrics.effective_size import Design, Rate, designs
from cue_jax.models.links import SIGMOID, link_of
from cue_jax.records import Record

# The most that either verdict is wrong, however often one looks.
LEVEL = 0.05
# How far the rivals are from the limit, in log-odds.
_RIVALS = np.geomspace(0.1, 3.2, 11)
_ABOVE, _BELOW = 1, -1
# The sizes that a sample is imagined to grow to, as multiples of its own.
_GROWTH = np.geomspace(1.02, 10_000, 500)
_MOST_LABELS = 100_000
# A useful audit catches an error of this many times the limit, with this chance.
_ERROR_TO_CATCH, _POWER = 2, 0.8


class Audit(Record):
    audit: Literal["holds", "broken", "inconclusive"]
    # If it is inconclusive: about how many more labels would settle it, unless no likely number would.
    labels_to_settle: int | None
    # If it is broken: the classes whose own limits are, with their errors.
    broken_classes: dict[str, float]


class Terms(NamedTuple):
    """What an audit has to allow for, beside its rows."""

    # How many audits share the level, as slices do.
    shared_by: int = 1
    # Rows of a sample that were passed over. They may be the hard ones, so they count as errors against "holds".
    passed_over: int = 0
    # Whether these rows set the limit's threshold. They were bound to keep it, so they cannot show that it holds.
    set_the_rule: bool = False

    @classmethod
    def of(cls, examples: Examples) -> "Terms":
        return cls(passed_over=len(examples.skipped.get(PASSED_OVER, ())))


class _Bet(NamedTuple):
    rate: Rate
    limit: float
    side: int
    level: float

    def wins(self, growth: float | np.ndarray = 1.0) -> np.ndarray:
        """Whether it has won, or would have on a sample that is this many times as large."""
        events, trials = (np.asarray(growth * count) for count in self.rate)
        return log_wealth(events, trials, self.limit, self.side) >= -math.log(self.level)

    def growth_to_win(self) -> float:
        # With no answer yet, half of a right one stands in.
        wins = (self if self.rate.trials else self._replace(rate=Rate(0.0, 0.5))).wins(_GROWTH)
        return float(_GROWTH[wins.argmax()]) if wins.any() else math.inf


def log_wealth(errors: np.ndarray, answers: np.ndarray, limit: float, side: int) -> np.ndarray:
    """Of a bettor who starts with 1, and says that the error is above the limit (1) or below it (-1)."""
    rivals = scipy.special.expit(scipy.special.logit(limit) + side * _RIVALS)
    from_errors = np.multiply.outer(errors, np.log(rivals / limit))
    from_right_answers = np.multiply.outer(answers - errors, np.log((1 - rivals) / (1 - limit)))
    return scipy.special.logsumexp(from_errors + from_right_answers, -1) - math.log(len(rivals))


def errors_and_answers(decisions: Decisions, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's wrong answers, and all its answers. Those of a multi-label model are its yeses."""
    if link_of(labels) == SIGMOID:
        return (decisions["yes"] & ~labels).sum(-1), decisions["yes"].sum(-1)
    answered = ~decisions["abstain"]
    return answered & (decisions["label"] != labels), answered


def audit(
    calibration: Calibration, decisions: Decisions, labels: np.ndarray, groups: np.ndarray, terms: Terms
) -> Audit | None:
    """The verdict on the calibration's limit on risk, or None if it has none."""
    rule = risk_limit(calibration)
    if rule is None:
        return None
    limits = rule.exposures(decisions, labels)
    if not limits:  # It has no threshold, so there is nothing to audit.
        return Audit(audit="inconclusive", labels_to_settle=None, broken_classes={})

    level = LEVEL / terms.shared_by
    tested = _with_levels(rule, limits, Exposure(*errors_and_answers(decisions, labels), rule.max_risk), level)
    design = Design(groups)
    against = [_Bet(design.rate(each.errors, each.trials), each.limit, _ABOVE, share) for each, share in tested]
    if broken := [exposure for (exposure, _), bet in zip(tested, against, strict=True) if bet.wins()]:
        of_classes = {
            calibration.classes[each.of_class]: float(each.errors.sum() / each.trials.sum())
            for each in broken
            if each.of_class is not None
        }
        return Audit(audit="broken", labels_to_settle=None, broken_classes=of_classes)
    if terms.set_the_rule:
        return Audit(audit="inconclusive", labels_to_settle=None, broken_classes={})

    # Every limit has to win, so they need not share the level.
    in_favour = [
        _Bet(_at_worst(design.rate(each.errors, each.trials), terms.passed_over), each.limit, _BELOW, level)
        for design in designs(groups)
        for each in limits
    ]
    if all(bet.wins() for bet in in_favour):
        return Audit(audit="holds", labels_to_settle=None, broken_classes={})
    growth = min(max(bet.growth_to_win() for bet in in_favour), *(bet.growth_to_win() for bet in against))
    return Audit(audit="inconclusive", labels_to_settle=_rounded_up((growth - 1) * len(labels)), broken_classes={})


def risk_limit(calibration: Calibration) -> RiskLimit | None:
    return calibration.rule(RiskLimit)  # type: ignore[type-abstract]


def limit_of(calibration: Calibration) -> float | None:
    rule = risk_limit(calibration)
    return None if rule is None else rule.max_risk


def labels_to_catch(calibration: Calibration) -> int | None:
    """How many labelled rows make a useful audit, if new rows are answered as often as the calibration's were."""
    rule = risk_limit(calibration)
    if rule is None or calibration.kept is None:
        return None
    rows = calibration.kept.held_out
    decisions = calibration.abstentions(rows)
    overall = Exposure(*errors_and_answers(decisions, rows.labels), rule.max_risk)
    _, level = _with_levels(rule, rule.exposures(decisions, rows.labels), overall, LEVEL)[0]
    error = min(_ERROR_TO_CATCH * rule.max_risk, (1 + rule.max_risk) / 2)

    sizes = np.geomspace(10, _MOST_LABELS, 500)
    answers = sizes * overall.trials.sum() / len(rows)
    fewest_errors = answers * error - scipy.special.ndtri(_POWER) * np.sqrt(answers * error * (1 - error))
    catches = log_wealth(fewest_errors, answers, rule.max_risk, _ABOVE) >= -math.log(level)
    return _rounded_up(sizes[catches.argmax()]) if catches.any() else None


def _with_levels(
    rule: RiskLimit, limits: Sequence[Exposure], overall: Exposure, level: float
) -> list[tuple[Exposure, float]]:
    """What can show a break, with its share of the level, by Bonferroni's rule. All the answers together are first.

    If those are above the limit, some class is. Where the classes are many, that shows far sooner than any one does.
    """
    if all(each.of_class is None for each in limits):
        return [(overall, level)]
    return [(overall, level / 2), *((each, level / 2 / len(limits)) for each in limits)]


def _at_worst(rate: Rate, passed_over: int) -> Rate:
    return Rate(rate.events + passed_over, rate.trials + passed_over)


def _rounded_up(labels: float) -> int | None:
    """To two digits, and at least to tens."""
    if labels > _MOST_LABELS:
        return None
    step = 10 ** max(len(str(math.ceil(labels))) - 2, 1)
    return math.ceil(labels / step) * step
