"""How often the audit's verdicts are wrong with a look after every 50 labels, and how many labels they take.

    python -m results.audit.run

The answers are simulated, so their true error is known. The figures go beside this file.
"""

import pathlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.audit import Terms, audit
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.base import Rule
from cue_jax.calibration.rules.multi_label import FalseDiscoveryControl
from cue_jax.calibration.rules.selective import ClassSelectiveRule, SelectiveRule
from cue_jax.calibration.slice_metrics import Decided, measure_slices
from cue_jax.data.slices import Slices
from cue_jax.models.links import SIGMOID, SOFTMAX
from results.guarantee.run import store

HERE = pathlib.Path(__file__).parent
LIMIT = 0.05
DRAWS, LOOK_EVERY, MOST_LABELS = 200, 50, 2000
ERRORS = {"at the limit": LIMIT, "twice the limit": 2 * LIMIT, "half the limit": LIMIT / 2}
_ANSWERED = 0.8
_CLASSES = ("a", "b", "c", "d")
_SLICES = 5

_ASKED = {"max_risk": LIMIT, "assurance": 0.9, "rows": 1000}
_BY_CLASS = {"class_risk": [None] * 4, **_ASKED}
_ONE_THRESHOLD = {"threshold": 0.5, "reachable_risk": None, "reachable_coverage": None, **_ASKED}
_THRESHOLD_FOR_EACH = {"per_class": True, "threshold": None, "class_thresholds": [0.5] * 4, **_BY_CLASS}


class Situation(NamedTuple):
    # Labelled rows with decisions, from a generator, the true error and the number of rows.
    draw: Callable[[np.random.Generator, float, int], Decided]
    is_sliced: bool = False


def _single_label(rule: Rule, wrong: np.ndarray, groups: np.ndarray, generator: np.random.Generator) -> Decided:
    predicted = generator.integers(len(_CLASSES), size=len(wrong))
    decisions = {"label": predicted, "abstain": generator.random(len(wrong)) > _ANSWERED}
    calibration = Calibration(classes=_CLASSES, link=SOFTMAX, rules=(rule,))
    return Decided(calibration, decisions, (predicted + wrong) % len(_CLASSES), groups)


def _independent(generator: np.random.Generator, error: float, rows: int) -> Decided:
    rule = SelectiveRule.model_validate(_ONE_THRESHOLD)
    return _single_label(rule, generator.random(rows) < error, np.arange(rows), generator)


def _copies(generator: np.random.Generator, error: float, rows: int) -> Decided:
    """Each text comes three times."""
    return _independent(generator, error, rows).at(np.arange(rows) // 3)


def _customers(generator: np.random.Generator, error: float, rows: int) -> Decided:
    """Each customer brings about ten rows, and has an error rate of their own."""
    groups = np.cumsum(generator.random(rows) < 0.1)
    rates = generator.beta(2 * error, 2 * (1 - error), groups.max() + 1)
    rule = SelectiveRule.model_validate(_ONE_THRESHOLD)
    return _single_label(rule, generator.random(rows) < rates[groups], groups, generator)


def _per_class(generator: np.random.Generator, error: float, rows: int) -> Decided:
    rule = ClassSelectiveRule.model_validate({"class_rows": [250] * 4, "rows_short": [0] * 4, **_THRESHOLD_FOR_EACH})
    return _single_label(rule, generator.random(rows) < error, np.arange(rows), generator)


def _multi_label(generator: np.random.Generator, error: float, rows: int) -> Decided:
    """A row has up to four yeses, which are all right or all wrong."""
    rule = FalseDiscoveryControl.model_validate({"per_class": False, "most": 4, "thresholds": [0.5] * 4, **_BY_CLASS})
    yes = generator.random((rows, len(_CLASSES))) < 0.4
    labels = yes & (generator.random((rows, 1)) >= error)
    decisions = {"label": yes, "yes": yes, "abstain": np.zeros(rows, bool)}
    return Decided(Calibration(classes=_CLASSES, link=SIGMOID, rules=(rule,)), decisions, labels, np.arange(rows))


SITUATIONS = {
    "Independent rows": Situation(_independent),
    "Three copies of each row": Situation(_copies),
    "Customers with errors of their own": Situation(_customers),
    "A limit for each of four classes": Situation(_per_class),
    "Several labels a row": Situation(_multi_label),
    "Any of five slices": Situation(_independent, is_sliced=True),
}


def _verdicts(decided: Decided, *, is_sliced: bool) -> set[str]:
    if not is_sliced:
        audits = [audit(*decided, Terms())]
    else:
        column = Slices("channel", None, list("vwxyz"), np.arange(len(decided.labels)) % _SLICES)
        (measured,) = measure_slices(decided, [column], Terms())
        audits = [each.audit for each in measured.slices.values()]
    return {each.audit for each in audits if each is not None}


def looks(situation: Situation, error: float, seeds: Iterable[int], most_labels: int = MOST_LABELS) -> dict[str, float]:
    """The share of draws that ever get each verdict, and how many labels the first verdict takes."""
    ever = {"holds": 0, "broken": 0}
    labels_taken = []
    for seed in seeds:
        decided = situation.draw(np.random.default_rng(seed), error, most_labels)
        first_looks: dict[str, int] = {}
        for labels in range(LOOK_EVERY, most_labels + 1, LOOK_EVERY):
            for verdict in _verdicts(decided.at(np.arange(labels)), is_sliced=situation.is_sliced) & ever.keys():
                first_looks.setdefault(verdict, labels)
            # At the limit, either verdict counts as wrong, and one may follow the other.
            if first_looks and error != LIMIT:
                break
        for verdict in first_looks:
            ever[verdict] += 1
        labels_taken.append(min(first_looks.values(), default=most_labels + LOOK_EVERY))

    median, four_in_five = np.quantile(labels_taken, [0.5, 0.8], method="higher").tolist()
    shares = {verdict: count / len(labels_taken) for verdict, count in ever.items()}
    return {"draws": len(labels_taken), **shares, "median_labels": median, "labels_for_four_in_five": four_in_five}


if __name__ == "__main__":
    table = {}
    for name, each in SITUATIONS.items():
        table[name] = {column: looks(each, error, range(DRAWS)) for column, error in ERRORS.items()}
        print(name, table[name], flush=True)
    store("looks", table, HERE)
