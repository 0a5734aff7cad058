"""What is compared between the calibration rows and new ones, and how large a change counts as a shift."""

from typing import Any, NamedTuple

import numpy as np

from cue_jax.statistics import shift

NOVELTY_BINS = 100
# Even in the logarithm of the doubt, as most rows are very sure.
CONFIDENCE_EDGES = 1 - np.logspace(0, -8, 321)[1:]


class Histograms(NamedTuple):
    """Counts of rows. Those of novelty are all 0 where there is none."""

    novelty: np.ndarray
    confidence: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(
        cls, predicted: np.ndarray, confidence: np.ndarray, novelty: np.ndarray | None, classes: int
    ) -> "Histograms":
        ranks = np.minimum((np.zeros(0) if novelty is None else novelty) * NOVELTY_BINS + 1e-3, NOVELTY_BINS - 1)
        return cls(
            np.bincount(ranks.astype(int), minlength=NOVELTY_BINS),
            np.bincount(np.searchsorted(CONFIDENCE_EDGES, confidence), minlength=len(CONFIDENCE_EDGES) + 1),
            np.bincount(predicted, minlength=classes),
        )

    def plus(self, other: "Histograms") -> "Histograms":
        return Histograms._make(map(np.add, self, other))


class _Signal(NamedTuple):
    histogram: str
    distance: shift.Distance
    least_size: float


_SIGNALS = {
    "novelty": _Signal("novelty", shift.largest_gap, 0.1),
    # A few strangers among ordinary rows hardly move the whole distribution.
    "strangest": _Signal("novelty", shift.rise_in_last_bin, 0.02),
    "confidence": _Signal("confidence", shift.largest_gap, 0.1),
    "classes": _Signal("classes", shift.share_moved, 0.1),
}


def compare_signals(usual: Histograms, new: Histograms, groups: np.ndarray, seed: int) -> dict[str, dict[str, Any]]:
    """Each signal that both sides have. `groups` tells the usual rows with the same text."""
    # Copies of a text were cut as one, so they count for fewer rows (Kish's effective size).
    worth = len(groups) / np.square(np.unique(groups, return_counts=True)[1]).sum()
    signals = {}
    for name, (histogram, distance, least) in _SIGNALS.items():
        ours, theirs = getattr(usual, histogram), getattr(new, histogram)
        # Rounded from the last bin down, and upwards, so that the strangest rows stay.
        ours = np.diff(np.ceil(np.cumsum(ours[::-1]) * worth).astype(int), prepend=0)[::-1]
        if ours.sum() and theirs.sum():
            found = shift.compare(ours, theirs, distance, seed)
            # Over many classes, chance alone moves a large share of rows.
            size = max(found.size - found.size_by_chance * (name == "classes"), 0)
            shifted = size >= least and found.p_value <= shift.LEVEL
            signals[name] = {"size": size, "least_size": least, "p_value": found.p_value, "shifted": shifted}
    return signals
