"""The unlabelled rows on which two models decide differently."""

import hashlib
import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cue_jax.data import fingerprints
from cue_jax.data.entries import Entry
from cue_jax.data.table import simplified
from cue_jax.models.links import NONE_APPLIES
from cue_jax.prediction.predictions import Prediction

# How a row's decision changes from the first model to the second.
KINDS = ("newly_answered", "newly_abstained", "other_answer")

PredictedRows = Iterable[tuple[Entry, Prediction]]


class Decision(NamedTuple):
    label: str
    abstain: bool


class ChangedRow(NamedTuple):
    row: int
    texts: list[str]
    change: str
    first_label: str
    second_label: str
    first_abstain: bool
    second_abstain: bool


class Changes(NamedTuple):
    # For every row of the source: whether it was compared, and whether each model answered it.
    is_compared: np.ndarray
    first_answered: np.ndarray
    second_answered: np.ndarray
    changed: list[ChangedRow]
    # How many rows were left out, as they or their near-copies fitted either model.
    fitted_rows: int

    def fingerprint(self) -> str:
        content = (
            repr(self.changed).encode(errors="replace") + self.is_compared.tobytes() + self.first_answered.tobytes()
        )
        return hashlib.sha256(content).hexdigest()[:16]


def decisions_of(rows: PredictedRows, fitted_on: np.ndarray) -> list[Decision | None]:
    """One model's decision on each row, or None for a row that it skipped or that fitted it."""
    return [_decision(entry, prediction, fitted_on) for entry, prediction in rows]


def changes_from(first: list[Decision | None], rows: PredictedRows, fitted_on: np.ndarray) -> Changes:
    """Compare the first model's decisions with the second's on these rows. Only the rows that change are kept."""
    flags, changed = [], []
    fitted_rows = 0
    for number, (before, (entry, prediction)) in enumerate(zip(first, rows, strict=True)):
        after = _decision(entry, prediction, fitted_on)
        if before is None or after is None:
            fitted_rows += not prediction.skipped
            flags.append((False, False, False))
            continue
        flags.append((True, not before.abstain, not after.abstain))
        if kind := _kind_of_change(before, after):
            texts = list(entry.texts)
            changed.append(ChangedRow(number, texts, kind, before.label, after.label, before.abstain, after.abstain))
    is_compared, first_answered, second_answered = np.array(flags, bool).reshape(-1, 3).T
    return Changes(is_compared, first_answered, second_answered, changed, fitted_rows)


def _decision(entry: Entry, prediction: Prediction, fitted_on: np.ndarray) -> Decision | None:
    if prediction.skipped or fingerprints.is_known(entry.texts, fitted_on, np.array(prediction.logits)):
        return None
    label = prediction.label or ", ".join(sorted(prediction.labels or (), key=simplified)) or NONE_APPLIES
    return Decision(sys.intern(label), prediction.abstain)


def _kind_of_change(before: Decision, after: Decision) -> str | None:
    """A row that both leave to a person has not changed, whatever they would have said."""
    if before.abstain != after.abstain:
        return "newly_answered" if before.abstain else "newly_abstained"
    is_same = before.abstain or simplified(before.label) == simplified(after.label)
    return None if is_same else "other_answer"
