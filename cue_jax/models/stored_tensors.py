"""A checkpoint's tensors as a plain classifier would have saved them, whichever way it was saved."""

import logging
import re
from collections.abc import Mapping

import numpy as np

from cue_jax.errors import InputError, require
from cue_jax.models import lora
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.models.weight_files import read_weights

logger = logging.getLogger(__name__)


def stored_tensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """By their names without the family's prefix."""
    stored = _plainly_named(read_weights(checkpoint.folder, checkpoint.name), checkpoint)
    if checkpoint.adapter is not None:
        stored = _merged(stored, checkpoint.adapter, checkpoint)
    if len(checkpoint.outputs) == 1 and checkpoint.why_not_a_classifier() is None:
        logger.info("%s has one logit, which is read as the log-odds of %r.", checkpoint.name, checkpoint.labels[1])
        # softmax([0, z]) is [1 − sigmoid(z), sigmoid(z)].
        for name in (f"{checkpoint.head_names['output']}.{leaf}" for leaf in ("weight", "bias")):
            if name in stored:
                stored[name] = np.concatenate([np.zeros_like(stored[name]), stored[name]])
    return stored


def _plainly_named(given: Mapping[str, np.ndarray], checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    stored: dict[str, np.ndarray] = {}
    for name, value in given.items():
        require(
            "lora_" not in name,
            f"{checkpoint.name} holds LoRA's tensors ({name}) among its weights, without their scale. "
            f"Save the adapter with PEFT's `save_pretrained`. Or: {lora.MERGE_FIRST}",
        )
        plain = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name.removeprefix(checkpoint.family.prefix)))
        require(
            plain not in stored or np.array_equal(stored[plain], value),
            f"{checkpoint.name} holds two different tensors for {plain}.",
        )
        stored[plain] = value
    return stored


def _merged(base: Mapping[str, np.ndarray], adapter: lora.Adapter, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    stored = {**base, **_plainly_named(adapter.whole, checkpoint)}
    for name, change in _plainly_named(adapter.changes(), checkpoint).items():
        if name not in stored or stored[name].shape != change.shape:
            raise InputError(
                f"{checkpoint.name} changes {name}, but its base, {adapter.base}, has no such matrix of shape "
                f"{change.shape}."
            )
        stored[name] = stored[name] + change
    return stored
