"""Phase 1: trains the whole classifier with an objective."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from jax import Array

from cue_jax.calibration.calibrators.base import Context
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.devices.mesh import Devices, to_host
from cue_jax.methods.objective import CrossEntropy, PilotedObjective
from cue_jax.methods.step import Loss, make_train_step
from cue_jax.models.classifier import Classifier
from cue_jax.models.encoder import HEAD_INPUT
from cue_jax.models.evidence import Evidence
from cue_jax.models.inference import Inference, head_logits
from cue_jax.models.inputs import Batch
from cue_jax.models.links import are_right
from cue_jax.models.tokenizer import Tokenized
from cue_jax.notices import warn
from cue_jax.training import vocabulary
from cue_jax.training.batches import TrainingPlan
from cue_jax.training.config import Config
from cue_jax.training.loop import Phase, Validation, fit

logger = logging.getLogger(__name__)

# More passes than this only teach a tiny file by heart.
_MOST_EPOCHS_FOR_STEPS = 20
# A fine-tune that has a rival is given this share of its epochs to pass it.
_SHARE_TO_CATCH_UP = 0.4


class Labelled(NamedTuple):
    tokenized: Tokenized
    labels: np.ndarray


class State(NamedTuple):
    """What a fine-tuning step changes. Checkpoints store the names of these fields."""

    classifier: Classifier
    optimizer: optax.OptState
    # A pilot's logits for each epoch and training example.
    seen: Array | None


def finetune(
    classifier: Classifier,
    train: Labelled,
    dev: Labelled,
    config: Config,
    folder: epath.Path | None,
    devices: Devices,
    rival_loss: float | None = None,
) -> Classifier:
    """The classifier after the epoch that `config.keep` asks for. An objective that needs a pilot run gets it first.

    With a `rival_loss` on dev, training stops early unless it soon has a lower one.
    """
    config = _with_enough_epochs(config, len(train.labels))
    _warn_of_accumulation(config)
    used_ids = np.union1d(train.tokenized.ids, dev.tokenized.ids)
    train = Labelled(train.tokenized.renumbered(used_ids), train.labels)
    dev = Labelled(dev.tokenized.renumbered(used_ids), dev.labels)
    narrowed = vocabulary.narrow(classifier, used_ids)

    groups = notes = None
    if isinstance(config.objective, PilotedObjective):
        pilot = fit(pilot_phase(narrowed, train, config, devices), folder, config.logging, devices)
        groups, notes = config.objective.take_notes(pilot["logits"], train.labels)

    phase = finetune_phase(narrowed, train, config, devices, groups, notes)
    validate = functools.partial(_validate, dev=dev, config=config, devices=devices, scales=rival_loss is not None)
    gives_up = None if rival_loss is None else functools.partial(_is_behind, rival_loss, config.epochs)
    phase = dataclasses.replace(phase, validate=validate, gives_up=gives_up)
    trained = fit(phase, folder, config.logging, devices)
    return vocabulary.widen(trained, classifier, used_ids)


def finetune_phase(
    classifier: Classifier,
    train: Labelled,
    config: Config,
    devices: Devices,
    groups: np.ndarray | None = None,
    notes: np.ndarray | None = None,
) -> Phase:
    """The phase that trains every weight. Batches draw evenly from `groups`, and carry their examples' `notes`."""
    plan = training_plan(train, config, groups)
    updates = plan.steps_per_epoch // config.accumulation * config.epochs
    optimizer = make_optimizer(config, updates)
    if classifier.architecture.cosine_head:
        # Words that a small file lacks would be left behind by those that it has.
        optimizer = optax.selective_transform(optimizer, freeze_mask=vocabulary.word_mask(classifier))
    train_step = make_train_step(config.objective, optimizer)

    def init() -> State:
        start = jax.jit(lambda weights: State(weights, optimizer.init(weights), None), out_shardings=devices.replicated)
        return start(devices.replicate(classifier))

    def step(state: State, _: None, batch: Batch, key: Array, number: Array) -> tuple[State, Loss]:
        weights, optimizer_state, loss = train_step(state.classifier, state.optimizer, batch, key)
        return State(weights, optimizer_state, state.seen), loss

    def batch(number: int) -> Batch:
        examples, layout = plan(number)
        batch_notes = None if notes is None else notes[examples]
        on_host = layout.for_devices(devices.count).batch(train.labels[examples], plan.batch_size, batch_notes)
        return devices.place_batch(on_host)

    return Phase(
        name="finetune",
        title="Fine-tuning",
        init=init,
        step=step,
        batch=batch,
        result=lambda state: state.classifier,
        steps_per_epoch=plan.steps_per_epoch,
        epochs=config.epochs,
        seed=config.seed,
        patience=config.patience,
    )


def training_plan(train: Labelled, config: Config, groups: np.ndarray | None = None) -> TrainingPlan:
    return TrainingPlan(
        train.tokenized,
        config.batch_size,
        config.seed,
        groups=groups,
        parts=config.accumulation,
        by_length=config._batches_by_length,
    )


def pilot_phase(classifier: Classifier, train: Labelled, config: Config, devices: Devices) -> Phase:
    """A plain fine-tune whose result is the logits that each example got, each time it was trained on."""
    count, choices = train.tokenized.lengths.shape
    plain = dataclasses.replace(config, objective=CrossEntropy(label_smoothing=config.objective.label_smoothing))
    # Each example's note is its number, so that a step knows where its logits go.
    phase = finetune_phase(classifier, train, plain, devices, notes=np.arange(count, dtype=np.int32))
    blank = np.zeros((config.epochs, count, choices * classifier.head.output.out_features), np.float32)

    def step(state: State, frozen: None, batch: Batch, key: Array, number: Array) -> tuple[State, Loss]:
        stepped, loss = phase.step(state, frozen, batch, key, number)
        assert batch.notes is not None
        # Padding gets a number that is out of range, and is dropped.
        examples = jnp.where(batch.where, batch.notes, count)
        epoch = number // phase.steps_per_epoch
        seen = stepped.seen.at[epoch, examples].set(loss.logits, mode="drop")
        return stepped._replace(seen=seen), loss

    return dataclasses.replace(
        phase,
        name="pilot",
        title="Pilot fine-tuning",
        init=lambda: phase.init()._replace(seen=jnp.copy(devices.replicate(blank))),
        step=step,
        result=lambda state: {"logits": state.seen},
    )


def make_optimizer(config: Config, updates: int) -> optax.GradientTransformation:
    """AdamW (Loshchilov and Hutter, 2019, https://arxiv.org/abs/1711.05101), with no decay of biases or scales."""
    peak = config.learning_rate
    final = 0.0 if config.schedule == "linear" else peak
    warmup_updates = round(config.warmup * updates)
    warmup = optax.linear_schedule(0.0, peak, warmup_updates)
    decay = optax.linear_schedule(peak, final, updates - warmup_updates)
    optimizer = optax.adamw(
        optax.join_schedules([warmup, decay], [warmup_updates]),
        weight_decay=config.weight_decay,
        mask=lambda weights: jax.tree.map(lambda weight: weight.ndim > 1, weights),
    )
    if config.clip_norm is not None:
        optimizer = optax.chain(optax.clip_by_global_norm(config.clip_norm), optimizer)
    if config.accumulation > 1:
        return optax.MultiSteps(optimizer, config.accumulation).gradient_transformation()
    return optimizer


def _with_enough_epochs(config: Config, rows: int) -> Config:
    needed = math.ceil(config.min_steps / math.ceil(rows / config.batch_size))
    return dataclasses.replace(config, epochs=max(config.epochs, min(needed, _MOST_EPOCHS_FOR_STEPS)))


def _is_behind(rival_loss: float, epochs: int, epoch: int, metrics: Mapping[str, float]) -> bool:
    is_behind = _SHARE_TO_CATCH_UP * epochs <= epoch < epochs and metrics["dev_scaled_loss"] >= rival_loss
    if is_behind:
        logger.info("Stopping early, as the loss to beat is %.4f.", rival_loss)
    return is_behind


def _validate(classifier: Classifier, *, dev: Labelled, config: Config, devices: Devices, scales: bool) -> Validation:
    """With `scales`, the metrics also have the loss at the best temperature."""
    features = Inference(classifier.encoder, devices).features(dev.tokenized)[HEAD_INPUT]
    logits = head_logits(to_host(classifier.head), features)
    link = classifier.architecture.link
    losses = link.log_losses(logits, dev.labels).mean(-1)
    class_weights = config.objective._class_weights
    row_weights = None if class_weights is None else np.array(class_weights)[dev.labels]
    loss = float(np.average(losses, weights=row_weights))
    accuracy = float(are_right(logits, dev.labels).mean())
    scores = {"dev_loss": loss, "dev_accuracy": -accuracy, "last": None}
    metrics = {"dev_loss": loss, "dev_accuracy": accuracy}
    if scales:
        fitted = Temperature().fit(Evidence(logits, {}), dev.labels, Context(config.seed, np.arange(len(logits))))
        metrics["dev_scaled_loss"] = float(link.log_losses(logits / fitted["temperature"], dev.labels).mean())
    return Validation(metrics, scores[config.keep])


def _warn_of_accumulation(config: Config) -> None:
    if config.accumulation == 1 or type(config.objective) is CrossEntropy:
        return
    at_a_time = config.batch_size // config.accumulation
    warn(
        f"With accumulation, pairs and mixtures come from {at_a_time} examples at a time, not {config.batch_size}. "
        "CME's hinge then has fewer pairs, so the same λ acts more weakly.",
        kind="fewer_pairs_with_accumulation",
        at_a_time=at_a_time,
        batch_size=config.batch_size,
    )
