"""Orbax checkpoints of one training phase."""

import contextlib
import logging
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp
from etils import epath

from cue_jax import files
from cue_jax.devices import hosts
from cue_jax.errors import TrainingError

logger = logging.getLogger(__name__)

Arrays = dict[str, Any]

# The newest, and one to fall back on.
_KEPT = 2


class SavedSteps:
    def __init__(self, checkpointer: Any, folder: epath.Path) -> None:
        self._checkpointer, self._folder = checkpointer, folder

    @property
    def steps(self) -> list[int]:
        return sorted(checkpoint.step for checkpoint in self._checkpointer.checkpoints)

    def save(self, step: int, arrays: Arrays, notes: dict[str, Any], *, last: bool = False) -> None:
        """Save, unless this step is saved already. The `last` checkpoint replaces all the others."""
        if step not in self.steps:
            try:
                self._checkpointer.save(
                    step, arrays, force=True, custom_metadata={"notes": notes, "checksum": _checksum(arrays)}
                )
            except (OSError, ValueError) as error:
                cause = str(error).splitlines()[0].split(" [")[0]
                raise TrainingError(
                    f"Could not save a checkpoint in {self._folder}: {cause}. Earlier ones are intact; "
                    "once there is room, the same command resumes."
                ) from error
        for old in self.steps[: -1 if last else -_KEPT]:
            self._checkpointer.delete(old)

    def restore(self, outline: Callable[[dict[str, Any]], Arrays]) -> tuple[Arrays, dict[str, Any]] | None:
        """The newest whole checkpoint. `outline(notes)` gives the shapes and shardings to restore to."""
        for step in reversed(self.steps):
            try:
                saved = self._checkpointer.metadata(step).custom_metadata
                arrays = self._checkpointer.load(step, outline(saved["notes"]))
                if _checksum(arrays) == saved["checksum"]:
                    return arrays, saved["notes"]
                cause = "its checksum is wrong"
            except (PermissionError, MemoryError):
                raise
            except Exception as error:  # Damage shows as almost any error, depending on the file.
                cause = f"{type(error).__name__}: {str(error)[:100]}".splitlines()[0]
            logger.warning(
                "%s is damaged (%s), so training goes back to the state before it.", self._folder / str(step), cause
            )
            hosts.on_primary(lambda step=step: self._set_aside(step))  # type: ignore[misc]
            self._checkpointer.reload()
        return None

    def _set_aside(self, step: int) -> None:
        aside = self._folder.with_name(f"{self._folder.name}-damaged")
        aside.rmtree(missing_ok=True)
        (self._folder / str(step)).rename(aside)


@contextlib.contextmanager
def open_checkpoints(folder: epath.Path) -> Iterator[SavedSteps]:
    # Orbax needs an absolute path, and `resolve` would mangle gs://.
    folder = folder if files.is_remote(folder) else folder.resolve()
    context = ocp.Context()
    context.array.saving.use_compression = False  # Weights hardly compress.
    checkpointer = ocp.training.Checkpointer(folder, context=context, cleanup_tmp_directories=True)
    try:
        yield SavedSteps(checkpointer, folder)
    finally:
        checkpointer.close()


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for leaf in jax.tree.leaves(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum
