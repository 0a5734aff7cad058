"""Moves weights between a `Classifier` and a Hugging Face folder, by each family's table of names."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx

from cue_jax import files
from cue_jax.errors import InputError, listing, require
from cue_jax.models.architecture import Architecture
from cue_jax.models.classifier import Classifier
from cue_jax.models.links import Link
from cue_jax.models.loading import lora, sentence_transformers, tensor_files
from cue_jax.models.loading.checkpoint import Checkpoint, use_logits
from cue_jax.models.loading.tensor_files import PYTORCH_LEAVES, read_weights
from cue_jax.notices import warn
from cue_jax.spelling import command, flag

_LOST_IN_TRAINING = " Its base lacks it too, so it was random in training: train with it in PEFT's modules_to_save."


def load_classifier(checkpoint: Checkpoint, *, dtype: str = "float32") -> Classifier:
    """Load a fine-tuned classifier. Every weight comes from the checkpoint."""
    checkpoint.require_stock_model()
    if unsupported := sentence_transformers.unsupported(checkpoint.named_folder, checkpoint.config, checkpoint.link):
        raise InputError(f"{checkpoint.name} {unsupported}. {use_logits()}")
    reason = checkpoint.why_not_a_classifier()
    require(reason is None, f"{checkpoint.name} {reason}.")
    stored = _read_stored(checkpoint)
    require(
        checkpoint.class_name or any(name.startswith("classifier.") for name in stored),
        f"{checkpoint.name} is a base model with no classifier head. {command('fit')} makes a classifier of it.",
    )
    classifier = _filled_classifier(checkpoint, stored, None, dtype=dtype)
    _require_all_read(checkpoint, list(stored))
    return classifier


def load_backbone(
    checkpoint: Checkpoint, labels: Sequence[str], seed: int, link: Link | None = None, bias: Any = 0.0, **options: Any
) -> Classifier:
    """Load a classifier to fine-tune for `labels`. Unless the checkpoint has a head for them, a new one has `bias`."""
    checkpoint.require_stock_model()
    stored = _read_stored(checkpoint)
    target = checkpoint.for_labels(labels, link)
    output = f"{target.head_names['output']}."
    is_classifier = checkpoint.why_not_a_classifier() is None
    keeps_output = is_classifier and checkpoint.labels == tuple(labels) and checkpoint.link == target.link
    if not keeps_output:
        stored = {name: value for name, value in stored.items() if not name.startswith(output)}
    generator = np.random.default_rng(seed)

    def initial_weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == f"{target.head_names.get('norm')}.weight":
            return np.ones(shape, np.float32)
        mean = bias if name == f"{output}bias" else 0
        deviation = 0 if name.endswith("bias") else checkpoint.config.get("initializer_range", 0.02)
        return generator.normal(mean, deviation, shape).astype(np.float32)

    classifier = _filled_classifier(target, stored, initial_weight, **options)
    # Whatever lies outside the encoder is some task's head, which the new one replaces.
    encoder_prefixes = tuple(name.partition(".")[0] + "." for name in checkpoint.family.encoder_names.values())
    _require_all_read(checkpoint, [name for name in stored if name.startswith(encoder_prefixes)])
    return classifier


def outline(checkpoint: Checkpoint, **options: Any) -> Classifier:
    """The classifier with shapes in the place of its weights. `options` replace fields of its architecture."""
    architecture = dataclasses.replace(checkpoint.architecture, **options)
    # A copy, as a module can be changed in place.
    return jax.tree.map(lambda leaf: leaf, _traced_outline(architecture, len(checkpoint.labels) or 1))


def with_dtype(classifier: Classifier, dtype: str) -> Classifier:
    """The same weights, with their matrix products in this dtype."""
    architecture = dataclasses.replace(classifier.architecture, dtype=dtype)
    structure = jax.tree.structure(_traced_outline(architecture, classifier.head.output.out_features))
    return jax.tree.unflatten(structure, jax.tree.leaves(classifier))


def named_tensors(classifier: Classifier, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The weights under the checkpoint's names, and in its layout."""
    named = {}
    for path, value in jax.tree.leaves_with_path(classifier):
        name, transposed = _stored_name(path, checkpoint)
        named[name] = np.asarray(value).T if transposed else np.asarray(value)
    return named


def save_classifier(folder: epath.Path, classifier: Classifier, checkpoint: Checkpoint) -> None:
    """Write what `from_pretrained` in transformers reads."""
    tensor_files.write_tensors(folder / tensor_files.WEIGHTS, named_tensors(classifier, checkpoint))
    files.write_json(folder / "config.json", dict(checkpoint.config))


@functools.lru_cache(64)
def _traced_outline(architecture: Architecture, outputs: int) -> Classifier:
    """Tracing it is most of what loading a small model costs, and a command may load one several times."""
    return nnx.eval_shape(lambda: Classifier(architecture, outputs, nnx.Rngs(0)))


def _require_all_read(checkpoint: Checkpoint, left_over: Sequence[str]) -> None:
    # A head with a dense layer of its own is often saved with the pretrained pooler too.
    ignored = ("pooler.", *checkpoint.family.leftovers)
    unread = sorted(name for name in left_over if not name.startswith(ignored))
    require(
        not unread,
        f"{checkpoint.name} holds tensors that the model in its config.json would not read: {listing(unread, 3)}. "
        f"Correct config.json or, for a model with layers of its own, pass its saved logits with {flag('--logits')}.",
    )


def _stored_name(path: jax.tree_util.KeyPath, checkpoint: Checkpoint) -> tuple[str, bool]:
    """A weight's full name in the checkpoint, and whether it is stored transposed."""
    part, *module, leaf = jax.tree_util.keystr(path[:-1], simple=True, separator=".").split(".")
    family = checkpoint.family
    if part == "head":
        name = checkpoint.head_names[module[0]]
    else:
        pattern = ".".join("{}" if step.isdigit() else step for step in module)
        name = family.prefix + family.encoder_names[pattern]
        name = name.format(*filter(str.isdigit, module))
    return f"{name}.{PYTORCH_LEAVES[leaf]}", leaf == "kernel"


def _filled_classifier(
    checkpoint: Checkpoint,
    stored: dict[str, np.ndarray],
    new_head: Callable[[str, tuple[int, ...]], np.ndarray] | None,
    **options: Any,
) -> Classifier:
    """The classifier with the weights in `stored`, which loses them. `new_head` makes those that the head lacks."""

    def weight(path: jax.tree_util.KeyPath, expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name, transposed = _stored_name(path, checkpoint)
        value = stored.pop(name.removeprefix(checkpoint.family.prefix), None)
        if value is None:
            is_in_head = jax.tree_util.keystr(path[:1], simple=True) == "head"
            if is_in_head and new_head is not None:
                return new_head(name, expected.shape)
            advice = _LOST_IN_TRAINING if checkpoint.adapter else ""
            raise InputError(f"{checkpoint.name} lacks the tensor {name}.{advice}")
        shape = expected.shape[::-1] if transposed else expected.shape
        require(
            value.shape == shape, f"{checkpoint.name}: {name} has shape {value.shape}, but config.json implies {shape}."
        )
        require(np.isfinite(value).all(), f"{checkpoint.name}: {name} holds NaN or infinite values.")
        return value.T if transposed else value

    return jax.tree.map_with_path(weight, outline(checkpoint, **options))


def _read_stored(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The checkpoint's tensors under their canonical names, with any adapter merged in."""
    stored = _with_canonical_names(read_weights(checkpoint.folder, checkpoint.name), checkpoint)
    if checkpoint.adapter is not None:
        stored = _merged(stored, checkpoint.adapter, checkpoint)
    if len(checkpoint.outputs) == 1 and checkpoint.why_not_a_classifier() is None:
        stored = _with_two_logits(stored, checkpoint)
    return stored


def _with_two_logits(stored: Mapping[str, np.ndarray], checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The tensors with a logit of 0 before the head's only one: softmax([0, z]) is [1 − sigmoid(z), sigmoid(z)]."""
    if checkpoint.config.get("problem_type") is None:
        warn(
            f"{checkpoint.name} has one output, which is read as the log-odds of {checkpoint.labels[1]!r}. "
            "That is wrong if it was trained by regression, which its config.json does not say.",
            kind="one_output",
            label=checkpoint.labels[1],
        )
    widened = dict(stored)
    output = checkpoint.head_names["output"]
    for name in (f"{output}.weight", f"{output}.bias"):
        if name in stored:
            widened[name] = np.concatenate([np.zeros_like(stored[name]), stored[name]])
    return widened


def _with_canonical_names(given: Mapping[str, np.ndarray], checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The tensors without the family's prefix, and with a norm's gamma and beta called weight and bias."""
    stored: dict[str, np.ndarray] = {}
    for name, value in given.items():
        require(
            "lora_" not in name,
            f"{checkpoint.name} holds LoRA's tensors ({name}) among its weights, without their scale. "
            f"Save the adapter with PEFT's `save_pretrained`. Or: {lora.MERGE_FIRST}",
        )
        canonical = name.removeprefix(checkpoint.family.prefix)
        canonical = re.sub(r"\.gamma$", ".weight", canonical)
        canonical = re.sub(r"\.beta$", ".bias", canonical)
        require(
            canonical not in stored or np.array_equal(stored[canonical], value),
            f"{checkpoint.name} holds two different tensors for {canonical}.",
        )
        stored[canonical] = value
    return stored


def _merged(base: Mapping[str, np.ndarray], adapter: lora.Adapter, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    stored = {**base, **_with_canonical_names(adapter.whole, checkpoint)}
    for name, change in _with_canonical_names(adapter.changes(), checkpoint).items():
        if name not in stored or stored[name].shape != change.shape:
            raise InputError(
                f"{checkpoint.name} changes {name}, but its base, {adapter.base}, has no such matrix of shape "
                f"{change.shape}. Either that is another base, or this part of the head was random in training and is "
                "lost: train with it in PEFT's modules_to_save."
            )
        stored[name] = stored[name] + change
    return stored
