"""A model in memory, for notebooks and programs."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np

from cue_jax import files
from cue_jax.data.columns import Texts
from cue_jax.data.packing import Layout, Shape, round_up
from cue_jax.errors import require
from cue_jax.explanation.explainer import ALPHA, SHORTLIST, Explainer, MethodName
from cue_jax.explanation.results import Explanations
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.models.classifier import Classifier
from cue_jax.models.inputs import Batch
from cue_jax.prediction.predictions import Prediction, predict_texts
from cue_jax.prediction.predictor import Location, Predictor

# Each row is a text, a (text, second text) pair, or a (context, choice, choice, …) question.
TextRows = str | Iterable[str | Sequence[str]]


def load(model: files.PathLike, *, dtype: str = "float32") -> "Model":
    """Load a run folder, a Hugging Face folder or a hub name. It has to be a fine-tuned classifier."""
    return Model(Predictor.load(Location.open(model), dtype=dtype))


class Model:
    """What `load` returns. Methods take a list of rows and give a result for each; one string is one row."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __repr__(self) -> str:
        name, method = self._predictor.checkpoint.name, self._predictor.calibration.method
        return f"Model({name!r}, labels={self.labels}, method={method!r})"

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, in the order of the logits."""
        return self._predictor.calibration.classes

    @property
    def classifier(self) -> Classifier:
        """The Flax NNX module, for your own training step. `classifier(batch)` gives logits."""
        return jax.device_put(self._predictor.classifier)

    def predict(self, texts: TextRows, *, mc_dropout: MCDropout | None = None, seed: int = 0) -> list[Prediction]:
        """The label, the probabilities and the abstain decision of each row."""
        return predict_texts(self._predictor, _as_rows(texts), mc_dropout, seed)

    def explain(
        self,
        texts: TextRows,
        *,
        method: MethodName = "verified",
        shortlist: int = SHORTLIST,
        alpha: int = ALPHA,
        layer: int | None = None,
    ) -> Explanations:
        """The words behind each row's uncertainty.

        "verified" deletes the `shortlist` words with the largest gradient, and "occlusion" every word.
        "gradient" and "ufi" only estimate. UFI needs a plug-in, sums its top `alpha` latent
        dimensions, and reads the token states after `layer` layers, by default all.
        """
        return Explainer(self._predictor, method, shortlist, alpha, layer)(_as_rows(texts))

    def features(self, texts: TextRows) -> np.ndarray:
        """What the head and a plug-in read, of shape (rows, choices, width); there is one choice for a text or pair."""
        rows = _as_rows(texts)
        require(rows, "There are no texts to encode.")
        return self._predictor.encode(rows)[1]

    def batch(self, texts: TextRows, labels: Sequence[int], *, length: int | None = None) -> Batch:
        """The input of `classifier` and of an objective, one text a row, padded to `length` tokens.

        Batches of one size and length can be stacked for `jax.pmap`.
        """
        rows = _as_rows(texts)
        require(rows and len(rows) == len(labels), f"There are {len(rows)} texts and {len(labels)} labels.")
        count = len(self._predictor.classes_for(rows[0]))
        require(all(0 <= label < count for label in labels), f"Labels are class numbers from 0 to {count - 1}.")
        tokenized = self._predictor.tokenizer(rows)
        longest, sequences = int(tokenized.lengths.max()), np.arange(tokenized.lengths.size)
        require(longest <= (length or longest), f"A text has {longest} tokens, more than the length of {length}.")
        layout = Layout(tokenized, sequences, sequences, Shape(len(sequences), length or round_up(longest, 8), 1))
        return jax.device_put(layout.batch(np.asarray(labels), len(rows)))


def _as_rows(texts: TextRows) -> list[Texts]:
    given = [texts] if isinstance(texts, str) else texts
    rows = [tuple(row) if isinstance(row, list | tuple | np.ndarray) else (row,) for row in given]
    for number, row in enumerate(rows):
        require(
            row and all(isinstance(text, str) for text in row),
            f"Row {number} is not a text or a tuple of texts: {row!r:.80}.",
        )
        require(all(str(text).strip() for text in row), f"Row {number} has an empty text.")
        require(len(row) == len(rows[0]), f"Row {number} has {len(row)} texts, but row 0 has {len(rows[0])}.")
    return [tuple(map(str, row)) for row in rows]
