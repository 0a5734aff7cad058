"""Where a model's parts are. Opening it reads only small files, so bad input is refused early."""

import dataclasses
import os

from etils import epath

from cue_jax import files
from cue_jax.calibration.state import Calibration
from cue_jax.errors import require
from cue_jax.models import hub
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.runs import run_folder
from cue_jax.runs.stored_calibration import load_calibration


@dataclasses.dataclass(frozen=True)
class Location:
    # None for a model that was calibrated from logits.
    checkpoint: Checkpoint | None
    calibration: Calibration | None
    run: epath.Path | None

    @classmethod
    def open(cls, model: files.PathLike) -> "Location":
        name, folder = os.fspath(model), hub.locate(model)
        calibrated = (folder / run_folder.CALIBRATION).exists()
        if not run_folder.is_run(folder):
            # `export` and `Model.save` write the calibration beside the weights, if there are any.
            alone = calibrated and not (folder / "config.json").exists()
            checkpoint = None if alone else Checkpoint.open(folder, name)
            return cls(checkpoint, load_calibration(folder) if calibrated else None, None)
        command = run_folder.read_versioned(folder / run_folder.MANIFEST).get("command")
        require(command in ("train", "calibrate"), f"{name} holds the output of `{command}`, not a model.")
        require(calibrated, f"{name} is an unfinished run. Its `{command}` command, run again, finishes it.")
        own = folder / run_folder.MODEL
        return cls(Checkpoint.open(own, name) if own.exists() else None, load_calibration(folder), folder)
