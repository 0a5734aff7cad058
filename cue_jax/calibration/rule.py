"""What a rule is: a decision about each row, with a guarantee from rows that nothing else was fitted on."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.evidence import Evidence

# Arrays by name, each with one entry a row.
Decisions = Mapping[str, Any]


class Calibrated(NamedTuple):
    """Labelled rows, with their calibrated probabilities."""

    probabilities: np.ndarray
    labels: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule(abc.ABC):
    """The instance holds what was asked for. The weights are JSON numbers, stored beside it under `name`."""

    name: ClassVar[str]

    @abc.abstractmethod
    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        """The fitting rows may shape the search in any way. The guarantee rests on the rule rows alone."""

    @abc.abstractmethod
    def apply(self, weights: Weights, probabilities: Array, evidence: Evidence) -> dict[str, Array]:
        """Pure JAX. A row abstains if any rule gives "abstain" for it."""

    @abc.abstractmethod
    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        """How the rule did on labelled rows, for `metrics.json`."""

    @abc.abstractmethod
    def shortfall(self, weights: Weights) -> str | None:
        """A warning, if the rows could not give what was asked for."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FittedRule:
    rule: Rule = dataclasses.field(metadata={"static": True})
    weights: Weights


def loosened(cut_off: Any, dtype: Any) -> Any:
    """A cut-off is often some rows' own probability, and a softmax's last bits must not put those below it."""
    return cut_off * (1 - 8 * float(jnp.finfo(dtype).eps))
