"""From a config to a fine-tuned classifier: the part of `train` that `sweep` shares."""

import dataclasses
import logging
from collections.abc import Mapping

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.calibration.state import Calibration
from cue_jax.config.training import Config
from cue_jax.data.examples import Examples, report_truncated
from cue_jax.data.splits import load_splits
from cue_jax.data.table import simplified
from cue_jax.data.tokenizer import Tokenizer
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.models import weights
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.prediction.network import Network
from cue_jax.prediction.predictor import Predictor
from cue_jax.runs import run_folder
from cue_jax.training.finetuning import Labelled, finetune

logger = logging.getLogger(__name__)

Splits = Mapping[str, Examples]


def read_splits(config: Config) -> dict[str, Examples]:
    """The splits, in the starting checkpoint's order of classes if it already classifies them."""
    splits = load_splits(config.data, config.reading, config.seed)
    checkpoint = starting_checkpoint(config)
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


def starting_checkpoint(config: Config) -> Checkpoint:
    return Predictor.open(config.model).network.checkpoint


def finetuned(config: Config, splits: Splits, folder: epath.Path, devices: Devices) -> Predictor:
    """The classifier in the folder, trained first if it is not there yet."""
    train, own = splits["train"], folder / run_folder.MODEL
    if not hosts.primary_says(run_folder.has_model(folder)):
        _finetune(config, splits, folder, devices)
    calibration = Calibration(classes=train.classes, max_length=config.max_length, texts_per_row=len(train.texts[0]))
    network = Network(Checkpoint.open(own, str(folder)), config.dtype, config.max_length)
    return Predictor(str(folder), calibration, network.load(), folder)


def _finetune(config: Config, splits: Splits, folder: epath.Path, devices: Devices) -> None:
    checkpoint = starting_checkpoint(config)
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
