"""Refuses a graph that does not say what the product says."""

from collections.abc import Mapping

import numpy as np

from cue_jax.calibration.decide import Policy, decide_rows, in_float64
from cue_jax.calibration.evidence import Evidence
from cue_jax.calibration.rule import applied
from cue_jax.errors import require

# Two runtimes add float32 numbers in different orders. The first is absolute, and the second relative.
PROBABILITY_TOLERANCE, _DISTANCE_TOLERANCE = 1e-3, 1e-2


def require_agreement(outputs: Mapping[str, np.ndarray], policy: Policy, evidence: Evidence) -> float:
    """The largest difference in a probability.

    Rounding can take a row across a threshold, so decisions have to follow exactly from the graph's own scores.
    """
    expected, link = decide_rows(policy, evidence), policy.link
    gaps = np.abs(outputs["probabilities"] - expected["probabilities"])
    raw_gaps = np.abs(link.probabilities(outputs["logits"]) - link.probabilities(evidence.logits))
    scores = {name: outputs[name] for name in ("novelty",) if name in expected}
    with in_float64():
        decisions = applied(policy.rules, link.decide(outputs["probabilities"]) | scores)
    agree = {"logits": raw_gaps <= PROBABILITY_TOLERANCE}
    agree |= {name: outputs[name] == np.asarray(own) for name, own in decisions.items()}
    agree |= {"probabilities": gaps <= PROBABILITY_TOLERANCE}
    if policy.novelty is not None:
        least, most = (policy.novelty.rank(expected["distance"] * (1 + own * _DISTANCE_TOLERANCE)) for own in (-1, 1))
        agree["novelty"] = (least - 1e-6 <= outputs["novelty"]) & (outputs["novelty"] <= most + 1e-6)
    for name, own in agree.items():
        differing = np.count_nonzero(~own.reshape(len(own), -1).all(-1))
        require(
            not differing,
            f"The ONNX graph differs from cue_jax in its {name} on {differing:,} of {len(own):,} rows, so nothing was "
            "exported. This is a fault in cue_jax or in this version of ONNX Runtime, and not in the model.",
        )
    return float(gaps.max())
