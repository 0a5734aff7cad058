"""How often `calibrate` breaks its limit in each situation, and how often `monitor` misses that it has broken."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import cue_jax
from cue_jax.calibration.rules.base import Decisions
from cue_jax.models.evidence import Evidence
from results.guarantee.situations import Generator, Population, Situation, World, records

LIMIT = 0.05
SET_COVERAGE = 0.95
# Label sets cover on average, so a calibration's own coverage counts as broken only this far below its target.
_COVERAGE_SLACK = 0.02
_STREAM = 5000


class Kind(NamedTuple):
    """A kind of classifier, and the options that ask for its rules."""

    world: World
    options: dict[str, Any]


KINDS = {
    "one threshold": Kind(World(), {"coverage": SET_COVERAGE}),
    "exact": Kind(World(), {"coverage": SET_COVERAGE, "exact": True}),
    "per class": Kind(World(), {"coverage": SET_COVERAGE, "per_class": True}),
    "many classes": Kind(World(classes=40, strength=14), {"coverage": SET_COVERAGE}),
    "multi-label": Kind(World(classes=5, multi_label=True), {"coverage": SET_COVERAGE, "multi_label": True}),
}


class Outcome(NamedTuple):
    """What a calibration truly does on new rows."""

    # The selective risk, which is the worst class's if each has its own limit.
    error: float
    # The share of rows answered or, of several labels, the share of true ones that get a yes.
    answered: float
    # The share of true labels that are in the prediction set, or that do not get a no.
    covered: float


def calibrations(situation: Situation, rows: int, kind: Kind, seeds: Iterable[int]) -> dict[str, float]:
    outcomes = []
    for seed in seeds:
        file, population = situation(np.random.default_rng(seed), kind.world, rows)
        model = cue_jax.calibrate(logits=file, max_risk=LIMIT, seed=seed, **kind.options).model
        outcomes.append(outcome_of(model, population, per_class="per_class" in kind.options))
    return summarised(outcomes)


def summarised(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The share of draws that break the limit, and the means of the other outcomes."""
    errors, answered, covered = np.transpose(outcomes)
    return {
        "draws": len(errors),
        "broken": (errors > LIMIT).mean(),
        "answered": answered.mean(),
        "covered": covered.mean(),
    }


def outcome_of(
    model: cue_jax.Model, population: Population, *, per_class: bool = False, evidence: Evidence | None = None
) -> Outcome:
    """By default, the population's evidence is its logits."""
    evidence = evidence or Evidence(population.logits.astype(np.float32), {})
    decisions: Decisions = model._predictor.calibration.decide(evidence)
    weights = population.weights[:, None]
    true = weights * population.truth
    if "yes" in decisions:
        answers, kept = decisions["yes"], decisions["possible"]
        answered = (true * answers).sum() / true.sum()
    else:
        answers = np.eye(true.shape[1], dtype=bool)[decisions["label"]] & ~decisions["abstain"][:, None]
        kept = decisions.get("label_set", answers)
        answered = (weights * answers).sum()

    axis = 0 if per_class else None
    errors = ((weights - true) * answers).sum(axis) / np.maximum((weights * answers).sum(axis), 1e-12)
    return Outcome(float(np.max(errors)), float(answered), float((true * kept).sum() / true.sum()))


class Shift(NamedTuple):
    """The share of a hard class in the labelled file and among new rows. The other classes share the rest."""

    before: float
    after: float
    rows: int = 2000
    classes: int = 3
    # How far the hard class's logit stands out. Any other class's stands out by 3.6.
    margin: float = 1.2


SHIFTS = {
    "No shift, 300 labelled rows": Shift(0.05, 0.05, rows=300),
    "No shift": Shift(0.05, 0.05),
    "No shift, 40 classes": Shift(0.025, 0.025, classes=40),
    "A rare, confused class grows from 5% to 10%": Shift(0.05, 0.1),
    "It grows from 5% to 15%": Shift(0.05, 0.15),
    "It grows from 5% to 15%, 500 labelled rows": Shift(0.05, 0.15, rows=500),
    "It shrinks from 5% to 1%": Shift(0.05, 0.01),
    "A balanced file, and 70% of new rows are the hard class": Shift(1 / 3, 0.7, margin=2.2),
}


SHIFT_KINDS = {
    "one threshold": Kind(World(), {}),
    "per class": Kind(World(), {"per_class": True}),
    "label sets": Kind(World(), {"max_risk": None, "coverage": SET_COVERAGE}),
    "multi-label": Kind(World(multi_label=True), {"multi_label": True}),
}


def shifts(shift: Shift, kind: Kind, seeds: Iterable[int]) -> dict[str, float]:
    """The shares of draws in which the limit is broken on new rows, `monitor` raises its alarm, and it is missed."""
    multi_label = kind.world.multi_label
    logits, labels = _with_hard_class(np.random.default_rng(2**32), shift, shift.after, 100_000, multi_label)
    truth = World(classes=shift.classes, multi_label=multi_label).certain(labels)
    population = Population(logits, truth, np.full(len(logits), 1 / len(logits)))

    outcomes = []
    for seed in seeds:
        generator = np.random.default_rng(seed)
        file = records(*_with_hard_class(generator, shift, shift.before, shift.rows, multi_label))
        options: dict[str, Any] = {"max_risk": LIMIT} | kind.options
        model = cue_jax.calibrate(logits=file, seed=seed, **options).model
        stream, _ = _with_hard_class(generator, shift, shift.after, _STREAM, multi_label)
        outcome = outcome_of(model, population, per_class="per_class" in kind.options)
        is_broken = outcome.error > LIMIT
        if "coverage" in kind.options:
            is_broken = outcome.covered < SET_COVERAGE - _COVERAGE_SLACK
        outcomes.append((is_broken, cue_jax.monitor(model, logits=stream)["shifted"]))
    broken, alarm = np.transpose(outcomes)
    return {"draws": len(broken), "broken": broken.mean(), "alarm": alarm.mean(), "missed": (broken & ~alarm).mean()}


def _with_hard_class(
    generator: Generator, shift: Shift, share: float, rows: int, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Logits and labels, of which this share are of class 0. The model often takes that for class 1."""
    others = np.full(shift.classes - 1, (1 - share) / (shift.classes - 1))
    labels = generator.choice(shift.classes, rows, p=[share, *others])
    means = 3.6 * np.eye(shift.classes)
    means[0, :2] = shift.margin, 3.6 - shift.margin
    logits = 2 * (means[labels] + generator.normal(size=(rows, shift.classes)))
    if multi_label:
        return logits - 3.6, np.eye(shift.classes, dtype=bool)[labels]
    return logits, labels
