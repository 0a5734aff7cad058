"""The training loop of every phase: logs, early stopping, checkpoints and resuming."""

import collections
import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array
from jax.stages import CompilerOptions
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree
from pydantic import Field, NonNegativeInt

from cue_jax.devices import hosts
from cue_jax.devices.mesh import LOOK_AHEAD, Devices, to_host
from cue_jax.devices.progress import progress
from cue_jax.devices.stopping import agreed_signal, saving_before_a_stop, stopped
from cue_jax.errors import TrainingError, cause_of
from cue_jax.methods.step import Loss
from cue_jax.records import Schema, check
from cue_jax.spelling import flag
from cue_jax.training.checkpoints import SavedSteps, open_checkpoints
from cue_jax.training.config import Logging
from cue_jax.training.training_log import LogRecord, TrainingLog

logger = logging.getLogger(__name__)

# Without it, XLA copies both of Adam's moments in every step.
_CPU_OPTIONS: CompilerOptions = {"xla_cpu_copy_insertion_use_region_analysis": True}
# Asking the primary host whether a save is due is a wait, so it is done only this often.
_STEPS_BETWEEN_ASKING = 100


class Validation(NamedTuple):
    """How an epoch's result does on dev."""

    metrics: dict[str, float]
    # Lower for a better epoch. With None, the last epoch is kept.
    score: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    """Something for `fit` to train, such as a classifier or a plug-in.

    Attributes:
        name: Names the checkpoints' folder and the log's records.
        title: Names the phase in messages.
        init: Builds the state on the devices. It is a function so that nothing holds on to donated buffers.
        step: Takes the state, `frozen`, a batch, a key and the step's number, and gives the new state and the loss.
        batch: Gives the batch of a step, counted from 0.
        result: Picks the phase's result out of the state.
        frozen: Arrays that every step reads and none changes.
        validate: Measures the result after each epoch.
        patience: Training ends after this many epochs without a better score.
        gives_up: Says, from an epoch's number and its metrics, whether more training would be wasted.
    """

    name: str
    title: str
    init: Callable[[], PyTree]
    step: Callable[[PyTree, PyTree, PyTree, Array, Array], tuple[PyTree, Loss]]
    batch: Callable[[int], PyTree]
    result: Callable[[PyTree], PyTree]
    steps_per_epoch: int
    epochs: int
    seed: int
    frozen: PyTree = None
    validate: Callable[[PyTree], Validation] | None = None
    patience: int | None = None
    gives_up: Callable[[int, Mapping[str, float]], bool] | None = None

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.epochs


def fit(phase: Phase, folder: epath.Path | None, settings: Logging, devices: Devices) -> PyTree:
    """Train, or go on from the folder's checkpoints, and return the best epoch's result on the host.

    Without a folder nothing is written, and a signal is left to the caller.
    """
    opening = contextlib.nullcontext() if folder is None else open_checkpoints(folder / "checkpoints" / phase.name)
    with opening as checkpoints:
        loop = _Loop(phase, checkpoints, settings, devices)
        log = TrainingLog(folder, phase.name, loop.position.records, tensorboard=settings.tensorboard)
        # One list, so that each checkpoint holds the log so far.
        loop.position.records = log.records
        try:
            if not loop.position.finished:
                loop.run(log)
        except BaseException:
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                log.close()
            raise
        log.close()
    return loop.best


class CompiledStep:
    """`phase.step` over flat lists of arrays, as flattening modules on every call would hold up an accelerator.

    `call(leaves, clock, frozen_leaves, batch)` gives the new leaves, the new clock and the loss's terms. The clock
    holds the seed, the step's number, and a 1 for as long as every loss and gradient has been finite. After that the
    state stops changing, so the host can look at the losses late and still finds the last good state.
    """

    def __init__(self, phase: Phase, state: PyTreeDef, frozen: PyTreeDef, replicated: jax.sharding.Sharding) -> None:
        # Known once the step has been traced.
        self.term_names: list[str] = []

        def train_step(
            leaves: list[Array], clock: Array, frozen_leaves: list[Array], batch: PyTree
        ) -> tuple[list[Array], Array, Array]:
            seed, number, healthy = clock
            key = jax.random.fold_in(jax.random.key(seed), number)
            old_state = jax.tree.unflatten(state, leaves)
            new_state, loss = phase.step(old_state, jax.tree.unflatten(frozen, frozen_leaves), batch, key, number)

            terms = {"loss": loss.value, **loss.terms}
            self.term_names = list(terms)
            values = jnp.stack(list(terms.values()))
            healthy &= jnp.isfinite(values).all()
            leaves = [jnp.where(healthy, new, old) for new, old in zip(jax.tree.leaves(new_state), leaves, strict=True)]
            return leaves, jnp.stack([seed, number + 1, healthy]), values

        self.call = jax.jit(
            train_step, donate_argnums=(0, 1), out_shardings=replicated, compiler_options=_compiler_options()
        )


def start_clock(seed: int, step: int, devices: Devices) -> PyTree:
    """The clock of a `CompiledStep` that has taken this many steps."""
    return devices.replicate(np.array([seed, step, 1], np.int32))


class _Position(Schema):
    """All that a resume needs beside the arrays. Keys and batches follow from the step."""

    step: NonNegativeInt = 0
    best_score: float | None = None
    best_epoch: NonNegativeInt = 0
    finished: bool = False
    # The terms of the steps since the last log record.
    window: list[list[float]] = Field(default_factory=list)
    records: list[LogRecord] = Field(default_factory=list)


class _Loop:
    """A phase in progress. The devices run a few steps ahead of `position`, which counts the losses that were read."""

    def __init__(self, phase: Phase, checkpoints: SavedSteps | None, settings: Logging, devices: Devices) -> None:
        self.phase = phase
        self.checkpoints = checkpoints
        self.settings = settings
        self.devices = devices

        self.leaves, self.structure = jax.tree.flatten(phase.init())
        self.position = _Position()
        self.best: PyTree = None
        if checkpoints and checkpoints.steps:
            self._restore(checkpoints)

        self.frozen, frozen_structure = jax.tree.flatten(devices.replicate(phase.frozen))
        self.step = CompiledStep(phase, self.structure, frozen_structure, devices.replicated)
        self.unread_terms: collections.deque[Array] = collections.deque()
        self.saved_at = time.monotonic()

    @property
    def state(self) -> PyTree:
        return jax.tree.unflatten(self.structure, self.leaves)

    def run(self, log: TrainingLog) -> None:
        phase = self.phase
        position = self.position
        total = phase.total_steps
        clock = start_clock(phase.seed, position.step, self.devices)
        handling_signals = saving_before_a_stop() if self.checkpoints else contextlib.nullcontext()
        with handling_signals, progress(phase.title, total, position.step) as show_progress:
            for number in range(position.step + 1, total + 1):
                self.leaves, clock, terms = self.step.call(self.leaves, clock, self.frozen, phase.batch(number - 1))
                self.unread_terms.append(terms)

                signal = agreed_signal()
                validates = phase.validate is not None and number % phase.steps_per_epoch == 0
                saves = self._save_is_due(number) or validates or bool(signal)
                self._read_terms(log, leave_unread=0 if saves or number == total else LOOK_AHEAD)
                show_progress(position.step, f"loss {position.window[-1][0]:.3f}" if position.window else "")

                ends_early = validates and self._end_epoch(log)
                if ends_early or number == total:
                    break
                if saves:
                    self._save()
                if signal:
                    message = f"Stopped and saved at step {number:,} of {total:,}. The same command resumes."
                    raise stopped(message, signal)

            self._finish()
            if signal := signal or agreed_signal(wait=True):
                raise stopped(f"Stopped and saved after {phase.title.lower()}. The same command resumes.", signal)

    def _read_terms(self, log: TrainingLog, *, leave_unread: int) -> None:
        """Wait for the oldest steps' losses, check them and log their means."""
        position = self.position
        while len(self.unread_terms) > leave_unread:
            values = np.asarray(self.unread_terms.popleft()).tolist()
            if not all(map(math.isfinite, values)):
                self._save()
                raise TrainingError(
                    f"The loss or its gradient is not finite at step {position.step + 1:,}, so training stopped. The "
                    "state before that step is saved, with the best epoch so far. Try a lower learning rate, in a new "
                    f"{flag('--out')}."
                )
            position.step += 1
            position.window.append(values)
            if position.step % self.settings.log_every == 0 or position.step == self.phase.total_steps:
                epoch = math.ceil(position.step / self.phase.steps_per_epoch)
                means = np.mean(position.window, 0).tolist()
                log.add(position.step, epoch, dict(zip(self.step.term_names, means, strict=True)))
                position.window.clear()

    def _end_epoch(self, log: TrainingLog) -> bool:
        """Validate the result, and keep it if it is the best so far. True if no later epoch is to be trained."""
        phase = self.phase
        position = self.position
        assert phase.validate is not None
        epoch = position.step // phase.steps_per_epoch
        result = phase.result(self.state)
        metrics, score = phase.validate(result)
        if not all(map(math.isfinite, metrics.values())):
            raise TrainingError(
                f"The dev loss is not finite after epoch {epoch}. Try a lower learning rate, in a new {flag('--out')}."
            )
        log.add(position.step, epoch, metrics)
        summary = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in metrics.items())
        logger.info("Epoch %d: %s.", epoch, summary)
        if score is None:
            return phase.gives_up is not None and phase.gives_up(epoch, metrics)

        if position.best_score is None or score < position.best_score:
            self.best = None  # Free the old copy first.
            self.best = to_host(result)
            position.best_score = score
            position.best_epoch = epoch
        out_of_patience = phase.patience is not None and epoch - position.best_epoch >= phase.patience
        is_last = out_of_patience or epoch == phase.epochs
        if is_last and position.best_epoch < phase.epochs:
            logger.info("Keeping epoch %d, the best on dev.", position.best_epoch)
        return is_last

    def _finish(self) -> None:
        """Let go of the state, and replace the checkpoints by one of the result alone."""
        if self.best is None:
            self.best = to_host(self.phase.result(self.state))
        self.leaves = []
        self.position.finished = True
        if self.checkpoints:
            arrays = {"best": _by_name(self.best)}
            self.checkpoints.save(self.position.step, arrays, self.position.model_dump(), last=True)

    def _save_is_due(self, number: int) -> bool:
        steps = self.settings.checkpoint_steps
        due_by_time = self._is_overdue(number)
        return due_by_time or (steps is not None and number % steps == 0)

    def _is_overdue(self, number: int) -> bool:
        minutes = self.settings.checkpoint_minutes
        if minutes is None:
            return False
        overdue = time.monotonic() - self.saved_at > 60 * minutes
        if hosts.are_several():
            # The hosts' times differ, so the primary's decides.
            return number % _STEPS_BETWEEN_ASKING == 0 and hosts.primary_says(overdue)
        return overdue

    def _save(self) -> None:
        if self.checkpoints:
            arrays = {"state": _by_name(self.state)}
            if self.best is not None:
                arrays["best"] = _by_name(self.best)
            self.checkpoints.save(self.position.step, arrays, self.position.model_dump())
        self.saved_at = time.monotonic()

    def _restore(self, checkpoints: SavedSteps) -> None:
        # Only the new state's shapes are needed, and the devices may have no room for two states.
        state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), self.state)
        result = self.phase.result(state)
        self.leaves = []

        def outline(notes: dict[str, object]) -> PyTree:
            position = check(notes, _Position, "its metadata", "notes")
            shapes = {}
            if not position.finished:
                shapes["state"] = _by_name(state)
            if position.finished or position.best_score is not None:
                shapes["best"] = _by_name(result)
            return shapes

        restored = checkpoints.restore(outline)
        if restored is None:
            self.leaves = jax.tree.leaves(self.phase.init())
            return
        arrays, notes = restored
        self.position = _Position.model_validate(notes)
        if "best" in arrays:
            best_leaves = [arrays["best"][name] for name in _by_name(result)]
            self.best = jax.tree.unflatten(jax.tree.structure(result), best_leaves)
        if "state" in arrays:
            try:
                self.leaves = self.devices.replicate([arrays["state"][name] for name in _by_name(state)])
            except jax.errors.JaxRuntimeError as error:
                raise TrainingError(
                    f"The devices could not take the saved state: {cause_of(error)}. Every checkpoint is intact."
                ) from error
            logger.info("%s resumes at step %s.", self.phase.title, f"{self.position.step:,}")


def _by_name(tree: PyTree) -> dict[str, Array]:
    """The leaves under the names that a checkpoint stores them by."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _compiler_options() -> CompilerOptions:
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return {}  # XLA's options come and go.
    return _CPU_OPTIONS
