"""From a config to a fine-tuned classifier: the part of `train` that `sweep` shares."""

import dataclasses
import hashlib
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.config.training import Config, describe
from cue_jax.data.examples import Examples, report_truncated
from cue_jax.data.splits import load_splits
from cue_jax.data.table import simplified
from cue_jax.data.tokenizer import Tokenizer
from cue_jax.models import weights
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.runtime import hosts, run_folder
from cue_jax.runtime.calibration import Calibration
from cue_jax.runtime.devices import Devices
from cue_jax.runtime.finetuning import Labelled, finetune
from cue_jax.runtime.predictor import Location, Predictor

logger = logging.getLogger(__name__)

Splits = Mapping[str, Examples]

# Settings that change no result.
NO_EFFECT = ("logging", "rematerialize")
# The rows' fingerprints stand for the other two, so data files may move.
FREE_TO_CHANGE = (*NO_EFFECT, "data", "reading")


def read_splits(config: Config) -> dict[str, Examples]:
    """The splits, in the starting checkpoint's order of classes if it already classifies them."""
    splits = load_splits(config.data, config.reading, config.seed)
    checkpoint = Location.open(config.model).require_checkpoint()
    ours, theirs = ([simplified(name) for name in names] for names in (splits["train"].classes, checkpoint.labels))
    if checkpoint.class_name is None or checkpoint.why_not_a_classifier() or splits["train"].multiple_choice:
        return splits
    if sorted(ours) == sorted(theirs):
        order = np.array([theirs.index(name) for name in ours])
    elif ours == [str(number) for number in range(len(theirs))]:
        order = np.arange(len(ours))
    else:
        logger.warning("%s has other classes than the data, so its output layer is replaced.", config.model)
        return splits
    return {
        name: dataclasses.replace(split, labels=order[split.labels], classes=checkpoint.labels)
        for name, split in splits.items()
    }


def identity(config: Config, splits: Splits) -> dict[str, Any]:
    """What has to be the same for a run to resume."""
    settings = {name: value for name, value in describe(config).items() if name not in FREE_TO_CHANGE}
    rows = {
        name: splits[name].fingerprint() if name in splits else None
        for name in ("train", "dev", "test", "ood", "ood_dev")
    }
    return settings | {"weights": weights_fingerprint(Location.open(config.model).require_checkpoint()), "data": rows}


def weights_fingerprint(checkpoint: Checkpoint) -> str:
    """A hash of samples from all through the weights, which any training changes."""
    sampled = hashlib.sha256()
    for path in sorted(checkpoint.folder.glob("model*.safetensors")):
        with path.open("rb") as stream:
            for offset in np.linspace(0, path.stat().length, 64, endpoint=False, dtype=int).tolist():
                stream.seek(offset)
                sampled.update(stream.read(4096))
    return sampled.hexdigest()[:16]


def finetuned(config: Config, splits: Splits, folder: epath.Path, devices: Devices) -> Predictor:
    """The classifier in the folder, trained first if it is not there yet."""
    train, own = splits["train"], folder / run_folder.MODEL
    if not hosts.primary_says(run_folder.has_model(folder)):
        _finetune(config, splits, folder, devices)
    calibration = Calibration(classes=train.classes, max_length=config.max_length, texts_per_row=len(train.texts[0]))
    location = Location(str(folder), Checkpoint.open(own, str(folder)), calibration, folder)
    return Predictor.load(location, dtype=config.dtype, devices=devices)


def _finetune(config: Config, splits: Splits, folder: epath.Path, devices: Devices) -> None:
    checkpoint = Location.open(config.model).require_checkpoint()
    labels = () if splits["train"].multiple_choice else splits["train"].classes
    tokenizer = Tokenizer.load(checkpoint, config.max_length)
    train, dev = (Labelled(tokenizer(splits[name].texts), splits[name].labels) for name in ("train", "dev"))
    for name, split in (("train", train), ("dev", dev)):
        report_truncated(int(split.tokenized.truncated.sum()), len(split.labels), name, tokenizer.max_length)
    logger.info("Fine-tuning %s on %s examples, on %s.", config.model, f"{len(train.labels):,}", devices)
    classifier = weights.load_backbone(
        checkpoint, labels, config.seed, dtype=config.dtype, rematerialize=config.rematerialize
    )
    classifier = finetune(classifier, train, dev, config, folder, devices)

    def save() -> None:
        with files.replacing(folder / run_folder.MODEL) as scratch:
            weights.save_classifier(scratch, classifier, checkpoint.for_labels(labels))
            tokenizer.save(scratch)

    hosts.on_primary(save)
