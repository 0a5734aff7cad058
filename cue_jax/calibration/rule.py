"""What a rule is: a decision about each row, with a guarantee from rows that nothing else was fitted on."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.models.links import link_of

# Arrays by name, each with one entry a row.
Decisions = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule(abc.ABC):
    """The instance holds what was asked for. The weights are JSON numbers or lists, stored beside it under `name`."""

    name: ClassVar[str]
    # If so, its guarantee is about the familiar rows, and it reads no more of a row than `Calibrated.decisions`.
    abstains: ClassVar[bool] = False

    @abc.abstractmethod
    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        """The fitting rows may shape the search in any way. The guarantee rests on the rule rows alone."""

    @abc.abstractmethod
    def apply(self, weights: Weights, decisions: Decisions) -> dict[str, Any]:
        """Pure JAX, on weights that are arrays with NaN for None. A row abstains if any rule gives "abstain" for it."""

    @abc.abstractmethod
    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        """How the rule did on labelled rows, for `metrics.json`."""

    @abc.abstractmethod
    def shortfall(self, weights: Weights, classes: Sequence[str]) -> str | None:
        """A warning, if the rows could not give what was asked for."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FittedRule:
    rule: Rule = dataclasses.field(metadata={"static": True})
    weights: Weights

    def as_arrays(self) -> "FittedRule":
        return FittedRule(self.rule, {name: np.asarray(value, float) for name, value in self.weights.items()})


def applied(rules: Sequence[FittedRule], decisions: Decisions) -> dict[str, Any]:
    """The decisions, with "abstain" and whatever else the rules give."""
    decisions, abstain = dict(decisions), decisions["confidence"] < 0
    for fitted in rules:
        decisions |= fitted.rule.apply(fitted.weights, decisions)
        abstain = abstain | decisions.pop("abstain", False)
    return link_of(decisions["label"]).settle(decisions | {"abstain": abstain})


def loosened(cut_off: Any, dtype: Any) -> Any:
    """A cut-off is often some rows' own probability, and a softmax's last bits must not put those below it."""
    return cut_off * (1 - 8 * float(jnp.finfo(dtype).eps))


def widened(cut_off: Any) -> Any:
    """For a cut-off of coverage, which is one text's own probability and only covers more when it is lower.

    That text has to stay covered in another batch or on another processor, where the encoder rounds differently.
    """
    return cut_off * (1 - 1e-4)
