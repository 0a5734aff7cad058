"""From evidence to what is said of each row. Whatever predicts, explains, measures or exports goes through here."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cue_jax.calibration.calibrator import FittedCalibrator
from cue_jax.calibration.evidence import Evidence, over_rows, with_features
from cue_jax.calibration.rule import Decisions, FittedRule


class Policy(NamedTuple):
    """The calibrator in use, if any, and the rules that were set on its probabilities. It is a pytree."""

    calibrator: FittedCalibrator | None = None
    rules: tuple[FittedRule, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        return () if self.calibrator is None else self.calibrator.calibrator.features

    def logits(self, evidence: Evidence) -> Array:
        return evidence.logits if self.calibrator is None else self.calibrator(evidence)


def decide(policy: Policy, evidence: Evidence) -> dict[str, Array]:
    """Each row's "label", "probabilities" and "abstain", and whatever else the rules give. It is pure JAX."""
    evidence = evidence._replace(logits=policy.logits(evidence))
    probabilities = jax.nn.softmax(evidence.logits.astype(float))
    decisions = {"label": probabilities.argmax(-1), "probabilities": probabilities}
    abstain = jnp.zeros(len(probabilities), bool)
    for fitted in policy.rules:
        decisions |= fitted.rule.apply(fitted.weights, probabilities, evidence)
        abstain |= decisions.pop("abstain", False)
    return decisions | {"abstain": abstain}


_decide = jax.jit(decide)


def decide_rows(policy: Policy, evidence: Evidence) -> Decisions:
    """`decide` for any number of rows, in float64, where confident rows do not all round to 1."""
    if policy.calibrator is not None:
        # The calibrator runs apart, in float32 as when it was measured: 64 bits would change its random numbers.
        evidence = evidence._replace(logits=policy.calibrator.logits(evidence))
    # A TPU has no float64 of its own.
    device = jax.local_devices(backend="cpu")[0] if jax.default_backend() == "tpu" else None
    with jax.enable_x64(True), jax.default_device(device):
        return over_rows(functools.partial(_decide, Policy(None, policy.rules)), with_features(evidence, ()))
