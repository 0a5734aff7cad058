"""A classifier with its tokenizer: from texts to evidence."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from cue_jax.devices.mesh import Devices, to_host
from cue_jax.devices.precision import DTYPES
from cue_jax.devices.shapes import in_chunks
from cue_jax.errors import require
from cue_jax.models.classifier import Classifier, Head
from cue_jax.models.encoder import HEAD_INPUT
from cue_jax.models.evidence import Evidence
from cue_jax.models.inference import Inference, compiled_head, for_inference
from cue_jax.models.inputs import Texts
from cue_jax.models.loading import training_rows, weights
from cue_jax.models.loading.checkpoint import Checkpoint
from cue_jax.models.tokenizer import Tokenized, Tokenizer


@dataclasses.dataclass(frozen=True)
class Network:
    """A checkpoint whose parts load on first use, so that a bad data file is refused before the weights are read."""

    checkpoint: Checkpoint
    dtype: str = "float32"
    max_length: int | None = None

    def __post_init__(self) -> None:
        require(self.dtype in DTYPES, f"dtype must be float32 or bfloat16, not {self.dtype!r}.")

    def with_classifier(self, classifier: Classifier) -> "Network":
        """The network with weights that are not in its checkpoint's folder."""
        network = dataclasses.replace(self)
        vars(network).update(classifier=classifier, tokenizer=self.tokenizer, trained_on=self.trained_on)
        return network

    def trained(self, classifier: Classifier, fingerprints: np.ndarray) -> "Network":
        """The network with the weights that the rows with these fingerprints have trained."""
        network = self.with_classifier(classifier)
        vars(network).update(
            checkpoint=self.checkpoint.for_training(self.checkpoint.labels, self.checkpoint.link),
            trained_on=np.union1d(self.trained_on, fingerprints),
        )
        return network

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds every part, as the folder may change or move. What lies on devices is made again."""
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        parts = {"tokenizer": self.tokenizer, "trained_on": self.trained_on}
        return settings | parts | {"weights": jax.tree.leaves(self.classifier)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        leaves = state.pop("weights")
        vars(self).update(state)
        # A Flax module holds its initialisers, which cannot be pickled.
        outline = weights.outline(self.checkpoint, dtype=self.dtype)
        vars(self)["classifier"] = jax.tree.unflatten(jax.tree.structure(outline), leaves)

    @functools.cached_property
    def classifier(self) -> Classifier:
        return weights.load_classifier(self.checkpoint, dtype=self.dtype)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.checkpoint, self.max_length)

    @functools.cached_property
    def inference(self) -> Inference:
        devices = Devices()
        return Inference(for_inference(self.classifier.encoder, devices), devices)

    @functools.cached_property
    def head(self) -> Head:
        return jax.device_put(to_host(self.classifier.head))

    @functools.cached_property
    def _compiled_head(self) -> Callable[[np.ndarray], jax.Array]:
        return compiled_head(self.head)

    @functools.cached_property
    def trained_on(self) -> np.ndarray:
        """The hashes of its training rows, if cue_jax trained it."""
        return training_rows.read(self.checkpoint.folder)

    def load(self) -> "Network":
        """Read every part now, so that a damaged one is found before anything is written."""
        self.classifier, self.tokenizer, self.trained_on  # noqa: B018
        return self

    def require_shape(self, texts: Texts) -> None:
        """Refuse rows like this one if they do not suit the head."""
        name = self.checkpoint.name
        choices = len(texts) - 1
        if self.checkpoint.multiple_choice:
            require(
                choices > 1, f"{name} is a multiple-choice model: each row needs a context and two or more choices."
            )
        else:
            require(choices < 2, f"{name} classifies a text or a pair, but the rows are multiple choice.")

    def encode(self, texts: Sequence[Texts], features: Sequence[str] = ()) -> tuple[Tokenized, Evidence]:
        """One forward pass. The evidence holds what the head reads, and these features too."""
        self.require_shape(texts[0])
        tokenized = self.tokenizer(texts)
        vectors = self.inference.features(tokenized, features)
        return tokenized, Evidence(in_chunks(self._compiled_head, vectors[HEAD_INPUT]), vectors, self.head)

    def head_inputs(self, texts: Sequence[Texts]) -> np.ndarray:
        return self.encode(texts)[1].features[HEAD_INPUT]

    def save(self, folder: epath.Path, classes: Sequence[str]) -> None:
        checkpoint = self.checkpoint.for_labels(() if self.checkpoint.multiple_choice else classes)
        weights.save_classifier(folder, self.classifier, checkpoint)
        self.tokenizer.save(folder)
        training_rows.write(folder, self.trained_on)
