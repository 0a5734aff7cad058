"""The trial that `fit` gives fine-tuning: train the encoder on some rows, and judge it on the others."""

import logging
from typing import NamedTuple

import numpy as np
from etils import epath

from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.probe import CurvedProbe
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.model_selection import clearly_better
from cue_jax.calibration.settings import Settings
from cue_jax.data import fingerprints
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.models.cosine_head import at_class_means
from cue_jax.models.encoder import HEAD_INPUT
from cue_jax.models.links import are_right
from cue_jax.models.loading.weights import with_dtype
from cue_jax.models.network import Network
from cue_jax.prediction.sources import NetworkSource
from cue_jax.runs.stored_results import FinetuningTrial
from cue_jax.training.config import Config
from cue_jax.training.finetuning import Labelled, finetune

logger = logging.getLogger(__name__)

# Longer training makes the model equally sure of all rows, so that its errors no longer stand out.
_MIN_STEPS = 110
# For an encoder of this width. One of twice the width gets a quarter of the rate.
_LEARNING_RATE, _WIDTH = 2e-4, 384
# A large file gets fewer passes.
_EPOCHS, _MOST_ROWS_IN_ALL_EPOCHS = 3, 100_000
# Fewer rows set a fine-tuned model's rules, so it answers more only if its log loss is lower by about this share.
_LEAST_GAIN = 0.1


class Trial(NamedTuple):
    source: NetworkSource
    # With the fine-tuned encoder's evidence.
    held_out: LabelledEvidence
    figures: FinetuningTrial


def try_finetuning(
    frozen: NetworkSource,
    training: LabelledEvidence,
    held_out: LabelledEvidence,
    frozen_logits: np.ndarray,
    folder: epath.Path | None,
    *,
    seed: int,
    step_dtype: str,
    forced: bool,
) -> Trial:
    """Fine-tune the zero-shot network. The `frozen_logits` are its calibrated ones for the held-out rows."""
    link, labels = held_out.signature.link, held_out.labels
    frozen_nll = float(link.log_losses(frozen_logits, labels).mean())
    network = _finetuned(frozen.network, training, held_out, folder, seed, step_dtype, None if forced else frozen_nll)
    source = NetworkSource(frozen.name, network)

    held_out = source.evidence(held_out.examples)
    logits = out_of_fold(held_out, seed).logits
    is_better = clearly_better(logits, frozen_logits, labels, held_out.groups, _LEAST_GAIN)
    figures = FinetuningTrial(
        kept=forced or hosts.primary_says(is_better),
        forced=forced,
        training_rows=len(training),
        held_out_rows=len(held_out),
        frozen_accuracy=float(are_right(frozen_logits, labels).mean()),
        frozen_nll=frozen_nll,
        accuracy=float(are_right(logits, labels).mean()),
        nll=float(link.log_losses(logits, labels).mean()),
    )
    return Trial(source, held_out, figures)


class OutOfFold(NamedTuple):
    """Rows with the curved probe's logits, from fits that left each fold of the split out."""

    rows: LabelledEvidence
    split: splitting.Split
    logits: np.ndarray


def out_of_fold(rows: LabelledEvidence, seed: int) -> OutOfFold:
    settings = Settings(calibrator=CurvedProbe.name, seed=seed)
    split = splitting.cross_fit(rows.examples, settings)
    calibration, outputs = pipeline.calibrate(rows, settings, split)
    assert outputs is not None
    return OutOfFold(rows, split, outputs.logits[calibration.method])


def _finetuned(
    zero_shot: Network,
    training: LabelledEvidence,
    held_out: LabelledEvidence,
    folder: epath.Path | None,
    seed: int,
    step_dtype: str,
    rival_loss: float | None,
) -> Network:
    config = Config(
        epochs=min(_EPOCHS, max(_MOST_ROWS_IN_ALL_EPOCHS // len(training), 1)),
        min_steps=_MIN_STEPS,
        keep="last",
        learning_rate=_LEARNING_RATE * min(_WIDTH / zero_shot.checkpoint.architecture.width, 1) ** 2,
        schedule="linear",
        warmup=0.1,
        seed=seed,
    )
    head_inputs = training.evidence.features[HEAD_INPUT]
    start = at_class_means(zero_shot.classifier, head_inputs, training.labels, training.groups)
    train, dev = (Labelled(zero_shot.tokenizer(rows.examples.texts), rows.labels) for rows in (training, held_out))
    devices = Devices()
    logger.info("Trying to fine-tune the encoder on %s rows, on %s, in %s.", f"{len(training):,}", devices, step_dtype)
    classifier = finetune(with_dtype(start, step_dtype), train, dev, config, folder, devices, rival_loss)
    classifier = with_dtype(classifier, zero_shot.dtype)
    return zero_shot.trained(classifier, fingerprints.of_training_rows(training.examples.texts))
