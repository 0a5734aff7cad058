"""Labelled rows, with what the model and each calibrator made of them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.decide import decide_rows
from cue_jax.calibration.evidence import Evidence, LabelledEvidence
from cue_jax.calibration.rule import Decisions
from cue_jax.calibration.state import Calibration, fixed_temperature
from cue_jax.data.entries import report_truncated
from cue_jax.data.examples import Examples
from cue_jax.data.masks import with_finite_masks
from cue_jax.data.repeats import text_groups
from cue_jax.prediction.network import Network


class Encoded(NamedTuple):
    examples: Examples
    evidence: Evidence
    truncated: np.ndarray

    @property
    def labelled(self) -> LabelledEvidence:
        return LabelledEvidence(self.evidence, self.examples.labels, text_groups(self.examples.texts))


@dataclasses.dataclass(frozen=True)
class Scored:
    examples: Examples
    # By method.
    logits: Mapping[str, np.ndarray]
    decisions: Decisions
    truncated: np.ndarray


def encode(network: Network, examples: Examples, features: Sequence[str]) -> Encoded:
    tokenized, evidence = network.encode(examples.texts, features)
    return Encoded(examples, evidence, tokenized.truncated)


def of_logits(examples: Examples, logits: np.ndarray) -> Encoded:
    return Encoded(examples, Evidence(with_finite_masks(logits), {}), np.zeros(len(examples), bool))


def warn_of_truncation(network: Network, *parts: Encoded) -> None:
    """For the parts of one file together."""
    truncated = np.concatenate([part.truncated for part in parts])
    report_truncated(int(truncated.sum()), len(truncated), parts[0].examples.source, network.tokenizer.max_length)


def score(calibration: Calibration, encoded: Encoded, split: str = "test") -> Scored:
    """The out-of-domain split also gets the temperature that was fitted for it."""
    examples, evidence, truncated = encoded
    logits = calibration.all_logits(evidence)
    if split == "ood" and calibration.ood_temperature is not None:
        logits["ood_temperature"] = fixed_temperature(calibration.ood_temperature).logits(evidence)
    return Scored(examples, logits, decide_rows(calibration.policy, evidence), truncated)
