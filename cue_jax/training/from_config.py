"""From a config to a fine-tuned classifier: the part of `train` that `sweep` shares."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.data import fingerprints
from cue_jax.data.entries import report_truncated
from cue_jax.data.examples import Examples
from cue_jax.data.labels import by_class
from cue_jax.data.splits import load_splits
from cue_jax.data.table import simplified
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.devices.precision import Dtype, outside_steps
from cue_jax.devices.shapes import next_power_of_two
from cue_jax.errors import require
from cue_jax.metrics.reliability import BINS
from cue_jax.models import cosine_head
from cue_jax.models.classifier import Classifier
from cue_jax.models.links import require_one_label
from cue_jax.models.loading import hub, training_rows, weights
from cue_jax.models.loading.checkpoint import Checkpoint
from cue_jax.models.network import Network
from cue_jax.models.tokenizer import Tokenizer
from cue_jax.notices import keeping_warnings, warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Schema
from cue_jax.runs import run_folder
from cue_jax.runs.identity import FREE_TO_CHANGE, Identity, describe, of_checkpoint, of_splits
from cue_jax.runs.migrations import CURRENT, Conventions
from cue_jax.runs.stored_model import checkpoint_of, migrated_checkpoint, set_aside_if_damaged
from cue_jax.spelling import command, flag
from cue_jax.training.config import Config
from cue_jax.training.finetuning import Labelled, finetune, training_plan

logger = logging.getLogger(__name__)

Splits = Mapping[str, Examples]

BALANCED = "balanced"
_CHECKPOINTS = "checkpoints/finetune"


class _StoredWarnings(Schema):
    warnings: list[str]


def as_begun(config: Config, out: files.PathLike) -> Config:
    """The config for a folder. One that an earlier release began keeps the settings that the recipes had then."""
    if run_folder.conventions_of(out).follows_papers:
        return config
    begun = dataclasses.replace(config, bins=BINS, cautious_temperature=True)
    has_plain_temperature = config.calibrator == "temperature" and not config.cautious_temperature
    if has_plain_temperature or config.calibrator == "plugin":
        calibrator = run_folder.identity_of(out).get("calibrator")
        begun = dataclasses.replace(begun, calibrator="temperature" if calibrator == "temperature" else "auto")
    if begun != config:
        logger.info("%s was begun by an earlier release, and keeps its calibrator and its ten bins.", out)
    return begun


def read_splits(config: Config, conventions: Conventions = CURRENT) -> Splits:
    """The splits, in the starting checkpoint's order of classes if it already classifies them."""
    splits = load_splits(
        config.data,
        config.reading,
        config.seed,
        lambda: starting_checkpoint(config).labels,
        config._link,
        finds_groups=conventions.finds_near_copies,
    )
    checkpoint = starting_checkpoint(config, conventions)
    order = _order_in_head(config, checkpoint, splits["train"])
    if order is None:
        return splits
    return {
        name: dataclasses.replace(split, labels=split.link.renumbered(split.labels, order), classes=checkpoint.labels)
        for name, split in splits.items()
    }


def starting_checkpoint(config: Config, conventions: Conventions = CURRENT) -> Checkpoint:
    """The checkpoint to fine-tune, as a run with these conventions reads it."""
    return migrated_checkpoint(Predictor.open(config.model).network.checkpoint, conventions)


def trained_on(config: Config, train: Examples, conventions: Conventions) -> np.ndarray:
    """The fingerprints of every row that will have trained the model, in this run or before it."""
    of_rows = fingerprints.of_training_rows if conventions.finds_near_copies else fingerprints.of_copies
    return np.union1d(training_rows.read(starting_checkpoint(config).folder), of_rows(train.texts))


def training_identity(
    config: Config, step_dtype: str, splits: Splits, start: Checkpoint, conventions: Conventions
) -> Identity:
    settings = {name: value for name, value in describe(config).items() if name not in FREE_TO_CHANGE}
    settings |= {"dtype": outside_steps(config.dtype), "step_dtype": step_dtype}
    # The model's fingerprints stand for the revision, so a run can resume from the commit that it recorded.
    model = {"model": hub.without_revision(config.model), **of_checkpoint(start, conventions)}
    return settings | model | {"data": of_splits(splits)}


def class_weights(wanted: str | None, train: Examples) -> tuple[float, ...] | None:
    """A weight for each class. They average 1 over the rows, so a hinge's λ and the clipping keep their meaning."""
    if wanted is None:
        return None
    option = flag("--class-weights")
    require(not train.multiple_choice, f"{option} needs classes; in multiple choice a label is only a position.")
    require_one_label(train.link, option)
    if wanted == BALANCED:
        weights = 1 / np.maximum(np.bincount(train.labels, minlength=len(train.classes)), 1)
    else:
        weights = np.array([1 if weight is None else weight for weight in by_class(wanted, train.classes, option)])
        require(np.isfinite(weights).all() and weights.min() > 0, f"{option} must all be above 0.")
    return tuple((weights / weights[train.labels].mean()).tolist())


def finetuned(
    config: Config, step_dtype: Dtype, splits: Splits, folder: epath.Path, devices: Devices, conventions: Conventions
) -> Network:
    """The classifier in the folder, trained first if it is not there yet."""
    hosts.on_primary(lambda: set_aside_if_damaged(folder, conventions))
    if not hosts.primary_says((folder / run_folder.MODEL).exists()):
        # Training again need not give the same weights, and the calibration is for the first ones.
        is_lost = (folder / run_folder.CALIBRATION).exists() and not (folder / _CHECKPOINTS).exists()
        require(
            not hosts.primary_says(is_lost),
            f"{folder} has lost its model, and has no checkpoint to rebuild it from. Train into another "
            f"{flag('--out')}.",
        )
        _finetune(dataclasses.replace(config, dtype=step_dtype), splits, folder, devices, conventions)
    elif (folder / run_folder.WARNINGS).exists():
        for message in run_folder.read_versioned(folder / run_folder.WARNINGS, _StoredWarnings).warnings:
            warn(message, kind="from_finetuning")
    return Network(checkpoint_of(folder, conventions), outside_steps(config.dtype), config.max_length).load()


def _order_in_head(config: Config, checkpoint: Checkpoint, train: Examples) -> np.ndarray | None:
    """The checkpoint's number for each of the data's classes, or None if its output layer cannot be kept."""
    if checkpoint.class_name is None or checkpoint.why_not_a_classifier() or train.multiple_choice:
        return None
    if checkpoint.link != config._link:
        message = f"{config.model} picks one label, so its output layer is replaced."
        if not config.multi_label:
            message = (
                f"{config.model} gives several labels, so its output layer is replaced. "
                f"{flag('--multi-label')} keeps it."
            )
        warn(message, kind="output_layer_replaced", cause="link")
        return None

    data_classes = [simplified(name) for name in train.classes]
    model_classes = [simplified(name) for name in checkpoint.labels]
    if sorted(data_classes) == sorted(model_classes):
        return np.array([model_classes.index(name) for name in data_classes])
    if data_classes == [str(number) for number in range(len(model_classes))]:
        return np.arange(len(data_classes))
    warn(
        f"{config.model} has other classes than the data, so its output layer is replaced.",
        kind="output_layer_replaced",
        cause="classes",
    )
    return None


def _starts_at_class_means(config: Config, checkpoint: Checkpoint, labels: Sequence[str]) -> bool:
    """Whether the run starts a cosine head. A head that was trained for these labels is kept."""
    is_trained = checkpoint.why_not_a_classifier() is None and not checkpoint.is_zero_shot
    keeps_head = is_trained and (checkpoint.labels, checkpoint.link) == (tuple(labels), config._link)
    return bool(labels) and not keeps_head and (config.cosine_head or checkpoint.has_cosine_head)


def _at_class_means(config: Config, checkpoint: Checkpoint, train: Examples) -> Classifier:
    encoder = Network(checkpoint, config.dtype, config.max_length)
    zero_shot = cosine_head.at_class_names(encoder, rematerialize=config.rematerialize)
    head_inputs = zero_shot.head_inputs(train.texts)
    return cosine_head.at_class_means(zero_shot.classifier, head_inputs, train.labels, train.groups)


def _with_stock_head(config: Config, checkpoint: Checkpoint, train: Examples) -> Classifier:
    labels = () if train.multiple_choice else train.classes
    bias = config._link.starting_bias(train.labels)
    options = {"dtype": config.dtype, "rematerialize": config.rematerialize}
    return weights.load_backbone(checkpoint, labels, config.seed, config._link, bias, **options)


def _warn_of_idle_devices(config: Config, train: Labelled, devices: Devices) -> None:
    """Devices divide a batch by its packed rows, of which there are fewer than examples."""
    if devices.count == 1:
        return
    rows = float(np.median([shape.rows for shape in training_plan(train, config).shapes]))
    if rows >= devices.count:
        return
    needed = next_power_of_two(math.ceil(config.batch_size * devices.count / rows))
    advice = f"{flag('--batch-size', needed)} would fill them"
    if config.objective.pairs_rows:
        advice += ", but the hinge grows with the square of the batch size"
    warn(
        f"About {devices.count - rows:.0f} of the {devices.count} devices will stay idle, as a step's texts pack into "
        f"about {rows:.0f} rows. {advice}. To keep the batch size, give each device a run of its own, as "
        f"{command('sweep')} does with {flag('--workers')}.",
        kind="idle_devices",
        keep=False,
        rows=rows,
        devices=devices.count,
        batch_size_needed=needed,
    )


def _finetune(config: Config, splits: Splits, folder: epath.Path, devices: Devices, conventions: Conventions) -> None:
    if config.batches == "auto" and not conventions.follows_papers:
        config = dataclasses.replace(config, batches="mixed")
    checkpoint = starting_checkpoint(config, conventions)
    labels = () if splits["train"].multiple_choice else splits["train"].classes
    starts_at_means = _starts_at_class_means(config, checkpoint, labels)
    if starts_at_means:
        checkpoint = checkpoint.as_zero_shot(labels, config._link)
    tokenizer = Tokenizer.load(checkpoint, config.max_length)
    train = Labelled(tokenizer(splits["train"].texts), splits["train"].labels)
    dev = Labelled(tokenizer(splits["dev"].texts), splits["dev"].labels)
    if weight_of_class := class_weights(config.class_weights, splits["train"]):
        objective = dataclasses.replace(config.objective, _class_weights=weight_of_class)
        config = dataclasses.replace(config, objective=objective)
    with keeping_warnings() as warnings:
        for name, split in (("train", train), ("dev", dev)):
            report_truncated(int(split.tokenized.truncated.sum()), len(split.labels), name, tokenizer.max_length)
        logger.info(
            "Fine-tuning %s on %s examples, on %s, in %s.",
            config.model,
            f"{len(train.labels):,}",
            devices,
            config.dtype,
        )
        _warn_of_idle_devices(config, train, devices)
        start = _at_class_means if starts_at_means else _with_stock_head
        classifier = start(config, checkpoint, splits["train"])
        classifier = finetune(classifier, train, dev, config, folder, devices)

    def save() -> None:
        # A run that resumes after this point still reports them.
        with run_folder.writing_state(folder) as scratch:
            files.write_json(scratch / run_folder.WARNINGS, run_folder.with_format({"warnings": warnings}))
        with files.replacing(folder / run_folder.MODEL) as scratch:
            weights.save_classifier(scratch, classifier, checkpoint.for_training(labels, config._link))
            tokenizer.save(scratch)
            training_rows.write(scratch, trained_on(config, splits["train"], conventions))

    hosts.on_primary(save)
