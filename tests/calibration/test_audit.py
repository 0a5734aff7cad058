"""The audit: its bets, how often its verdicts are wrong, and how many labels it asks for."""

import math

import numpy as np
import pytest
import scipy.stats

from cue_jax.calibration.audit import LEVEL, Terms, audit, labels_to_catch, log_wealth
from cue_jax.calibration.rules.base import ScoredRows
from results.audit.run import LIMIT, SITUATIONS, looks
from tests.calibration.worlds import ruled


def rows_with(errors, rows, situation="Independent rows"):
    """Rows that are all answered, of which the first few are wrong."""
    decided = SITUATIONS[situation].draw(np.random.default_rng(0), 0, rows)
    labels = (decided.labels + (np.arange(rows) < errors)) % 4
    return decided._replace(decisions=decided.decisions | {"abstain": np.zeros(rows, bool)}, labels=labels)


@pytest.mark.parametrize("side", [1, -1])
def test_the_chance_of_ever_winning_at_the_limit_is_within_the_level(side):
    """It is worked out exactly, with a look after every single answer."""
    chances, won = np.ones(1), 0.0
    for answers in range(1, 1501):
        chances = np.convolve(chances, [1 - LIMIT, LIMIT])
        wins = log_wealth(np.arange(answers + 1.0), np.array(answers), LIMIT, side) >= -math.log(LEVEL)
        won += chances[wins].sum()
        chances[wins] = 0
    assert LEVEL / 5 < won <= LEVEL


@pytest.mark.parametrize(
    "name", ["Three copies of each row", "Customers with errors of their own", "Several labels a row"]
)
def test_repeated_looks_at_related_answers_are_seldom_wrong(name):
    figures = looks(SITUATIONS[name], LIMIT, range(40), most_labels=500)
    assert figures["holds"] <= LEVEL
    assert figures["broken"] <= LEVEL


@pytest.mark.parametrize("name", SITUATIONS)
def test_an_error_far_above_the_limit_is_caught(name):
    assert looks(SITUATIONS[name], 5 * LIMIT, range(5), most_labels=600)["broken"] == 1


@pytest.mark.parametrize(("errors", "verdict"), [(3, "holds"), (8, "broken")])
def test_the_labels_that_it_asks_for_settle_it_and_far_fewer_do_not(errors, verdict):
    first = audit(*rows_with(errors, 100), Terms())
    assert first.audit == "inconclusive"
    hundreds = math.ceil(1 + first.labels_to_settle / 100)
    assert audit(*rows_with(errors * hundreds, 100 * hundreds), Terms()).audit == verdict
    assert audit(*rows_with(errors * (hundreds // 2), 100 * (hundreds // 2)), Terms()).audit == "inconclusive"


def test_an_error_on_the_limit_never_settles():
    assert audit(*rows_with(10, 200), Terms()).labels_to_settle is None


def test_copies_of_a_file_say_no_more_than_the_file():
    for errors in (0, 7):
        copied = rows_with(errors, 70).at(np.arange(70 * 12) % 70)
        assert audit(*copied, Terms()).audit == "inconclusive"
        assert audit(*copied._replace(groups=np.arange(70 * 12)), Terms()).audit != "inconclusive"


def test_rows_that_were_passed_over_or_set_the_rule_cannot_vouch_but_can_alarm():
    for terms in (Terms(passed_over=30), Terms(set_the_rule=True), Terms(shared_by=10**9)):
        assert audit(*rows_with(0, 300), terms).audit == "inconclusive"
        assert audit(*rows_with(100, 300), terms).audit == "broken"
    assert audit(*rows_with(0, 300), Terms()).audit == "holds"


def test_one_class_breaks_its_limit_while_all_together_keep_it():
    decided = rows_with(0, 2000, "A limit for each of four classes")
    of_class = np.flatnonzero(decided.labels == 2)
    labels = decided.labels.copy()
    labels[of_class[:70]] = 0
    found = audit(*decided._replace(labels=labels), Terms())
    assert (found.audit, found.broken_classes) == ("broken", {"c": 70 / len(of_class)})
    assert audit(*decided, Terms()).audit == "holds"


def test_the_size_of_a_useful_audit_catches_twice_the_limit_four_times_in_five():
    sure = np.arange(1000) < 500
    rows = ScoredRows.of(np.where(sure[:, None], [0.99, 0.01], [0.6, 0.4]), np.where(sure, 0, np.arange(1000) % 2))
    answers = labels_to_catch(ruled(rows, rows)) // 2
    errors = np.arange(answers + 1.0)
    wins = log_wealth(errors, np.array(answers), LIMIT, 1) >= -math.log(LEVEL)
    assert scipy.stats.binom.pmf(errors, answers, 2 * LIMIT)[wins].sum() == pytest.approx(0.8, abs=0.05)
    assert labels_to_catch(ruled(rows, rows, max_risk=1e-4)) is None
