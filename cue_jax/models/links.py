"""A head's link: how its logits become probabilities, decisions and a loss.

Either link poses *questions*, each with one right *option*. A softmax poses one, whose options are the classes.
Independent sigmoids pose one for each label, with the options no and yes. Whatever is defined for a question, such as
its loss or entropy, is thereby defined for both.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special

from cue_jax.errors import require
from cue_jax.functional.masking import masked_mean

# NumPy's or JAX's. A result is of the same kind.
AnyArray = Any
# As a cell that reads back as the empty list.
NONE_APPLIES = "[]"


def array_library(array: AnyArray) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else jnp


@dataclasses.dataclass(frozen=True)
class Link(abc.ABC):
    name: ClassVar[str]
    # What a checkpoint's config.json calls it.
    problem_type: ClassVar[str | None]

    @abc.abstractmethod
    def questions(self, logits: AnyArray) -> AnyArray:
        """The logits of each question's options, of shape (rows, questions, options)."""

    @abc.abstractmethod
    def options(self, probabilities: AnyArray) -> AnyArray:
        """The probabilities of each question's options, of that shape too."""

    @abc.abstractmethod
    def option_names(self, classes: Sequence[str], question: int) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def probabilities(self, logits: AnyArray) -> AnyArray:
        """A probability for each logit."""

    @abc.abstractmethod
    def predicted(self, probabilities: AnyArray) -> AnyArray:
        """The likeliest answers, in the form that gold labels have."""

    @abc.abstractmethod
    def indicators(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """Whether each row has each class."""

    @abc.abstractmethod
    def checked_labels(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """A user's labels, in the dtype that tells an objective how to read them."""

    @abc.abstractmethod
    def renumbered(self, labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The labels with class i as class `numbers[i]`."""

    @abc.abstractmethod
    def named(self, label: Any, classes: Sequence[str]) -> Any:
        """One row's label, as a file holds it."""

    @abc.abstractmethod
    def starting_bias(self, labels: np.ndarray) -> np.ndarray | float:
        """The bias of a new output layer that will be trained on these labels."""

    def answers(self, labels: AnyArray) -> AnyArray:
        """The right option of each question, of shape (rows, questions)."""
        return labels.reshape(len(labels), -1).astype(int)

    def decide(self, probabilities: AnyArray) -> dict[str, AnyArray]:
        """The likeliest answers and their confidence. A row is as sure as its least sure answer."""
        confidence = self.options(probabilities).max(-1).min(-1)
        return {"label": self.predicted(probabilities), "confidence": confidence, "probabilities": probabilities}

    def finalise(self, decisions: dict[str, AnyArray]) -> dict[str, AnyArray]:
        """The decisions, completed once every rule has had its say."""
        return decisions

    def of_truth(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's least probability of a right option."""
        return np.take_along_axis(self.options(probabilities), self.answers(labels)[..., None], -1).min((1, 2))

    def leading(self, probabilities: np.ndarray) -> np.ndarray:
        """One of `leading_names` for each row, to count rows by."""
        return probabilities.argmax(-1)

    def leading_names(self, classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(classes)

    def loss(self, logits: jax.Array, targets: jax.Array, where: jax.Array) -> jax.Array:
        """The mean cross-entropy of a question. `targets` gives each option's share."""
        questions = self.questions(logits)
        require(
            targets.size == questions.size,
            "Labels of shape (rows, classes) are floats for a model that picks one class, where they are "
            "distributions, and integers for a multi-label model.",
        )
        return masked_mean(optax.softmax_cross_entropy(questions, targets.reshape(questions.shape)), where)

    def log_losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The log loss of each question, in float64."""
        logarithms = scipy.special.log_softmax(self.questions(logits.astype(np.float64)), -1)
        return -np.take_along_axis(logarithms, self.answers(labels)[..., None], -1)[..., 0]

    def entropies(self, logits: jax.Array) -> jax.Array:
        """The entropy of each question, from 0 when certain to 1 for a blind guess."""
        logarithms = jax.nn.log_softmax(self.questions(logits))
        return -(jnp.exp(logarithms) * logarithms).sum(-1) / jnp.log(logarithms.shape[-1])

    def in_words(self, label: Any, classes: Sequence[str]) -> str:
        names = self.named(label, classes)
        return names if isinstance(names, str) else ", ".join(names) or NONE_APPLIES


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Softmax(Link):
    """One class a row. Labels are class numbers, of shape (rows,)."""

    name: ClassVar[str] = "softmax"
    problem_type: ClassVar[str | None] = None

    def questions(self, logits: AnyArray) -> AnyArray:
        return logits[:, None]

    def options(self, probabilities: AnyArray) -> AnyArray:
        return probabilities[:, None]

    def option_names(self, classes: Sequence[str], question: int) -> tuple[str, ...]:
        return tuple(classes)

    def probabilities(self, logits: AnyArray) -> AnyArray:
        return (scipy.special if array_library(logits) is np else jax.nn).softmax(logits, -1)

    def predicted(self, probabilities: AnyArray) -> AnyArray:
        return probabilities.argmax(-1)

    def indicators(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return labels[:, None] == np.arange(classes)

    def checked_labels(self, labels: np.ndarray, classes: int) -> np.ndarray:
        if labels.ndim == 2 and labels.dtype.kind in "biuf":
            are_shares = labels.shape[1] == classes and (labels >= 0).all() and np.allclose(labels.sum(-1), 1, 0, 0.02)
            require(are_shares, f"A label that is a distribution needs {classes} shares that add up to 1.")
            return (labels / labels.sum(-1, keepdims=True)).astype(np.float32)
        are_numbers = labels.ndim == 1 and np.isin(labels, range(classes)).all()
        require(are_numbers, f"Labels are class numbers from 0 to {classes - 1}, which are whole, or rows of shares.")
        return labels.astype(np.int32)

    def renumbered(self, labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return numbers[labels]

    def named(self, label: Any, classes: Sequence[str]) -> str:
        return classes[label]

    def starting_bias(self, labels: np.ndarray) -> float:
        return 0.0


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Sigmoid(Link):
    """Any number of labels a row. Labels say whether each applies, in the shape (rows, labels)."""

    name: ClassVar[str] = "sigmoid"
    problem_type: ClassVar[str | None] = "multi_label_classification"

    def questions(self, logits: AnyArray) -> AnyArray:
        library = array_library(logits)
        return library.stack([library.zeros_like(logits), logits], -1)

    def options(self, probabilities: AnyArray) -> AnyArray:
        return array_library(probabilities).stack([1 - probabilities, probabilities], -1)

    def option_names(self, classes: Sequence[str], question: int) -> tuple[str, ...]:
        return f"not {classes[question]}", classes[question]

    def probabilities(self, logits: AnyArray) -> AnyArray:
        return scipy.special.expit(logits) if array_library(logits) is np else jax.nn.sigmoid(logits)

    def predicted(self, probabilities: AnyArray) -> AnyArray:
        return probabilities > 0.5

    def finalise(self, decisions: dict[str, AnyArray]) -> dict[str, AnyArray]:
        """Give each label a "yes" and a "possible". One that is only possible is unsure, as in a rejected row."""
        yes = decisions.get("yes", decisions["label"])
        possible = decisions.get("possible", decisions["label"])
        if "unfamiliar" in decisions:
            rejected = decisions["unfamiliar"][:, None]
            yes = yes & ~rejected
            possible = possible | rejected
        return decisions | {"yes": yes, "possible": possible}

    def leading(self, probabilities: np.ndarray) -> np.ndarray:
        return np.column_stack([probabilities, np.full(len(probabilities), 0.5)]).argmax(-1)

    def leading_names(self, classes: Sequence[str]) -> tuple[str, ...]:
        return *classes, "(no label)"

    def indicators(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return labels.astype(bool)

    def checked_labels(self, labels: np.ndarray, classes: int) -> np.ndarray:
        are_flags = labels.shape[1:] == (classes,) and np.isin(labels, (0, 1)).all()
        require(are_flags, f"Each row needs a 0 or 1 for each of the model's {classes} labels.")
        return labels.astype(np.int32)

    def renumbered(self, labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return labels[:, np.argsort(numbers)]

    def named(self, label: Any, classes: Sequence[str]) -> list[str]:
        return [classes[index] for index in np.flatnonzero(label).tolist()]

    def starting_bias(self, labels: np.ndarray) -> np.ndarray:
        """Each label's log-odds. From 0, the first epoch would go on learning that most labels are absent."""
        return scipy.special.logit((labels.sum(0) + 0.5) / (len(labels) + 1))


SOFTMAX: Link = Softmax()
SIGMOID: Link = Sigmoid()
LINKS = {link.name: link for link in (SOFTMAX, SIGMOID)}


def link_of(labels: AnyArray) -> Link:
    """The link that these labels are for."""
    return SIGMOID if labels.ndim == 2 else SOFTMAX


def require_serves(method: Any, link: Link, what: str) -> None:
    """Refuse a method that cannot serve. One serves independent labels only if its class says `multi_label = True`."""
    require(
        link == SOFTMAX or method.multi_label,
        f"The {what} {getattr(method, 'name', type(method).__name__)!r} assumes one label a row, so it cannot serve "
        "a multi-label model.",
    )


def require_one_label(link: Link, what: str) -> None:
    require(link == SOFTMAX, f"{what} assumes one label a row, so it cannot serve a multi-label model.")


def probabilities_of(logits: np.ndarray, link: Link = SOFTMAX) -> np.ndarray:
    """The probabilities in float64, where confident rows do not all round to 1."""
    return link.probabilities(np.asarray(logits, np.float64))


def log_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's NLL, in float64."""
    return link_of(labels).log_losses(logits, labels).sum(-1)


def are_right(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether all of a row's likeliest answers are right."""
    link = link_of(labels)
    return (link.questions(logits).argmax(-1) == link.answers(labels)).all(-1)
