"""The rows that a model was calibrated on, and every test of new rows against them."""

from typing import NamedTuple

import numpy as np

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.base import ScoredRows
from cue_jax.metrics.effective_size import Design
from cue_jax.monitoring.class_mix import mix_signal
from cue_jax.monitoring.drift import Histograms, Signal, detect_drift

# If nearly every kept row has a copy, the file was copied as a whole, and its repeats are not stock phrases.
_MOST_LEFT_OUT = 0.9


class Reference(NamedTuple):
    histograms: Histograms
    # None for a run that kept no scores.
    rows: ScoredRows | None = None
    # After cross-fitting: the same rows, with the confidences of the final fit.
    in_sample: Histograms | None = None

    @classmethod
    def of(
        cls, calibration: Calibration, share_left_out: float = 0, seed: int = 0, among: np.ndarray | None = None
    ) -> "Reference":
        """The kept rows, less as large a share of their repeated texts as was left out of the new rows.

        A stock phrase is among both. Without it on one side only, the two would differ. A mask may say which rows it
        is to be `among`.
        """
        kept = calibration.kept
        assert kept is not None
        stays = np.ones(len(kept.held_out), bool)
        if kept.has_copy is not None and kept.has_copy.any():
            chance = np.random.default_rng(seed).random(len(stays))
            is_left_out = kept.has_copy & (chance < share_left_out / kept.has_copy.mean())
            if is_left_out.mean() <= _MOST_LEFT_OUT:
                stays = ~is_left_out

        if among is not None and (stays & among).any():
            stays = stays & among
        rows = kept.held_out[stays]
        predicted = rows.predicted if rows.probabilities is None else calibration.link.leading(rows.probabilities)
        classes = len(calibration.leading_names)
        histograms = Histograms.of(predicted, rows.confidence, rows.novelty, classes)
        if kept.final_confidence is None:
            return cls(histograms, rows)
        return cls(histograms, rows, Histograms.of(predicted, kept.final_confidence[stays], None, classes))

    def signals(
        self, calibration: Calibration, new: Histograms, seed: int, new_burst: float = 1, shared_by: int = 1
    ) -> dict[str, Signal]:
        """Every test. New rows come in groups like the reference's, or of `new_burst` rows if that is more."""
        groups = np.arange(self.histograms.rows) if self.rows is None else self.rows.group_numbers
        burst = Design(groups).usual_burst()
        bursts = burst, max(burst, new_burst)
        signals = detect_drift(self.histograms, new, bursts, seed, shared_by)
        # The final fit is surer of new rows than the folds' fits were, and less sure than of its own rows.
        if self.in_sample is not None and signals["confidence"].shifted:
            in_sample = detect_drift(self.in_sample, new, bursts, seed, shared_by)["confidence"]
            if not in_sample.shifted:
                signals["confidence"] = in_sample
        if self.rows is not None and (of_mix := mix_signal(calibration, self.rows, new, bursts[1] / burst, shared_by)):
            signals["error_under_mix"] = of_mix
        return signals
