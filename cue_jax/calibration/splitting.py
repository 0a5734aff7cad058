"""Which labelled rows fit a calibration, and which set its rules. A group of rows is never divided."""

from typing import NamedTuple

import numpy as np

from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.data import groups
from cue_jax.data.examples import Examples
from cue_jax.data.partitions import partition

# More folds make each one's fit more like the final one, which matters only on few rows.
_FOLDS_UP_TO = {1_000: 10, 5_000: 5, 20_000: 3}
# A calibrator that has to learn the whole task gains more from each row.
_ZERO_SHOT_FOLDS_UP_TO = {2_000: 10, 10_000: 5, 20_000: 3}
_FEWEST_FOLDS = 2
# At a 5% limit, the coverage climbs steeply up to about this many calibration rows.
_CALIBRATION_ROWS_WANTED = 225
FIT_ROWS_WANTED = 100
# Of the rows that do not fine-tune the model, so that they can judge and calibrate it.
_HELD_OUT_SHARE = 0.4
_MOST_HELD_OUT = 5_000


class Split(NamedTuple):
    """The positions of the rows that do each job."""

    fit: np.ndarray
    # None if no row is scored. The calibration then has no rules.
    calibration: np.ndarray | None
    # For cross-fitting: the rows of each fold, which are scored by a fit on the rest of the fit set.
    folds: tuple[np.ndarray, ...] = ()


def usual_split(
    examples: Examples, settings: Settings, *, trains_plugin: bool = False, zero_shot: bool = False
) -> Split:
    """Cross-fitting, unless the guarantee is to be exact, or the calibrator is a plug-in that these rows train."""
    # Training a plug-in again for each fold would take too long.
    if settings.guarantees.exact or trains_plugin:
        return hold_out(examples, settings)
    return cross_fit(examples, settings, zero_shot=zero_shot)


def cross_fit(examples: Examples, settings: Settings, *, zero_shot: bool = False) -> Split:
    """Let every row do both jobs: it fits the calibrator, and its score comes from a fit that left its fold out."""
    ordinary = _ordinary_rows(examples)
    # A copy teaches a calibrator nothing more, and would only make it surer.
    _, first_copies = np.unique(_copies(examples)[ordinary], return_index=True)
    fit = ordinary[np.sort(first_copies)]

    group_count = groups.count(examples.groups[fit])
    folds_up_to = _ZERO_SHOT_FOLDS_UP_TO if zero_shot else _FOLDS_UP_TO
    wanted = next((count for most_rows, count in folds_up_to.items() if len(fit) <= most_rows), _FEWEST_FOLDS)
    count = max(min(wanted, group_count), _FEWEST_FOLDS)
    parts = _parts(examples, ordinary, [1 / count] * count, settings.seed, stratify=True)
    return Split(fit, np.arange(len(examples)), tuple(parts))


def hold_out(examples: Examples, settings: Settings, *, fit_share: float | None = None, stratify: bool = True) -> Split:
    """Split the rows at random into a fit set and a calibration set, by default class by class."""
    if fit_share is None:
        fit_share = _usual_fit_share(groups.count(examples.groups), len(examples.classes), settings.guarantees)
    fit, _ = _parts(examples, _ordinary_rows(examples), [fit_share, 1 - fit_share], settings.seed, stratify=stratify)
    return Split(fit, np.setdiff1d(np.arange(len(examples)), fit))


def for_finetuning(examples: Examples, split: Split, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that fine-tune a model, and a fair sample of the others. An exact split's calibration set is neither."""
    available = np.arange(len(examples)) if split.folds else split.fit
    ordinary = np.intersect1d(available, _ordinary_rows(examples))
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(available))
    held_out, training = _parts(examples, ordinary, [share, 1 - share], seed, stratify=True)
    # A stock phrase trains nothing, and has to be as common among the held-out rows as it is in the file.
    recurring = np.setdiff1d(available, ordinary)
    sampled = np.random.default_rng(seed).choice(recurring, round(share * len(recurring)), replace=False)
    return training, np.union1d(held_out, sampled)


def no_hold_out(examples: Examples) -> Split:
    """Give every row to the fit set."""
    return Split(np.arange(len(examples)), None)


def _ordinary_rows(examples: Examples) -> np.ndarray:
    """The rows that may fit: all but those of a recurring group, such as a stock phrase.

    One such phrase can break a limit alone, so the rules have to see it, with the very score that it will get.
    """
    return np.flatnonzero(~groups.are_recurring(examples.groups))


def _parts(examples: Examples, rows: np.ndarray, shares: list[float], seed: int, *, stratify: bool) -> list[np.ndarray]:
    strata = examples.labels[rows] if stratify else None
    return [rows[part] for part in partition(examples.groups[rows], shares, seed, examples.source, strata)]


def _copies(examples: Examples) -> np.ndarray:
    """A number for each row, which rows of one group, text and label share."""
    texts = groups.copies(examples.texts)
    if not examples.has_texts and examples.origin is not None and examples.origin.logits is not None:
        texts = groups.crossed(examples.origin.logits[examples.rows])
    return groups.crossed(examples.groups, texts, examples.labels)


def _usual_fit_share(rows: int, classes: int, guarantees: Guarantees) -> float:
    """A half, or less where the calibration set would otherwise be too small to answer much."""
    fit_rows = rows / 2
    if guarantees.asked:
        fit_rows = min(fit_rows, max(rows - _CALIBRATION_ROWS_WANTED, FIT_ROWS_WANTED))
    if guarantees.per_class:
        rows_to_spare = rows - classes * 2 * _CALIBRATION_ROWS_WANTED
        fit_rows = min(fit_rows, max(rows_to_spare, rows / 3, FIT_ROWS_WANTED))
    return fit_rows / rows
