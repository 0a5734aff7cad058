"""Paired comparison of two runs, on the rows that they share."""

import collections
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from cue_jax.data.examples import Examples
from cue_jax.data.table import simplified
from cue_jax.errors import listing, require
from cue_jax.metrics import multi_label, single_label
from cue_jax.metrics.intervals import Difference
from cue_jax.metrics.single_label import BASELINE, MethodMetrics
from cue_jax.models.links import SIGMOID, are_right, probabilities_of
from cue_jax.notices import warn
from cue_jax.records import Json


class Side(NamedTuple):
    """One run's rows of a split, with its logits."""

    run: str
    examples: Examples
    logits: np.ndarray


class PartedRow(NamedTuple):
    """A row that the two runs answer differently."""

    row: int
    texts: list[str]
    true: str
    # "first", "second" or "neither".
    right: str
    first_label: str
    second_label: str
    first_probability_of_true: float
    second_probability_of_true: float


class PairedSplit(NamedTuple):
    rows: int
    rows_not_shared: Mapping[str, int]
    first: MethodMetrics
    second: MethodMetrics
    # The widest gap in the probability of the true label comes first.
    parted: list[PartedRow]

    @property
    def differences(self) -> Mapping[str, Difference]:
        """By metric, the second run's less the first's."""
        return self.second.differences

    @property
    def parted_counts(self) -> dict[str, int]:
        return {side: len(self.only_right(side)) for side in ("second", "first", "neither")}

    def only_right(self, side: str) -> list[PartedRow]:
        return [row for row in self.parted if row.right == side]

    def to_json(self, *, with_texts: bool) -> Json:
        second = self.second.to_json()
        differences = second.pop(f"versus_{BASELINE}")
        return {
            "rows": self.rows,
            "rows_not_shared": dict(self.rows_not_shared),
            "differences": differences,
            "first": self.first.to_json(),
            "second": second,
            "parted": [row._asdict() for row in self.parted] if with_texts else self.parted_counts,
        }


def measure_pair(split: str, first: Side, second: Side, seed: int) -> PairedSplit | None:
    """Both runs' metrics, their paired differences and the rows where they part. None if no row is shared."""
    class_order = _class_order(first, second)
    first_rows, second_rows = _shared_rows(first, second, class_order)
    shared = len(first_rows)
    if shared == 0:
        return None
    not_shared = {"first": len(first.examples) - shared, "second": len(second.examples) - shared}
    if any(not_shared.values()):
        warn(
            f"The runs share {shared:,} {split} rows with the same text and label, and only those are compared. "
            f"{first.run} has {not_shared['first']:,} more, and {second.run} has {not_shared['second']:,}.",
            kind="rows_not_shared",
            split=split,
            shared=shared,
        )

    second_logits = second.logits[second_rows][:, np.argsort(class_order)]
    paired = measure_logits(first.examples[first_rows], first.logits[first_rows], second_logits, seed)
    return paired._replace(rows_not_shared=not_shared)


def measure_logits(examples: Examples, first: np.ndarray, second: np.ndarray, seed: int) -> PairedSplit:
    """The same from both models' logits for these very examples."""
    logits = {"first": first, "second": second}
    measure_methods = multi_label.measure_methods if examples.link == SIGMOID else single_label.measure_methods
    measured = measure_methods(logits, examples.labels, examples.groups, seed, baseline="first")
    not_shared = dict.fromkeys(logits, 0)
    return PairedSplit(len(examples), not_shared, measured["first"], measured["second"], _parted_rows(examples, logits))


def _class_order(first: Side, second: Side) -> np.ndarray:
    """The first run's number for each of the second's classes."""
    first_names, second_names = list(first.examples.classes), list(second.examples.classes)
    if sorted(first_names) != sorted(second_names):
        first_names = [simplified(name) for name in first_names]
        second_names = [simplified(name) for name in second_names]
    require(
        sorted(first_names) == sorted(second_names) and len(set(first_names)) == len(first_names),
        f"The runs have different classes: {first.run} has {listing(first.examples.classes)}, and {second.run} has "
        f"{listing(second.examples.classes)}.",
    )
    return np.array([first_names.index(name) for name in second_names])


def _shared_rows(first: Side, second: Side, class_order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the shared rows in each run."""
    first_labels = first.examples.labels
    second_labels = second.examples.link.renumbered(second.examples.labels, class_order)
    have_texts = all(any(texts) for texts in (*first.examples.texts, *second.examples.texts))
    in_first = _positions(first.examples, first_labels, by_text=have_texts)
    in_second = _positions(second.examples, second_labels, by_text=have_texts)

    keys = [key for key in in_first if key in in_second]
    first_rows = np.array([in_first[key] for key in keys], int)
    second_rows = np.array([in_second[key] for key in keys], int)
    require(
        np.array_equal(first_labels[first_rows], second_labels[second_rows]),
        "A run has no texts, so rows are matched by their numbers, but rows of the same number have different "
        "labels. Calibrate both on the same rows, in the same order.",
    )
    return first_rows, second_rows


def _positions(examples: Examples, labels: np.ndarray, *, by_text: bool) -> dict[Hashable, int]:
    """Each row's position, under its text and label or else its number in the file, and which copy of that it is."""
    copies: collections.Counter[Hashable] = collections.Counter()
    positions: dict[Hashable, int] = {}
    for position, label in enumerate(labels.tolist()):
        key = (tuple(examples.texts[position]), str(label)) if by_text else int(examples.rows[position])
        copies[key] += 1
        positions[key, copies[key]] = position
    return positions


def _parted_rows(examples: Examples, logits: Mapping[str, np.ndarray]) -> list[PartedRow]:
    link = examples.link
    predicted, of_truth, is_right = {}, {}, {}
    for side, values in logits.items():
        probabilities = probabilities_of(values, link)
        predicted[side] = link.predicted(probabilities)
        of_truth[side] = link.of_truth(probabilities, examples.labels)
        is_right[side] = are_right(values, examples.labels)

    differ = (link.answers(predicted["first"]) != link.answers(predicted["second"])).any(-1)
    by_gap = np.argsort(-np.abs(of_truth["first"] - of_truth["second"]), kind="stable")
    return [
        PartedRow(
            row=int(examples.rows[row]),
            texts=list(examples.texts[row]),
            true=examples.label_of(row),
            right=next((side for side in logits if is_right[side][row]), "neither"),
            first_label=link.in_words(predicted["first"][row], examples.classes),
            second_label=link.in_words(predicted["second"][row], examples.classes),
            first_probability_of_true=round(float(of_truth["first"][row]), 6),
            second_probability_of_true=round(float(of_truth["second"][row]), 6),
        )
        for row in by_gap[differ[by_gap]].tolist()
    ]
