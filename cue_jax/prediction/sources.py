"""Sources of evidence, and the reading of labelled rows for them.

A source is whatever can say what a classifier made of some rows: a network, saved logits, or an exported graph.
The calibration pipeline sees only their evidence.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from cue_jax.calibration.labelled_evidence import LabelledEvidence, Signature
from cue_jax.data import fingerprints
from cue_jax.data.examples import Examples, with_groups
from cue_jax.data.formats import memory
from cue_jax.data.joining import open_labelled
from cue_jax.data.label_matching import named_classes
from cue_jax.data.logit_examples import labelled_logits
from cue_jax.data.logits import read_logits
from cue_jax.data.masks import with_finite_masks
from cue_jax.data.multi_label import READERS
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, open_table
from cue_jax.data.unfit_rows import are_among, without_fitted_rows, without_sampled_answers, without_training_rows
from cue_jax.devices import hosts
from cue_jax.errors import InputError, require
from cue_jax.metrics.effective_size import say_what_rows_are_worth
from cue_jax.models.evidence import FEATURES, Evidence
from cue_jax.models.links import SIGMOID, SOFTMAX, Link
from cue_jax.models.network import Network
from cue_jax.prediction.predictor import Predictor
from cue_jax.runs import identity
from cue_jax.runs.migrations import Conventions
from cue_jax.runs.stored_model import copy_model
from cue_jax.spelling import flag

# Fewer rows can be of one class by chance.
_ROWS_OF_SEVERAL_CLASSES = 10


class Source(abc.ABC):
    # What users call the classifier, and its network if the source has one.
    name: str
    network: Network | None

    @abc.abstractmethod
    def signature(self, examples: Examples) -> Signature:
        """What the classifier reads and answers, on rows like these."""

    @abc.abstractmethod
    def evidence(self, examples: Examples, features: Sequence[str] = FEATURES) -> LabelledEvidence:
        """The rows with their logits, and with those of the `features` that the source can give."""

    @abc.abstractmethod
    def identity(self, conventions: Conventions) -> dict[str, str]:
        """Hashes of all that decides a logit."""

    @property
    def trained_on(self) -> np.ndarray:
        """The fingerprints of the classifier's training rows, where they are known."""
        return fingerprints.NONE if self.network is None else self.network.trained_on

    @property
    def commits(self) -> dict[str, str]:
        """The commit of each hub repository that the classifier came from."""
        return {} if self.network is None else dict(self.network.checkpoint.commits)

    def keep_in(self, run: epath.Path, classes: Sequence[str]) -> None:
        """Copy the network into a run's folder, so that the run can predict by itself."""
        if (network := self.network) is not None:
            hosts.on_primary(lambda: copy_model(network, classes, run))


@dataclasses.dataclass
class NetworkSource(Source):
    name: str
    network: Network

    @classmethod
    def of(cls, predictor: Predictor) -> "NetworkSource":
        return cls(predictor.name, predictor.network.load())

    def signature(self, examples: Examples) -> Signature:
        return Signature(
            classes=examples.classes,
            link=examples.link,
            texts_per_row=len(examples.texts[0]),
            max_length=self.network.tokenizer.max_length,
            dtype=self.network.dtype,
            spreads_leftover=examples.link == SOFTMAX,
            zero_shot=self.network.checkpoint.is_zero_shot,
        )

    def evidence(self, examples: Examples, features: Sequence[str] = FEATURES) -> LabelledEvidence:
        tokenized, evidence = self.network.encode(examples.texts, features)
        return LabelledEvidence(examples, evidence, self.signature(examples), tokenized.truncated)

    def identity(self, conventions: Conventions) -> dict[str, str]:
        return identity.of_network(self.network, conventions) | {"dtype": self.network.dtype}

    def encoder_identity(self) -> dict[str, str]:
        """The same without the head, which may be computed, and so differ in its rounding from machine to machine."""
        return identity.of_encoder(self.network) | {"dtype": self.network.dtype}


@dataclasses.dataclass
class LogitsSource(Source):
    # The number of each saved row in its file, and its logits.
    rows: np.ndarray
    logits: np.ndarray
    # How masks are read. It has to be as the calibration in use read them.
    spreads_leftover: bool = False
    name: str = "Saved logits"
    network: None = None

    def signature(self, examples: Examples) -> Signature:
        return Signature(classes=examples.classes, link=examples.link, spreads_leftover=self.spreads_leftover)

    def evidence(self, examples: Examples, features: Sequence[str] = FEATURES) -> LabelledEvidence:
        position_of = {row: position for position, row in enumerate(self.rows.tolist())}
        logits = self.logits[[position_of[row] for row in examples.rows.tolist()]]
        truncated = np.zeros(len(examples), bool)
        evidence = Evidence(with_finite_masks(logits, spreads_leftover=self.spreads_leftover), {})
        return LabelledEvidence(examples, evidence, self.signature(examples), truncated)

    def identity(self, conventions: Conventions) -> dict[str, str]:
        return {"weights": identity.logits_fingerprint(self.logits)}


def read_labelled(
    predictor: Predictor | None, data: Rows, logits: Rows, labels: Any, reading: ReadOptions, *, multi_label: bool
) -> tuple[Examples, Source]:
    """Labelled rows, and the source of their evidence: the saved `logits` if they are given, or else the model."""
    require_one_source(predictor, data, logits)
    link = link_for(predictor, multi_label)
    if logits is None:
        assert predictor is not None
        return read_for_model(predictor, data, labels, reading), NetworkSource.of(predictor)

    classes = None if predictor is None else predictor.calibration.classes
    saved = read_logits(logits, reading, labels, known=classes or ())
    spreads_leftover = link == SOFTMAX
    if predictor is not None:
        predictor.require_serves_logits(saved.logits.shape[1])
        spreads_leftover = predictor.calibration.spreads_leftover
    examples, usable_logits = labelled_logits(saved, reading, classes, link)
    return examples, LogitsSource(examples.rows, usable_logits, spreads_leftover)


def read_for_model(
    predictor: Predictor, data: Rows, labels: Any, reading: ReadOptions, labels_name: str = "`labels`"
) -> Examples:
    """The rows, with their labels matched to the model's. `labels`, if given, take the place of a column."""
    checkpoint = predictor.network.checkpoint
    reason = checkpoint.why_not_a_classifier()
    require(reason is None, f"{checkpoint.name} {reason}.")
    # Without a class name only the tensors tell, and a base model's made-up labels would be blamed first.
    if checkpoint.class_name is None:
        predictor.network.load()

    classes = named_classes(predictor.calibration.classes, reading.label_map) if checkpoint.labels else None
    examples = read_examples(data, labels, reading, checkpoint.link, classes, labels_name)
    predictor.warn_of_other_shape(examples.texts[0], examples.source)
    predictor.network.require_shape(examples.texts[0])
    return examples


def read_examples(
    data: Rows,
    labels: Any,
    reading: ReadOptions,
    link: Link,
    classes: Sequence[str] | None = None,
    labels_name: str = "`labels`",
) -> Examples:
    """Labelled rows with their groups. Without `classes`, the labels name them."""
    if labels is None:
        table, reading = open_labelled(data, reading, link, classes or ())
    else:
        table = open_table(data, reading, labelled=False, classes=classes or ())
        table = memory.with_labels(table, labels, labels_name)
        reading = dataclasses.replace(reading, label_column=memory.GIVEN_LABELS)
    return with_groups(READERS[link](table, reading, classes), reading)


def usable_for_calibration(examples: Examples, source: Source) -> Examples:
    """The rows that a calibration can rest on: a fair sample that did not train the model, with two classes."""
    examples = without_sampled_answers(examples)
    seen = are_among(examples, source.trained_on)
    require(
        not seen.all(),
        f"{examples.source}: {source.name} was trained on all of these {len(seen):,} rows, so no calibration or "
        "guarantee can rest on them. Pass rows that it has not seen.",
    )
    examples = without_training_rows(examples, seen)
    if problem := only_one_class(examples):
        raise InputError(f"{problem} It takes rows of two classes or more.")
    say_what_rows_are_worth(examples)
    return examples


def fresh_rows(examples: Examples, source: Source, predictor: Predictor) -> Examples:
    """The rows that fitted nothing of the predictor's."""
    # Saved logits may have no texts to be known by.
    logits = source.evidence(examples).evidence.logits if source.network is None else None
    return without_fitted_rows(examples, are_among(examples, predictor.fitted_on, logits), predictor.name)


def only_one_class(examples: Examples) -> str | None:
    """A sentence that says so, if all the rows have one label and that cannot be chance."""
    if len(examples) < _ROWS_OF_SEVERAL_CLASSES or (examples.labels != examples.labels[0]).any():
        return None
    return (
        f"{examples.source}: all {len(examples):,} rows have the label {examples.label_of(0)!r}. If the true labels "
        f"are in another column, name it with {flag('--label-column')}."
    )


def require_one_source(model: object, data: object, logits: object) -> None:
    require(data is None or logits is None, f"Give {flag('--data')} or {flag('--logits')}, not both.")
    require(
        logits is not None or (model is not None and data is not None),
        f"Give {flag('--model')} with {flag('--data')}, or {flag('--logits')}.",
    )


def link_for(predictor: Predictor | None, multi_label: bool) -> Link:
    """The model's link. The flag speaks only for logits that come without a model."""
    if predictor is None:
        return SIGMOID if multi_label else SOFTMAX
    require(
        not multi_label or predictor.calibration.link == SIGMOID,
        f"{predictor.name} picks one label, so {flag('--multi-label')} does not apply. If it was trained for several, "
        f"set problem_type to {SIGMOID.problem_type!r} in its config.json.",
    )
    return predictor.calibration.link
