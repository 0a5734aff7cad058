"""A calibration with the network that it belongs to. It is the private class behind `Model`."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.base import Decisions
from cue_jax.devices.precision import FLOAT32
from cue_jax.errors import require
from cue_jax.models.evidence import Evidence
from cue_jax.models.inputs import Texts
from cue_jax.models.loading import hub, lora
from cue_jax.models.loading.adapted import open_adapted
from cue_jax.models.loading.checkpoint import Checkpoint
from cue_jax.models.network import Network
from cue_jax.models.tokenizer import Tokenized
from cue_jax.notices import warn
from cue_jax.runs import run_folder
from cue_jax.runs.stored_calibration import load_calibration
from cue_jax.runs.stored_model import migrated_checkpoint
from cue_jax.runs.stored_results import read_origin
from cue_jax.spelling import command, flag

_ROW_SHAPES = {1: "single texts", 2: "pairs of texts"}


class Origin(NamedTuple):
    """The model that a predictor was made from, and the labelled rows that calibrated it."""

    model: str
    data: str | None


@dataclasses.dataclass(frozen=True)
class Predictor:
    # What the user called it, for messages.
    name: str
    calibration: Calibration
    # None if it was calibrated from saved logits.
    optional_network: Network | None = None
    # The run's folder, if it came from one.
    run: epath.Path | None = None
    # Without it, a run's folder says where it came from.
    known_origin: Origin | None = None

    @classmethod
    def open(cls, model: files.PathLike, dtype: str | None = None) -> "Predictor":
        """Open a run, an export or a checkpoint. It reads no weights, so that bad input is refused early.

        Without a `dtype`, the network runs in the one that it was calibrated in, or else in float32.
        """
        name = os.fspath(model)
        folder, commits = hub.locate(model)
        if run_folder.is_run(folder):
            _require_finished_model(folder, name)
            run, model_folder = folder, folder / run_folder.MODEL
            has_network = model_folder.exists()
            conventions = run_folder.conventions_of(folder)
        elif (folder / run_folder.CALIBRATION).exists():
            # An export has the calibration beside the weights, if there are any.
            run, model_folder = None, folder
            has_network = (folder / "config.json").exists()
            conventions = run_folder.conventions_of_file(folder / run_folder.CALIBRATION)
        else:
            checkpoint = _open_checkpoint(folder, name, commits)
            calibration = Calibration(classes=checkpoint.labels, link=checkpoint.link)
            return cls(name, calibration, Network(checkpoint, dtype or FLOAT32))

        if not has_network:
            return cls(name, load_calibration(folder), None, run)
        checkpoint = migrated_checkpoint(_open_checkpoint(model_folder, name, commits), conventions)
        calibration = load_calibration(folder, checkpoint.labels)
        require(
            checkpoint.link == calibration.link,
            f"{name}: its calibration is for a {calibration.link.name} head, which its config.json does not describe.",
        )
        network = Network(checkpoint, dtype or calibration.calibrated_in, calibration.max_length)
        return cls(name, calibration, network, run)

    @property
    def network(self) -> Network:
        require(
            self.optional_network,
            f"{self.name} holds no model, only a calibration. {command('predict')} applies that to {flag('--logits')}.",
        )
        assert self.optional_network is not None
        return self.optional_network

    @property
    def origin(self) -> Origin:
        if self.known_origin is not None:
            return self.known_origin
        recorded = None if self.run is None else read_origin(self.run)
        return Origin(*recorded) if recorded else Origin(self.name, None)

    @property
    def fitted_on(self) -> np.ndarray:
        """The sorted fingerprints of the rows that trained the model or fitted its calibration, where known."""
        if self.optional_network is None:
            return self.calibration.fitted_on
        return np.union1d(self.optional_network.trained_on, self.calibration.fitted_on)

    def with_calibration(self, calibration: Calibration) -> "Predictor":
        return dataclasses.replace(self, calibration=calibration)

    def classes_for(self, texts: Texts) -> tuple[str, ...]:
        """The classes of rows like this one. In multiple choice they are the choices' numbers."""
        self.network.require_shape(texts)
        if self.network.checkpoint.multiple_choice:
            return tuple(str(choice) for choice in range(len(texts) - 1))
        return self.calibration.classes

    def decide(self, texts: Sequence[Texts]) -> tuple[Tokenized, Evidence, Decisions]:
        tokenized, evidence = self.network.encode(texts, self.calibration.features)
        return tokenized, evidence, self._on_device.decide(evidence)

    @functools.cached_property
    def _on_device(self) -> Calibration:
        return self.calibration.on_device()

    def warn_of_other_dtype(self) -> None:
        """Warn if the network runs in other arithmetic than that which its calibration was fitted on."""
        network, calibration = self.optional_network, self.calibration
        calibrated_in = calibration.calibrated_in
        if network is None or calibration.method == RAW or network.dtype == calibrated_in:
            return
        warn(
            f"{self.name} was calibrated in {calibrated_in}, so its calibration and any guarantee are not for "
            f"{network.dtype}. Leave {flag('--dtype')} out, or calibrate again on the labelled rows with "
            f"{flag('--dtype', network.dtype)}.",
            kind="other_dtype",
            calibrated_in=calibrated_in,
            dtype=network.dtype,
        )

    def warn_of_other_shape(self, texts: Texts, source: str) -> None:
        """Warn if it was calibrated on single texts and these are pairs, or the other way round."""
        expected = self.calibration.texts_per_row
        if expected is not None and {expected, len(texts)} == _ROW_SHAPES.keys():
            warn(
                f"{self.name} was fitted on {_ROW_SHAPES[expected]}, but {source} has {_ROW_SHAPES[len(texts)]}.",
                kind="other_row_shape",
                texts_per_row=len(texts),
            )

    def require_serves_logits(self, count: int) -> None:
        """Refuse saved logits of this many classes, unless the calibration applies to them."""
        calibration, name = self.calibration, self.name
        require(calibration.method != RAW, f"{name} has no calibration to apply to {flag('--logits')}.")
        require(
            not calibration.calibrators[calibration.method].features,
            f"{name} calibrates with {calibration.method!r}, which reads the model's layers and so needs texts. Pass "
            f"{flag('--data')}, or calibrate again with {flag('--calibrator', 'matrix')} or "
            f"{flag('--calibrator', 'temperature')}.",
        )
        require(
            len(calibration.classes) == count,
            f"{name} has {len(calibration.classes)} classes, but each row has {count} logits.",
        )
        if calibration.rejects_ood:
            warn(
                f"Saved logits have no novelty, so no row is refused as unfamiliar, though {name}'s limit on risk was "
                f"set with that refusal. Pass {flag('--data')}, or set rules with {flag('--unfamiliar', None)}.",
                kind="logits_without_novelty",
            )


def _require_finished_model(run: epath.Path, name: str) -> None:
    made_by = run_folder.read_versioned(run / run_folder.MANIFEST, run_folder.Manifest).command
    require(made_by in ("fit", "train", "calibrate"), f"{name} holds the output of `{made_by}`, not a model.")
    require(
        (run / run_folder.CALIBRATION).exists(),
        f"{name} is an unfinished run. Its `{made_by}` command, run again, finishes it.",
    )


def _open_checkpoint(folder: epath.Path, name: str, commits: Mapping[str, str]) -> Checkpoint:
    is_adapter = (folder / lora.CONFIG).exists()
    checkpoint = open_adapted(folder, name) if is_adapter else Checkpoint.open(folder, name)
    return dataclasses.replace(checkpoint, commits={**commits, **checkpoint.commits})
