"""A checkpoint's tensors as a plain classifier would have saved them, whichever way it was saved."""

import re
from collections.abc import Mapping

import numpy as np

from cue_jax.errors import InputError, require
from cue_jax.models import lora
from cue_jax.models.checkpoint import Checkpoint
from cue_jax.models.weight_files import read_weights
from cue_jax.notices import warn


def stored_tensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """By their names without the family's prefix."""
    stored = _plainly_named(read_weights(checkpoint.folder, checkpoint.name), checkpoint)
    if checkpoint.adapter is not None:
        stored = _merged(stored, checkpoint.adapter, checkpoint)
    if len(checkpoint.outputs) == 1 and checkpoint.why_not_a_classifier() is None:
        if checkpoint.config.get("problem_type") is None:
            warn(
                f"{checkpoint.name} has one output, which is read as the log-odds of {checkpoint.labels[1]!r}. "
                "That is wrong if it was trained by regression, which its config.json does not say."
            )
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
                f"{change.shape}. Either that is another base, or this part of the head was random in training and is "
                "lost: train with it in PEFT's modules_to_save."
            )
        stored[name] = stored[name] + change
    return stored
