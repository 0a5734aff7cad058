"""A Hugging Face folder's `config.json`: which encoder it describes, and whether it is a classifier."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from cue_jax import files
from cue_jax.errors import InputError, listing, require
from cue_jax.models.architecture import ACTIVATIONS, Architecture, Family
from cue_jax.models.families import FAMILIES

_CLASSES, _CHOICES = "ForSequenceClassification", "ForMultipleChoice"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: epath.Path
    config: Mapping[str, Any]
    # What the user called it, for messages.
    name: str

    @classmethod
    def open(cls, folder: epath.Path, name: str) -> "Checkpoint":
        require((folder / "config.json").exists(), f"{name} is not a model: it has no config.json.")
        config = files.read_json(folder / "config.json")
        kind = config.get("model_type")
        require(
            isinstance(kind, str) and kind in FAMILIES,
            f"{name} has the architecture {kind!r}; supported are {listing(FAMILIES)}. "
            "Any model's saved logits can be passed with --logits.",
        )
        return cls(folder, config, name)

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def architecture(self) -> Architecture:
        try:
            architecture = self.family.architecture(self.config)
        except KeyError as error:
            raise InputError(f"{self.name}: config.json has no {error.args[0]!r}.") from error
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        activation = architecture.activation
        require(activation in ACTIVATIONS, f"{self.name}: the activation {activation!r} is not supported.")
        return architecture

    @property
    def class_name(self) -> str | None:
        return (self.config.get("architectures") or [None])[0]

    @property
    def multiple_choice(self) -> bool:
        return (self.class_name or "").endswith(_CHOICES)

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names in order; none for multiple choice, where a label is a choice's number."""
        if self.multiple_choice:
            return ()
        # transformers leaves its default, two nameless classes, out of the file.
        names = self.config.get("id2label") or {}
        count = len(names) or self.config.get("num_labels", 2)
        return tuple(str(names.get(str(index), f"LABEL_{index}")) for index in range(count))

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
