"""The ways to score words, and the verdict drawn from their scores."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import scipy.special

from cue_jax.data.entries import Entry
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import Table
from cue_jax.errors import require, suggestion
from cue_jax.explanation import attribution
from cue_jax.explanation.explanations import SURE, Explanation, Explanations, Word
from cue_jax.explanation.words import Segmented, Span, segment, without
from cue_jax.models.evidence import Evidence
from cue_jax.models.inputs import Texts
from cue_jax.models.links import SOFTMAX
from cue_jax.models.tokenizer import Tokenized
from cue_jax.notices import warn
from cue_jax.prediction.predictions import UNSURE, Prediction, as_predictions, skipped_prediction
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.streaming import by_row
from cue_jax.spelling import flag

MethodName = Literal["verified", "occlusion", "gradient", "ufi", "attention"]

# How many words "verified" deletes, and how many latent dimensions UFI sums.
SHORTLIST = 10
ALPHA = 10

_MOST_BLAMED = 3
# A deletion matters if it lowers the entropy, in base K, by this much and by a third as much as the best.
_LEAST_FALL = 0.05
_DELETIONS_AT_ONCE = 2048
_ROWS_A_CHUNK = 256


class _Doubt(NamedTuple):
    """What one example's explanation is about. A multi-label model has a question for each label, and others one."""

    question: int
    # One for each of the question's options: the classes, or a label's no and yes.
    probabilities: np.ndarray
    entropy: float


class _Scores(NamedTuple):
    """One example's word scores, with whatever else the method found."""

    values: np.ndarray
    # The options' probabilities without each word that was deleted.
    without: dict[int, np.ndarray]
    # Only "attention" has the scores with their signs.
    attributions: np.ndarray | None = None
    # Only "ufi" has the score of each latent dimension, for each choice.
    dimensions: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Explainer:
    """Explains a predictor's doubt by one method.

    - "occlusion" deletes every word in turn, and measures the fall in entropy (Li, Monroe and Jurafsky, 2016,
      https://arxiv.org/abs/1612.08220).
    - "gradient" estimates that fall by the norm of the entropy's gradient.
    - "verified" deletes only the `shortlist` of words with the largest gradients.
    - "ufi" is the CUE paper's uncertain feature identification (Li et al., 2023).
    - "attention" is the CME paper's attribution of the prediction (Li, Hu and Chen, 2022).
    """

    predictor: Predictor
    method: MethodName = "verified"
    shortlist: int = SHORTLIST
    alpha: int = ALPHA
    layer: int | None = None
    # The label of a multi-label model to explain. With None, it is each row's label in most doubt.
    label: str | None = None

    def __post_init__(self) -> None:
        known = get_args(MethodName)
        require(self.method in known, f"There is no method {self.method!r}. {suggestion(self.method, known)}")
        require(
            self.shortlist > 0 and self.alpha > 0, f"{flag('--shortlist')} and {flag('--alpha')} must be at least 1."
        )
        if self.method == "ufi":
            attribution.require_serves_ufi(self.predictor, self.layer)
        elif self.layer is not None:
            warn(
                f"{flag('--layer')} has no effect on the method {self.method!r}, as only 'ufi' reads it.",
                kind="layer_not_read",
                method=self.method,
            )
        if self.label is not None:
            self._require_label(self.label)

    @property
    def measures(self) -> bool:
        """Whether the method really deletes words, or only estimates."""
        return self.method in ("verified", "occlusion")

    def __call__(self, examples: Sequence[Texts]) -> Explanations:
        if not examples:
            return Explanations()
        classes = self.predictor.classes_for(examples[0])
        tokenized, evidence, decisions = self.predictor.decide(examples)
        predictions = as_predictions(decisions, evidence, classes, tokenized.truncated)
        doubts = self._doubts(decisions["probabilities"], classes)

        words = segment(examples, self.predictor.network.tokenizer)
        scores = self._estimate(words, tokenized, evidence, doubts)
        if self.measures:
            scores = self._measure(examples, words, scores, doubts)

        return Explanations(
            self._explanation(prediction, examples[row], words.spans[row], scores[row], doubts[row], classes)
            for row, prediction in enumerate(predictions)
        )

    def by_row(self, table: Table, reading: ReadOptions) -> Iterator[tuple[Entry, Explanation]]:
        """Every row of a table with its explanation, in bounded memory."""

        def skip(entry: Entry) -> Explanation:
            blank = vars(skipped_prediction(str(entry.problem)))
            return Explanation(
                **blank, texts=entry.texts, method=self.method, entropy=math.nan, verdict="skipped", words=()
            )

        return by_row(self.predictor, table, reading, _ROWS_A_CHUNK, self, skip)

    def _require_label(self, label: str) -> None:
        calibration = self.predictor.calibration
        require(
            calibration.link != SOFTMAX, f"{flag('--label')} is for a multi-label model, and this one picks one label."
        )
        require(
            self.method != "ufi", f"UFI scores a text for all its labels at once, so it takes no {flag('--label')}."
        )
        classes = calibration.classes
        require(label in classes, f"The model has no label {label!r}. {suggestion(label, classes)}")

    def _doubts(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[_Doubt]:
        options = self.predictor.calibration.link.options(probabilities)
        entropy = entropies(options)
        questions = entropy.argmax(-1) if self.label is None else np.full(len(options), classes.index(self.label))
        return [
            _Doubt(question, options[row, question], entropy[row, question]) for row, question in enumerate(questions)
        ]

    def _estimate(
        self, words: Segmented, tokenized: Tokenized, evidence: Evidence, doubts: Sequence[_Doubt]
    ) -> list[_Scores]:
        """The scores that one pass through the model gives. Occlusion needs none, so all of its words tie."""
        predictor = self.predictor
        questions = np.array([doubt.question for doubt in doubts])
        if self.method == "occlusion":
            return [_Scores(np.zeros(len(spans)), {}) for spans in words.spans]

        if self.method == "ufi":
            by_token, dimensions = attribution.token_scores(
                predictor, tokenized, evidence, alpha=self.alpha, layer=self.layer
            )
            by_word = words.by_word(by_token, mean=True)
            return [_Scores(values, {}, dimensions=dimensions[row]) for row, values in enumerate(by_word)]

        if self.method == "attention":
            picks_one_label = predictor.calibration.link == SOFTMAX
            outputs = np.array([doubt.probabilities.argmax() for doubt in doubts]) if picks_one_label else questions
            by_token = attribution.token_attributions(predictor, tokenized, evidence, outputs)
            return [_Scores(np.abs(signed), {}, attributions=signed) for signed in words.by_word(by_token, mean=False)]

        by_token = attribution.token_gradients(predictor, tokenized, evidence, questions)
        return [_Scores(values, {}) for values in words.by_word(by_token, mean=False)]

    def _measure(
        self, examples: Sequence[Texts], words: Segmented, estimates: Sequence[_Scores], doubts: Sequence[_Doubt]
    ) -> list[_Scores]:
        """The fall in entropy as each of the words with the highest estimates is deleted. The others score 0."""
        count = self.shortlist if self.method == "verified" else None
        deletions = [(row, word) for row, estimate in enumerate(estimates) for word in _highest(estimate.values, count)]
        shortened = (without(examples[row], [words.spans[row][word]]) for row, word in deletions)
        outcomes = probabilities_for(self.predictor, shortened)

        link = self.predictor.calibration.link
        scores = [_Scores(np.zeros(len(spans)), {}) for spans in words.spans]
        for (row, word), probabilities in zip(deletions, outcomes, strict=True):
            options = link.options(probabilities[None])[0, doubts[row].question]
            scores[row].values[word] = doubts[row].entropy - entropies(options)
            scores[row].without[word] = options
        return scores

    def _explanation(
        self,
        prediction: Prediction,
        texts: Texts,
        spans: Sequence[Span],
        scores: _Scores,
        doubt: _Doubt,
        classes: Sequence[str],
    ) -> Explanation:
        option_names = self.predictor.calibration.link.option_names(classes, doubt.question)
        explained_label = None if prediction.labels is None else option_names[-1]
        # A label that the rules leave unsure has a doubt to explain, however small.
        left_unsure = (prediction.decisions or {}).get(option_names[-1]) == UNSURE
        is_sure = doubt.probabilities.max() >= SURE and not left_unsure
        blamed = [] if is_sure else self._blamed(scores.values)
        return Explanation(
            **vars(prediction),
            texts=texts,
            method=self.method,
            entropy=float(doubt.entropy),
            verdict="words" if blamed else "sure" if is_sure else "no_word",
            words=tuple(_words(texts, spans, scores, blamed, option_names)),
            dimensions=self._top_dimensions(scores, doubt),
            explained_label=explained_label,
        )

    def _blamed(self, scores: np.ndarray) -> list[int]:
        highest = _highest(scores, _MOST_BLAMED)
        if self.measures:
            return [word for word in highest if scores[word] >= max(_LEAST_FALL, scores.max() / 3)]
        return highest if scores.any() else []

    def _top_dimensions(self, scores: _Scores, doubt: _Doubt) -> tuple[tuple[int, float], ...] | None:
        """UFI's highest latent dimensions, with their scores. In multiple choice, they are the predicted choice's."""
        if scores.dimensions is None:
            return None
        choice = doubt.probabilities.argmax() if len(scores.dimensions) > 1 else 0
        dimensions = scores.dimensions[choice]
        return tuple((index, float(dimensions[index])) for index in _highest(dimensions, self.alpha))


def entropies(probabilities: np.ndarray) -> np.ndarray:
    """The entropy along the last axis, in base K: 0 is certain, and 1 is a blind guess."""
    return scipy.special.entr(probabilities).sum(-1) / np.log(probabilities.shape[-1])


def probabilities_for(predictor: Predictor, examples: Iterable[Texts]) -> list[np.ndarray]:
    """Each example's calibrated probabilities. They are drawn a chunk at a time, as occlusion makes one a word."""
    remaining = iter(examples)
    probabilities: list[np.ndarray] = []
    while chunk := list(itertools.islice(remaining, _DELETIONS_AT_ONCE)):
        _, _, decisions = predictor.decide(chunk)
        probabilities.extend(decisions["probabilities"])
    return probabilities


def _highest(scores: np.ndarray, count: int | None) -> list[int]:
    """The indices of the highest scores, the highest first."""
    return np.argsort(-scores, kind="stable")[:count].tolist()


def _words(
    texts: Texts, spans: Sequence[Span], scores: _Scores, blamed: Sequence[int], option_names: Sequence[str]
) -> Iterator[Word]:
    for index, (field, start, end) in enumerate(spans):
        probabilities = scores.without.get(index)
        yield Word(
            text=texts[field][start:end],
            field=field,
            start=start,
            end=end,
            score=float(scores.values[index]),
            measured=probabilities is not None,
            blamed=index in blamed,
            attribution=None if scores.attributions is None else float(scores.attributions[index]),
            without=None if probabilities is None else dict(zip(option_names, probabilities.tolist(), strict=True)),
        )
