"""A calibrated classifier that follows scikit-learn's conventions."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from cue_jax.api.model import Model, ModelLike, open_model
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.base import Calibrator
from cue_jax.calibration.model_selection import named_plugin
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.data.examples import Examples
from cue_jax.data.formats import memory
from cue_jax.data.label_matching import match_labels
from cue_jax.data.labels import are_nameless, parse_label_map
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, open_table
from cue_jax.data.table import Table
from cue_jax.errors import InputError, listing, require
from cue_jax.metrics.label_order import clearly_best_order, warn_of_label_order
from cue_jax.models.links import require_one_label
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import (
    NetworkSource,
    read_for_model,
    usable_for_calibration,
)
from cue_jax.prediction.streaming import whole_texts
from cue_jax.spelling import command, flag

# The rows that tell which way `y` numbers the classes.
_ROWS_TO_TELL = 1000


class CalibratedClassifier(ClassifierMixin, BaseEstimator):
    """A frozen text classifier and its calibration, as an estimator for `clone`, `cross_val_score` and the like.

    Every labelled row fits the calibrator. Any rules are set on scores that left each row's group out.

    Labels that are numbers count the model's classes either in its own order or, as `cross_val_predict` and
    `VotingClassifier` pass them, in the order of their names. Where those differ, the model's answers tell which
    is meant, and `fit` refuses the labels if they do not.

    Args:
        model: A fine-tuned classifier: a folder, a hub name or a `Model`. Clones share a `Model`'s weights.
        calibrator: "auto", "temperature", "matrix", "probe", "curved", or a `Calibrator` of your own.
        max_risk: Also set a rule that keeps the error among the answers within this share. The model then
            also refuses unfamiliar texts.
        assurance: The chance, over the draw of the labelled rows, that this limit holds.
        coverage: Also give label sets that hold the true label at this rate.
        exact: Set the rules only on rows that fitted nothing, so that the guarantee is proved.
        seed: Fixes the split and the folds.
        reading: Names the text's or the groups' column in a table, or maps the labels to the model's.

    Attributes:
        classes_: All the model's classes, sorted, and written as the labels given to `fit` were.
        model_: The calibrated `Model`. Its `predict` also gives the decision to abstain and the label sets.

    Example:
        >>> import cue_jax, pandas
        >>> rows = pandas.read_csv("labelled.csv")
        >>> estimator = cue_jax.CalibratedClassifier("my-model").fit(rows["text"], rows["label"])
        >>> estimator.classes_.tolist(), estimator.predict_proba(["Works well."]).shape
        (['negative', 'positive'], (1, 2))
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        calibrator: str | Calibrator = "auto",
        max_risk: float | None = None,
        assurance: float = 0.9,
        coverage: float | None = None,
        exact: bool = False,
        seed: int = 0,
        reading: ReadOptions | None = None,
    ) -> None:
        self.model = model
        self.calibrator = calibrator
        self.max_risk = max_risk
        self.assurance = assurance
        self.coverage = coverage
        self.exact = exact
        self.seed = seed
        self.reading = reading

    def fit(self, X: Rows, y: Any) -> Self:
        """Calibrate on the texts `X`, a list or a table, and their labels `y`. Rows that lack either are skipped."""
        guarantees = Guarantees(
            max_risk=self.max_risk, assurance=self.assurance, coverage=self.coverage, exact=self.exact
        )
        settings = Settings(calibrator=self.calibrator, guarantees=guarantees, seed=self.seed)
        require(named_plugin(self.calibrator) is None, f"The estimator trains no plug-in. {command('calibrate')} does.")
        table = memory.read(X, "`X`")
        labels = memory.column(y, "`y`")
        predictor = open_model(self.model)._predictor
        require_one_label(predictor.calibration.link, f"The estimator, unlike {command('calibrate')},")

        examples, values = _read(predictor, table, labels, self.reading or ReadOptions())
        source = NetworkSource.of(predictor)
        examples = usable_for_calibration(examples, source)
        split = splitting.usual_split(examples, settings) if guarantees.asked else splitting.no_hold_out(examples)
        pipeline.check(examples, source.signature(examples), settings, split)

        rows = source.evidence(examples)
        rows.warn_of_truncation()
        calibration, _ = pipeline.calibrate(rows, settings, split)
        for warning in calibration.warnings:
            warning.warn()
        warn_of_label_order(examples, rows.evidence.logits)

        self.model_ = Model(Predictor(source.name, calibration, source.network))
        self.classes_, self._columns = np.unique(values, return_index=True)
        return self

    def predict_proba(self, X: Rows) -> np.ndarray:
        """Calibrated probabilities of shape (rows, classes), in the order of `classes_`. No text may be blank."""
        check_is_fitted(self)
        reading = self.reading or ReadOptions()
        texts = whole_texts(open_table(memory.read(X, "`X`"), reading, labelled=False), reading)
        predictions = self.model_.predict(texts)
        probabilities = np.array([list(prediction.probabilities.values()) for prediction in predictions])
        require(probabilities.shape[1] == len(self.classes_), f"Each row of `X` needs {len(self.classes_)} choices.")
        return probabilities[:, self._columns]

    def predict(self, X: Rows) -> np.ndarray:
        """Each row's likeliest class, from `classes_`. It never abstains; `model_.predict` says where it should."""
        likeliest = self.predict_proba(X).argmax(-1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _read(
    predictor: Predictor, table: Table, labels: Sequence[Any], reading: ReadOptions
) -> tuple[Examples, list[Any]]:
    """The rows, and each of the model's classes as the caller writes it."""
    examples = read_for_model(predictor, table, labels, reading, "`y`")
    values = _values_by_class(examples.classes, examples.labels, [labels[row] for row in examples.rows])
    if examples.multiple_choice or not _are_positions(values):
        return examples, values
    meant = _classes_meant(predictor, examples, reading)
    spellings = {label: int(meant[position]) for label, position in examples.spellings.items()}
    return dataclasses.replace(examples, labels=meant[examples.labels], spellings=spellings), np.argsort(meant).tolist()


def _values_by_class(classes: Sequence[str], numbers: np.ndarray, given: Sequence[Any]) -> list[Any]:
    """Each class as the caller writes it. One that they never used goes by its name, or its number if theirs do."""
    used: dict[int, set[Any]] = {}
    for number, value in zip(numbers.tolist(), given, strict=True):
        used.setdefault(number, set()).add(value[0] if isinstance(value, list) else value)
    for number, values in used.items():
        require(
            len(values) == 1,
            f"`y` writes the class {classes[number]!r} as {listing(sorted(map(repr, values)))}. Use one.",
        )

    taken = set().union(*used.values())
    defaults: list[Any] = list(classes)
    if not any(isinstance(value, str) for value in taken):
        defaults = [int(name) if name.isdecimal() else number for number, name in enumerate(classes)]
    # A label map may have given a class's default to another class.
    free = (number for number in itertools.count() if number not in taken and number not in defaults)
    spare = [next(free) if default in taken else default for default in defaults]
    return [used[number].pop() if number in used else value for number, value in enumerate(spare)]


def _are_positions(values: Sequence[Any]) -> bool:
    return values == list(range(len(values))) and not any(isinstance(value, bool) for value in values)


def _classes_meant(predictor: Predictor, examples: Examples, reading: ReadOptions) -> np.ndarray:
    """The class behind each of the numbers in `y`, which were read as positions among the model's classes."""
    count = len(examples.classes)
    numberings = {tuple(range(count)), *_sorted_numberings(examples.classes, reading.label_map)}
    # scikit-learn numbers only the classes that occur.
    used = set(examples.labels.tolist())
    may_have_gaps = len(used) < count and used == set(range(len(used)))
    is_mapped = set(map(str, used)) <= set(parse_label_map(reading.label_map))
    if is_mapped or (len(numberings) == 1 and not may_have_gaps):
        return np.arange(count)

    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_ROWS_TO_TELL]]
    _, evidence = predictor.network.encode(sample.texts)
    predicted = evidence.logits.argmax(-1)
    meant = clearly_best_order(predicted, sample.labels, numberings)
    if meant is None:
        raise InputError(
            f"The numbers in `y` could count the model's classes, {listing(examples.classes)}, in that order, or in "
            "the order of their names, as scikit-learn's `cross_val_predict` and `VotingClassifier` number them. The "
            f"model's answers do not settle it, so give each number its class with {flag('--label-map', '0=…,1=…')}."
        )
    return meant


def _sorted_numberings(classes: Sequence[str], label_map: str | None) -> list[tuple[int, ...]]:
    """The classes as scikit-learn would number them. The caller's names may differ from the model's in their case."""
    if are_nameless(classes) and not label_map:
        return []
    names = dict(enumerate(classes))
    for name, number in match_labels(list(parse_label_map(label_map)), classes, label_map, str).items():
        if isinstance(number, int):
            names[number] = name
    if all(name.isdecimal() for name in names.values()):
        return [tuple(sorted(names, key=lambda number: int(names[number])))]
    return [tuple(sorted(names, key=lambda number: spell(names[number]))) for spell in (str, str.casefold)]
