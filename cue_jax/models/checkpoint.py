"""A Hugging Face folder's `config.json`: which encoder it describes, and whether it is a classifier."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from cue_jax.errors import InputError, listing, require
from cue_jax.models.architecture import ACTIVATIONS, Architecture, Family
from cue_jax.models.class_names import class_names
from cue_jax.models.families import FAMILIES
from cue_jax.stored import check, read_json

_CLASSES, _CHOICES = "ForSequenceClassification", "ForMultipleChoice"
ADAPTER = "adapter_config.json"
MERGE_FIRST = "Merge it into the weights with PEFT's `merge_and_unload`, and save the result in a new folder."


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: epath.Path
    config: Mapping[str, Any]
    # What the user called it, for messages.
    name: str
    # Runs of formats 1 and 2 gave the model segment ids, kept a text's start and split every special token,
    # whatever the tokenizer's settings said. They were fitted that way, so they go on predicting that way.
    early_tokenizing: bool = False

    @classmethod
    def open(cls, folder: epath.Path, name: str, *, early_tokenizing: bool = False) -> "Checkpoint":
        require(
            not (folder / ADAPTER).exists(),
            f"{name} holds a PEFT adapter, such as LoRA ({ADAPTER}), which cue_jax does not apply. {MERGE_FIRST}",
        )
        require((folder / "config.json").exists(), f"{name} is not a model: it has no config.json.")
        config = read_json(folder / "config.json")
        kind = config.get("model_type")
        require(
            isinstance(kind, str) and kind in FAMILIES,
            f"{name} has the architecture {kind!r}; supported are {listing(FAMILIES)}. "
            "Any model's saved logits can be passed with --logits.",
        )
        require(
            not config.get("quantization_config"),
            f"{name} is quantised (quantization_config), which is not supported. Use the model's float weights.",
        )
        check(config, FAMILIES[str(kind)].settings, folder / "config.json")
        return cls(folder, config, name, early_tokenizing)

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def architecture(self) -> Architecture:
        try:
            architecture = self.family.architecture(self.family.settings(**self.config))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        activation = architecture.activation
        require(activation in ACTIVATIONS, f"{self.name}: the activation {activation!r} is not supported.")
        require(
            architecture.width % architecture.heads == 0,
            f"{self.name}: config.json has {architecture.heads} heads, which do not divide a width of "
            f"{architecture.width}.",
        )
        return architecture

    @property
    def class_name(self) -> str | None:
        return (self.config.get("architectures") or [None])[0]

    @property
    def multiple_choice(self) -> bool:
        return (self.class_name or "").endswith(_CHOICES)

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The class names in order; none for multiple choice, where a label is a choice's number."""
        return () if self.multiple_choice else class_names(self.config, f"{self.name}, config.json")

    def why_not_a_classifier(self) -> str | None:
        problem = self.config.get("problem_type")
        if self.multiple_choice:
            return None
        if self.class_name is not None and not self.class_name.endswith(_CLASSES):
            return f"is a {self.class_name}, not a fine-tuned classifier. `cue-jax train` fine-tunes it"
        if problem == "multi_label_classification":
            return "has a multi-label head; only classifiers that pick one label are supported"
        if problem == "regression" or len(self.labels) == 1:
            return "has a regression head (one score, not classes); only classifiers are supported"
        return None

    def for_labels(self, labels: Sequence[str]) -> "Checkpoint":
        """The same encoder as a classifier of these labels or, with none, of multiple choice."""
        replaced = ("id2label", "label2id", "num_labels", "problem_type", "torch_dtype", "finetuning_task")
        config = {key: value for key, value in self.config.items() if key not in replaced}
        config["architectures"] = [self.family.class_prefix + (_CLASSES if labels else _CHOICES)]
        config["dtype"] = "float32"
        if labels:
            config["id2label"] = {str(index): label for index, label in enumerate(labels)}
            config["label2id"] = {label: index for index, label in enumerate(labels)}
        return dataclasses.replace(self, config=config)
