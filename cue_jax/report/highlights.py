"""The rows and words that a report singles out."""

import collections
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.measurement import Outputs
from cue_jax.explanation.explainer import Explainer
from cue_jax.explanation.explanations import SURE, Explanation
from cue_jax.models.links import probabilities_of
from cue_jax.prediction.predictor import Predictor

_SHOWN = 10
# Explaining a row costs about a dozen predictions, so the rows are also bounded by their total length.
_MIN_EXPLAINED = 5
_MAX_EXPLAINED = 200
_MAX_CHARACTERS = 10_000
_MAX_SHARE_OF_CHARACTERS = 0.01


class ConfidentError(NamedTuple):
    row: int
    texts: Sequence[str]
    predicted: str
    confidence: float
    true: str


class Doubt(NamedTuple):
    """A row that the model is unsure of, explained."""

    row: int
    explanation: Explanation
    raw_confidence: float
    true: str


class DoubtWord(NamedTuple):
    text: str
    # Among the doubts: how many blame the word, and how many hold it.
    blamed: int
    present: int
    # The mean fall in entropy when it is deleted.
    fall: float


class Highlights(NamedTuple):
    """What the report shows beside the metrics. It holds users' texts, which `metrics.json` does not."""

    errors: Sequence[ConfidentError]
    doubts: Sequence[Doubt]
    doubt_words: Sequence[DoubtWord]
    # By split: the probabilities in use, and the true classes' numbers.
    rows: Mapping[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, predictor: Predictor, splits: Mapping[str, Outputs], *, explains: bool) -> "Highlights":
        doubts = []
        if explains and predictor.optional_network is not None:
            doubts = _least_sure(predictor, splits["test"])
        rows = {name: (split.decisions["probabilities"], split.examples.labels) for name, split in splits.items()}
        return cls(_confident_errors(splits["test"]), doubts, _doubt_words(doubts), rows)


def _confident_errors(outputs: Outputs) -> list[ConfidentError]:
    """The surest wrong answers. A row with several wrong labels is shown with the surest of them."""
    examples, link = outputs.examples, outputs.examples.link
    options = link.options(outputs.decisions["probabilities"])
    answers = options.argmax(-1)
    wrong_confidence = np.where(answers != link.answers(examples.labels), options.max(-1), 0)
    confidence = wrong_confidence.max(-1)
    count = min(np.count_nonzero(confidence), _SHOWN)

    errors = []
    for row in np.argsort(-confidence, kind="stable")[:count].tolist():
        question = wrong_confidence[row].argmax()
        error = ConfidentError(
            row=int(examples.rows[row]),
            texts=examples.texts[row],
            predicted=link.option_names(examples.classes, question)[answers[row, question]],
            confidence=float(confidence[row]),
            true=examples.label_of(row),
        )
        errors.append(error)
    return errors


def least_sure_rows(outputs: Outputs) -> np.ndarray:
    """The positions of the rows that a report explains."""
    examples, link = outputs.examples, outputs.examples.link
    options = link.options(outputs.decisions["probabilities"])
    confidence = options.max(-1).min(-1)
    rows = np.argsort(confidence, kind="stable")[:_MAX_EXPLAINED]
    lengths = [sum(map(len, examples.texts[row])) for row in rows]
    characters = sum(len(text) for texts in examples.texts for text in texts)
    budget = min(_MAX_CHARACTERS, _MAX_SHARE_OF_CHARACTERS * characters)
    is_worth_it = (np.cumsum(lengths) <= budget) & (confidence[rows] < SURE)
    return rows[: max(int(is_worth_it.sum()), _MIN_EXPLAINED)]


def _least_sure(predictor: Predictor, outputs: Outputs) -> list[Doubt]:
    examples, link = outputs.examples, outputs.examples.link
    options = link.options(outputs.decisions["probabilities"])
    rows = least_sure_rows(outputs)
    questions = options[rows].max(-1).argmin(-1)
    answers = options[rows, questions].argmax(-1)
    raw_options = link.options(probabilities_of(outputs.logits[RAW][rows], link))
    raw_confidences = raw_options[np.arange(len(rows)), questions, answers]
    explanations = Explainer(predictor)([examples.texts[row] for row in rows])
    return [
        Doubt(int(examples.rows[row]), explanation, float(raw_confidence), examples.label_of(row))
        for row, explanation, raw_confidence in zip(rows, explanations, raw_confidences, strict=True)
    ]


def _doubt_words(doubts: Sequence[Doubt]) -> list[DoubtWord]:
    falls = collections.defaultdict(list)
    present: collections.Counter[str] = collections.Counter()
    for doubt in doubts:
        present.update({word.text.casefold() for word in doubt.explanation.words})
        # A word that a row blames twice counts once, with its first score.
        blamed = {word.text.casefold(): word.score for word in reversed(doubt.explanation.blamed)}
        for text, fall in blamed.items():
            falls[text].append(fall)
    # Punctuation is in nearly every row, so it would lead the list by chance.
    words = [text for text in falls if not _is_punctuation(text)]
    words.sort(key=lambda text: (-len(falls[text]), -sum(falls[text])))
    return [DoubtWord(text, len(falls[text]), present[text], float(np.mean(falls[text]))) for text in words[:_SHOWN]]


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in text)
