"""A few numbers for each labelled row, and no text: enough to set new rules, and to notice a shift."""

from typing import NamedTuple

import numpy as np

from cue_jax.models.links import link_of


class Calibrated(NamedTuple):
    """What the calibrated model made of some labelled rows."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    # The true label's probability or, of independent labels, the least of a true yes or no.
    of_truth: np.ndarray
    novelty: np.ndarray | None = None
    # Only independent labels keep them all, as each is decided by its own.
    probabilities: np.ndarray | None = None

    @classmethod
    def of(cls, probabilities: np.ndarray, labels: np.ndarray, novelty: np.ndarray | None = None) -> "Calibrated":
        link = link_of(labels)
        decided, kept = link.decide(probabilities), probabilities if labels.shape == probabilities.shape else None
        return cls(labels, decided["label"], decided["confidence"], link.of_truth(probabilities, labels), novelty, kept)

    @property
    def by_label(self) -> np.ndarray:
        assert self.probabilities is not None
        return self.probabilities

    def select(self, rows: np.ndarray) -> "Calibrated":
        return Calibrated._make(None if values is None else values[rows] for values in self)

    @property
    def decisions(self) -> dict[str, np.ndarray]:
        """What a rule that abstains reads."""
        optional = {"novelty": self.novelty, "probabilities": self.probabilities}
        kept = {name: values for name, values in optional.items() if values is not None}
        return {"label": self.predicted, "confidence": self.confidence} | kept


class KeptRows(NamedTuple):
    # Scored by fits that had not seen them.
    held_out: Calibrated
    # A number for each of those, which rows with the same text share.
    groups: np.ndarray
    # None if no rows were set aside. The held-out ones then had a part in the calibration, and cannot set rules.
    fitting: Calibrated | None = None
    # The hashes of the texts whose labels fitted the calibrators, where they are known.
    fitted_on: np.ndarray | None = None

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {"held_out": self.held_out._asdict(), "fitting": self.fitting._asdict() if self.fitting else {}}
        arrays = {f"{part}/{name}": values for part, own in parts.items() for name, values in own.items()}
        arrays |= {"groups": self.groups, "fitted_on": self.fitted_on}
        return {name: values for name, values in arrays.items() if values is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "KeptRows":
        def part(name: str) -> Calibrated:
            return Calibrated._make(arrays.get(f"{name}/{field}") for field in Calibrated._fields)

        fitting = part("fitting") if "fitting/labels" in arrays else None
        return cls(part("held_out"), arrays["groups"], fitting, arrays.get("fitted_on"))
