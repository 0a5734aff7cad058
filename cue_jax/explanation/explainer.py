"""The four ways to score words, and the verdict drawn from their scores."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import scipy.special

from cue_jax.data.columns import Texts
from cue_jax.errors import require, suggestion
from cue_jax.explanation import gradient, ufi
from cue_jax.explanation.results import SURE, Explanation, Explanations, Word
from cue_jax.explanation.words import Span, segment, without
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.readout import RAW
from cue_jax.statistics.summary import probabilities_of

MethodName = Literal["verified", "occlusion", "gradient", "ufi"]

SHORTLIST, ALPHA = 10, 10
_MOST_BLAMED = 3
# A deletion matters if it lowers the entropy, in base K, by this much and by a third as much as the best.
_LEAST_FALL = 0.05
_DELETIONS_AT_ONCE = 2048


class _Scores(NamedTuple):
    """One example's word scores, and the probabilities without each word that was deleted."""

    values: np.ndarray
    without: dict[int, np.ndarray]


def entropies(probabilities: np.ndarray) -> np.ndarray:
    return scipy.special.entr(probabilities).sum(-1) / np.log(probabilities.shape[-1])


def probabilities_for(predictor: Predictor, examples: Iterable[Texts]) -> list[np.ndarray]:
    """A piece at a time, as exhaustive deletion makes a text for every word."""
    examples, results = iter(examples), []
    while piece := list(itertools.islice(examples, _DELETIONS_AT_ONCE)):
        results += list(predictor.probabilities(predictor.encode(piece)[1]))
    return results


@dataclasses.dataclass(frozen=True)
class Explainer:
    predictor: Predictor
    method: MethodName = "verified"
    shortlist: int = SHORTLIST
    alpha: int = ALPHA
    layer: int | None = None

    def __post_init__(self) -> None:
        known = get_args(MethodName)
        require(self.method in known, f"There is no method {self.method!r}. {suggestion(self.method, known)}")
        require(self.shortlist > 0 and self.alpha > 0, "--shortlist and --alpha must be at least 1.")
        if self.method == "ufi":
            ufi.require_plugin(self.predictor, self.layer)

    def __call__(self, examples: Sequence[Texts]) -> Explanations:
        if not examples:
            return Explanations()
        predictor, calibration = self.predictor, self.predictor.calibration
        tokenized, features = predictor.encode(examples)
        logits = predictor.readout.all_logits(features, calibration.method)
        probabilities, classes = (probabilities_of(logits[calibration.method]), predictor.classes_for(examples[0]))
        entropy, words, dimensions = entropies(probabilities), segment(examples, predictor.tokenizer), None

        if self.method == "ufi":
            by_token, dimensions = ufi.token_scores(predictor, tokenized, features, alpha=self.alpha, layer=self.layer)
            estimates = words.by_word(by_token, mean=True)
        elif self.method == "occlusion":
            estimates = [np.zeros(len(own)) for own in words.spans]
        else:
            estimates = words.by_word(gradient.token_gradients(predictor, tokenized, features), mean=False)
        if self.measures:
            scores = self._delete(examples, words.spans, estimates, entropy)
        else:
            scores = [_Scores(own, {}) for own in estimates]

        abstain, explanations = calibration.abstains(probabilities), Explanations()
        for row, texts in enumerate(examples):
            sure, top = probabilities[row].max() >= SURE, int(probabilities[row].argmax())
            blamed = [] if sure else self._blamed(scores[row].values)
            explanations.append(
                Explanation(
                    texts=texts,
                    method=self.method,
                    label=classes[top],
                    probabilities=dict(zip(classes, probabilities[row].tolist(), strict=True)),
                    logits=tuple(logits[RAW][row].tolist()),
                    abstain=bool(abstain[row]),
                    entropy=float(entropy[row]),
                    verdict="sure" if sure else "words" if blamed else "no_word",
                    words=_words(texts, words.spans[row], scores[row], blamed, classes),
                    truncated=bool(tokenized.truncated[row]),
                    dimensions=None if dimensions is None else self._top(dimensions[row], top),
                )
            )
        return explanations

    @property
    def measures(self) -> bool:
        return self.method in ("verified", "occlusion")

    def _delete(
        self,
        examples: Sequence[Texts],
        spans: Sequence[Sequence[Span]],
        estimates: Sequence[np.ndarray],
        entropy: np.ndarray,
    ) -> list[_Scores]:
        count = self.shortlist if self.method == "verified" else None
        checks = [
            (row, int(word)) for row, own in enumerate(estimates) for word in np.argsort(-own, kind="stable")[:count]
        ]
        outcomes = probabilities_for(
            self.predictor, (without(examples[row], [spans[row][word]]) for row, word in checks)
        )
        scores = [_Scores(np.zeros(len(own)), {}) for own in spans]
        for (row, word), outcome in zip(checks, outcomes, strict=True):
            scores[row].values[word], scores[row].without[word] = entropy[row] - entropies(outcome), outcome
        return scores

    def _blamed(self, scores: np.ndarray) -> list[int]:
        best = np.argsort(-scores, kind="stable")[:_MOST_BLAMED].tolist()
        if self.measures:
            return [word for word in best if scores[word] >= max(_LEAST_FALL, scores.max() / 3)]
        return best if scores.any() else []

    def _top(self, dimensions: np.ndarray, label: int) -> tuple[tuple[int, float], ...]:
        """In multiple choice, those of the predicted choice."""
        own = dimensions[min(label, len(dimensions) - 1)]
        return tuple((int(index), float(own[index])) for index in np.argsort(-own, kind="stable")[: self.alpha])


def _words(
    texts: Texts, spans: Sequence[Span], scores: _Scores, blamed: Sequence[int], classes: Sequence[str]
) -> tuple[Word, ...]:
    return tuple(
        Word(
            text=texts[span.field][span.start : span.end],
            **span._asdict(),
            score=float(scores.values[index]),
            measured=index in scores.without,
            blamed=index in blamed,
            without=dict(zip(classes, scores.without[index].tolist(), strict=True))
            if index in scores.without
            else None,
        )
        for index, span in enumerate(spans)
    )
