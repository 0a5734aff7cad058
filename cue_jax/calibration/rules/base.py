"""The interface of a rule, what it is asked for, and the rows that it is fitted on."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pydantic

from cue_jax.calibration.labelled_evidence import Signature
from cue_jax.calibration.settings import Guarantees
from cue_jax.data.labels import by_class
from cue_jax.errors import require
from cue_jax.metrics.effective_size import independent_rows
from cue_jax.models.links import SOFTMAX, AnyArray, Link, link_of
from cue_jax.notices import Notice
from cue_jax.records import Json, OpenShare, Record
from cue_jax.spelling import flag

# Arrays with an entry for each row, under the names that an exported graph gives its outputs. There are always
# "probabilities", "label" and "confidence". A model with features adds "novelty", and each rule adds its own.
Decisions = dict[str, AnyArray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The guarantees, checked against one classifier and put in its terms."""

    link: Link = SOFTMAX
    max_risk: float | None = None
    assurance: float = Guarantees.assurance
    target_coverage: float | None = None
    per_class: bool = False
    # A stricter limit, or None, for each class.
    class_risk: Sequence[float | None] = ()
    # The share of in-distribution rows that may be rejected as out-of-distribution.
    ood_rate: float | None = None
    # Whether a search starts where the confidences suggest, and not at fixed places. A cross-fitted one does.
    follows_scores: bool = False

    @classmethod
    def of(cls, guarantees: Guarantees, signature: Signature, *, follows_scores: bool = False) -> "Request":
        require(
            not (signature.multiple_choice and (guarantees.per_class or guarantees.class_risk)),
            f"{flag('--per-class')} and {flag('--class-risk')} need classes, but in multiple choice a label is only a "
            "position.",
        )
        require(
            signature.has_features or guarantees.unfamiliar in ("auto", None),
            f"{flag('--unfamiliar')} reads the model's layers, so it needs {flag('--model')} with {flag('--data')}, "
            f"not {flag('--logits')}.",
        )
        require(
            signature.link == SOFTMAX or guarantees.per_class or not guarantees.class_risk,
            f"For a multi-label model, {flag('--class-risk')} needs {flag('--per-class')}.",
        )
        return cls(
            link=signature.link,
            max_risk=guarantees.max_risk,
            assurance=guarantees.assurance,
            target_coverage=guarantees.coverage,
            per_class=guarantees.per_class,
            class_risk=by_class(guarantees.class_risk, signature.classes, flag("--class-risk")),
            ood_rate=guarantees.ood_rate if signature.has_features else None,
            follows_scores=follows_scores,
        )

    @property
    def risk_limits(self) -> list[float]:
        """The limit on risk that each class has to keep."""
        assert self.max_risk is not None
        return [min(stricter or 1, self.max_risk) for stricter in self.class_risk]


@dataclasses.dataclass(frozen=True)
class ScoredRows:
    """Labelled rows with the calibrated model's scores, and no text. Index it with an array for a subset.

    The fields' names are also those of the arrays in `rows.safetensors`.
    """

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    # The true label's probability. Of independent labels, the least probability of a true yes or no.
    of_truth: np.ndarray
    # The out-of-distribution score, for a model with features.
    novelty: np.ndarray | None = None
    # A single-label run of an earlier release did not keep them.
    probabilities: np.ndarray | None = None
    # A number for each row, which related rows share. Without them, every row stands alone.
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        labels: np.ndarray,
        novelty: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> "ScoredRows":
        link = link_of(labels)
        decisions = link.decide(probabilities)
        of_truth = link.of_truth(probabilities, labels)
        return cls(labels, decisions["label"], decisions["confidence"], of_truth, novelty, probabilities, groups)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "ScoredRows":
        return ScoredRows(**{name: values[rows] for name, values in vars(self).items() if values is not None})

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The labels and the scores."""
        return {name: values for name, values in vars(self).items() if values is not None and name != "groups"}

    @property
    def group_numbers(self) -> np.ndarray:
        return np.arange(len(self)) if self.groups is None else self.groups

    @property
    def independent_rows(self) -> int:
        return independent_rows(self.group_numbers)

    @property
    def label_probabilities(self) -> np.ndarray:
        """The probabilities of a multi-label model, which are always kept."""
        assert self.probabilities is not None
        return self.probabilities

    @property
    def decisions(self) -> Decisions:
        """The rows as a rule reads them, before any rule has had its say."""
        scores = {name: values for name, values in self.arrays.items() if name in ("novelty", "probabilities")}
        return {"label": self.predicted, "confidence": self.confidence, **scores}


class Exposure(NamedTuple):
    """What one limit is about: each row's errors, among its trials, such as its wrong yeses among its yeses."""

    errors: np.ndarray
    trials: np.ndarray
    limit: float
    # The class whose own limit it is.
    of_class: int | None = None


class Rule(Record, abc.ABC):
    """A fitted rule. Its fields are what was asked for and what was found, and are its schema in `calibration.json`.

    A list among the fields has one entry for each class.

    Attributes:
        key: Where the rule stands in `calibration.json`, and its measurement in `metrics.json`. Kinds that are
            never asked for together may share one.
        links: The kinds of classifier that it serves.
        abstains: Whether `apply` gives "abstain". It is then fitted on the rows that earlier screens accept.
        kind: The tag by which a stored rule finds its class.
        rows: How many independent rows its guarantee rests on.
    """

    model_config = pydantic.ConfigDict(extra="ignore", allow_inf_nan=False)

    key: ClassVar[str]
    links: ClassVar[tuple[Link, ...]] = (SOFTMAX,)
    abstains: ClassVar[bool] = False

    kind: str
    rows: pydantic.NonNegativeInt

    @classmethod
    @abc.abstractmethod
    def is_asked(cls, request: Request) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def fit(cls, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        """Fit the rule. The fit set may shape the search in any way; the guarantee rests on the calibration set."""

    @abc.abstractmethod
    def apply(self, decisions: Decisions) -> Decisions:
        """The rule's own decisions. An export traces it with JAX's arrays, for which `array_library` stands in."""

    @abc.abstractmethod
    def measure(self, decisions: Decisions, labels: np.ndarray, groups: np.ndarray) -> Record:
        """How the rule did on labelled rows."""

    def exposures(self, decisions: Decisions, labels: np.ndarray) -> list[Exposure]:
        """Those of its limits that other rows could break, on labelled rows. One with no threshold cannot."""
        return []

    def shortfall(self, classes: Sequence[str]) -> Notice | None:
        """A warning, if the rows could not give what was asked for."""
        return None

    @classmethod
    def screens(cls) -> bool:
        """Whether it takes whole rows out. It is then fitted first, and a limit on risk is about the rows left."""
        return cls.abstains

    def accepted(self, calibration_set: ScoredRows) -> ScoredRows:
        """The rows that a rule that screens passes on to the later ones."""
        return calibration_set[~self.apply(calibration_set.decisions)["abstain"]]

    def to_json(self) -> Json:
        return self.model_dump(mode="json")


class RiskLimit(Rule):
    """A rule that keeps the error among its answers within `max_risk`, with a probability of `assurance`."""

    abstains: ClassVar[bool] = True

    max_risk: OpenShare
    assurance: OpenShare

    @classmethod
    def screens(cls) -> bool:
        return False

    def at_limit(self, request: Request, fit_set: ScoredRows, calibration_set: ScoredRows) -> Self:
        """The same rule, fitted for the request's limit."""
        asked = self.model_dump(include={"assurance", "per_class", "class_risk"})
        return self.fit(dataclasses.replace(request, **asked), fit_set, calibration_set)

    @abc.abstractmethod
    def limit_row(self, decisions: Decisions, labels: np.ndarray) -> Record:
        """The rule's line in the table of other limits."""


def reaches(scores: AnyArray, thresholds: AnyArray) -> AnyArray:
    """Whether each score is at least its threshold. No score reaches a threshold of NaN."""
    return scores >= loosened(thresholds, scores.dtype)


def loosened(thresholds: AnyArray, dtype: np.dtype) -> AnyArray:
    """Thresholds lowered by a few last bits. One is often a row's own score, which rounding must not put below it."""
    return thresholds * (1 - 8 * float(np.finfo(dtype).eps))


def as_array(thresholds: float | Sequence[float | None] | None) -> np.ndarray:
    """Thresholds in float64, with NaN for None."""
    return np.asarray(thresholds, float)
