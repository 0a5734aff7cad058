"""A model to train in a loop of one's own."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from cue_jax import files
from cue_jax.api.model import Model, texts_of
from cue_jax.calibration.fitted import Calibration
from cue_jax.data import fingerprints
from cue_jax.data.reading import Rows
from cue_jax.errors import require
from cue_jax.exporters.huggingface import new_folder
from cue_jax.models.architecture import Architecture
from cue_jax.models.classifier import Classifier
from cue_jax.models.inputs import Batch
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.models.loading import training_rows, weights
from cue_jax.models.network import Network
from cue_jax.notices import warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.spelling import flag


class Backbone:
    """A pretrained encoder with a head for your labels: where a training loop of your own starts and ends.

    It cannot predict, as its head is not trained. `save` writes a folder that `load` and `calibrate` open.

    Args:
        model: A base model or a classifier: a Hugging Face folder, a hub name or a run folder.
        labels: The classes' names, in the order of the logits, or none for multiple choice. A classifier of exactly
            these keeps its head.
        multi_label: Give a row any number of labels.
        max_length: The tokens that are kept of a text or pair, at most the model's own limit.
        seed: Fixes the new head.
        dtype: Of the encoder's matrix products: "float32" or "bfloat16".

    Attributes:
        labels: The classes' names.
        classifier: The Flax NNX module to start from. `classifier(batch)` gives logits.

    Example:
        >>> import cue_jax
        >>> backbone = cue_jax.Backbone("my-model", ["question", "complaint", "praise"])
        >>> backbone.classifier(backbone.batch(["Where is it?", "It broke."], [0, 1])).shape
        (2, 3)
    """

    def __init__(
        self,
        model: files.PathLike,
        labels: Sequence[str],
        *,
        multi_label: bool = False,
        max_length: int = 256,
        seed: int = 0,
        dtype: str = "float32",
    ) -> None:
        require(
            files.is_path(model), f"{flag('--model')} should be a folder or a hub name, not a {type(model).__name__}."
        )
        require(np.ndim(labels) == 1, "`labels` should list the classes' names, such as ['negative', 'positive'].")
        self.labels = tuple(map(str, labels))
        require(len(set(self.labels)) == len(self.labels), "`labels` should name each class once, not each row's.")
        is_multiple_choice = not self.labels and not multi_label
        require(len(self.labels) > 1 or is_multiple_choice, "`labels` needs two classes or more.")
        require(
            max_length >= 8 and seed >= 0, f"max_length must be at least 8, and {flag('--seed')} must not be negative."
        )

        link = SIGMOID if multi_label else SOFTMAX
        start = Predictor.open(model)
        checkpoint = start.network.checkpoint
        self._network = Network(checkpoint.for_training(self.labels, link), dtype, max_length)
        self._untrained = Model(Predictor(start.name, Calibration(classes=self.labels, link=link), self._network))
        was_trained = bool(checkpoint.class_name) and checkpoint.why_not_a_classifier() is None
        if was_trained and (checkpoint.labels, checkpoint.link) != (self.labels, link):
            warn(
                f"{start.name} has other classes, or has them in another order, so its output layer is replaced.",
                kind="output_layer_replaced",
                classes=checkpoint.labels,
            )
        self.classifier: Classifier = jax.device_put(
            weights.load_backbone(checkpoint, self.labels, seed, link, dtype=dtype)
        )

    def batch(
        self, texts: Rows, labels: Sequence[int] | Sequence[Sequence[float]], *, length: int | None = None
    ) -> Batch:
        """Tokenize rows as the input of `classifier` and of an objective, one text a row.

        Args:
            texts: The rows, none of them blank.
            labels: Each row's class number, or its share of each class. With `multi_label`, a 0 or 1 for each label.
            length: Pad to this many tokens, so that a step compiles once.

        Returns:
            A `Batch` on the default device.

        Example:
            >>> import cue_jax
            >>> backbone = cue_jax.Backbone("my-model", ["negative", "positive"])
            >>> backbone.batch(["Works well.", "It broke."], [1, 0], length=16).tokens.ids.shape
            (2, 16)
        """
        return self._untrained.batch(texts, labels, length=length)

    def save(self, classifier: Classifier, out: files.PathLike, *, trained_on: Rows = None) -> None:
        """Write trained weights and the tokenizer as a Hugging Face folder.

        Args:
            classifier: What training made of this backbone's `classifier`.
            out: A folder that is new or empty.
            trained_on: The training rows. Their hashes are kept, so that `calibrate` can leave such rows out.

        Example:
            >>> import cue_jax
            >>> backbone = cue_jax.Backbone("my-model", ["negative", "positive"])
            >>> backbone.save(backbone.classifier, "trained")
            >>> cue_jax.load("trained").labels
            ('negative', 'positive')
        """
        require(isinstance(classifier, Classifier), f"`classifier` is a {type(classifier).__name__}, not a Classifier.")
        require(
            _outline(classifier) == _outline(self.classifier),
            "`classifier` does not have this backbone's shape. After jax.vmap or jax.pmap, pick one of the stacked "
            "copies: jax.tree.map(lambda leaf: leaf[0], classifier).",
        )
        classifier = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), classifier)
        require(
            all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(classifier)),
            "`classifier` holds NaN or infinite weights. Train with a lower learning rate.",
        )
        hashes = fingerprints.of_training_rows([] if trained_on is None else texts_of(trained_on))
        with new_folder(out) as scratch:
            weights.save_classifier(scratch, classifier, self._network.checkpoint)
            self._network.tokenizer.save(scratch)
            training_rows.write(scratch, np.union1d(self._network.trained_on, hashes))


def _outline(classifier: Classifier) -> tuple[Architecture, list[tuple[int, ...]]]:
    """What training leaves as it is: the architecture, whatever the dtype, and the weights' shapes."""
    architecture = dataclasses.replace(classifier.architecture, dtype="float32")
    return architecture, [leaf.shape for leaf in jax.tree.leaves(classifier)]
