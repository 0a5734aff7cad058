"""A classifier with its tokenizer and calibration, ready to run."""

import dataclasses
import functools
import os
from collections.abc import Sequence

import jax
import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.data.columns import Texts
from cue_jax.data.tokenizer import Tokenized, Tokenizer
from cue_jax.devices.inference import Inference
from cue_jax.devices.mesh import Devices, to_host
from cue_jax.errors import require
from cue_jax.models import hub, weights
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.models.classifier import Classifier
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.readout import Readout
from cue_jax.runs import run_folder
from cue_jax.statistics.summary import probabilities_of


@dataclasses.dataclass(frozen=True)
class Location:
    """Where a model's parts are. Opening it reads only small files, so bad input is refused early."""

    name: str
    # None for a run that was calibrated from logits.
    checkpoint: Checkpoint | None
    calibration: Calibration | None
    run: epath.Path | None

    @classmethod
    def open(cls, model: files.PathLike) -> "Location":
        name, folder = os.fspath(model), hub.locate(model)
        if not run_folder.is_run(folder):
            # `export` writes the calibration beside the weights.
            exported = (folder / run_folder.CALIBRATION).exists()
            return cls(name, Checkpoint.open(folder, name), Calibration.load(folder) if exported else None, None)
        command = run_folder.read_versioned(folder / run_folder.MANIFEST).get("command")
        require(command in ("train", "calibrate"), f"{name} holds the output of `{command}`, not a model.")
        finished = (folder / run_folder.CALIBRATION).exists()
        require(finished, f"{name} is an unfinished run. Its `{command}` command, run again, finishes it.")
        own = folder / run_folder.MODEL
        return cls(name, Checkpoint.open(own, name) if own.exists() else None, Calibration.load(folder), folder)

    def require_checkpoint(self) -> Checkpoint:
        require(
            self.checkpoint, f"{self.name} was calibrated from logits and holds no model; pass it rows with --logits."
        )
        assert self.checkpoint is not None
        return self.checkpoint


@dataclasses.dataclass(frozen=True)
class Predictor:
    checkpoint: Checkpoint
    classifier: Classifier
    tokenizer: Tokenizer
    inference: Inference
    calibration: Calibration

    @classmethod
    def load(cls, location: Location, *, dtype: str = "float32", devices: Devices | None = None) -> "Predictor":
        require(dtype in ("float32", "bfloat16"), f"dtype must be float32 or bfloat16, not {dtype!r}.")
        checkpoint = location.require_checkpoint()
        classifier = weights.load_classifier(checkpoint, dtype=dtype)
        calibration = location.calibration or Calibration(classes=checkpoint.labels)
        tokenizer = Tokenizer.load(checkpoint, calibration.max_length)
        return cls(checkpoint, classifier, tokenizer, Inference(classifier.encoder, devices or Devices()), calibration)

    @functools.cached_property
    def readout(self) -> Readout:
        fitted = self.calibration
        return jax.device_put(
            Readout(to_host(self.classifier.head), fitted.temperature, fitted.plugin_weights, fitted.plugin)
        )

    def calibrated(self, **changes: object) -> "Predictor":
        return dataclasses.replace(self, calibration=dataclasses.replace(self.calibration, **changes))  # type: ignore[arg-type]

    def classes_for(self, texts: Texts) -> tuple[str, ...]:
        """The classes of rows like this one, which has to suit the model's head."""
        name, choices = self.checkpoint.name, len(texts) - 1
        if self.checkpoint.multiple_choice:
            require(
                choices > 1, f"{name} is a multiple-choice model: each row needs a context and two or more choices."
            )
            return tuple(map(str, range(choices)))
        require(choices < 2, f"{name} classifies a text or a pair, but the rows are multiple choice.")
        return self.calibration.classes

    def encode(self, texts: Sequence[Texts]) -> tuple[Tokenized, np.ndarray]:
        self.classes_for(texts[0])
        tokenized = self.tokenizer(texts)
        return tokenized, self.inference.features(tokenized)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        method = self.calibration.method
        return probabilities_of(self.readout.all_logits(features, method)[method])

    def save_model(self, folder: epath.Path) -> None:
        weights.save_classifier(
            folder,
            self.classifier,
            self.checkpoint.for_labels(() if self.checkpoint.multiple_choice else self.calibration.classes),
        )
        self.tokenizer.save(folder)
