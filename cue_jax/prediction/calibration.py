"""What a run fitted after training, and its form on disk: `calibration.json` and `plugin.safetensors`."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.config.training import describe
from cue_jax.errors import InputError
from cue_jax.methods.catalogue import find_plugin
from cue_jax.methods.plugin import Plugin, Weights
from cue_jax.models import tensors
from cue_jax.prediction.readout import RAW, TEMPERATURE
from cue_jax.runs.run_folder import CALIBRATION, FORMAT, PLUGIN, read_versioned
from cue_jax.statistics.abstention import Abstention
from cue_jax.statistics.conformal import LabelSets

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    classes: tuple[str, ...]
    # The method behind the probabilities that `predict` gives and the rules apply to.
    method: str = RAW
    temperature: float | None = None
    ood_temperature: float | None = None
    plugin: Plugin | None = None
    plugin_weights: Weights | None = None
    abstention: Abstention | None = None
    label_sets: LabelSets | None = None
    max_length: int | None = None
    texts_per_row: int | None = None
    # How many rows served each purpose.
    rows: Mapping[str, int] = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def scaled(self, logits: np.ndarray) -> dict[str, np.ndarray]:
        """Saved logits by method. A plug-in is not among them, as it needs the features."""
        return {RAW: logits} | (
            {} if self.temperature is None else {TEMPERATURE: logits / np.float32(self.temperature)}
        )

    def for_split(self, name: str, logits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The out-of-domain split also gets the temperature that was fitted for it."""
        if name != "ood" or self.ood_temperature is None:
            return logits
        return logits | {"ood_temperature": logits[RAW] / np.float32(self.ood_temperature)}

    def abstains(self, probabilities: np.ndarray) -> np.ndarray:
        confidence = probabilities.max(-1)
        return np.zeros(len(confidence), bool) if self.abstention is None else ~self.abstention.answers(confidence)

    def to_json(self) -> dict[str, Any]:
        content = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del content["plugin_weights"]
        content |= {name: describe(content[name]) for name in ("abstention", "label_sets")}
        if self.plugin is not None:
            content["plugin"] = {"name": self.plugin.name, "settings": dataclasses.asdict(self.plugin)}
        return content | {"classes": list(self.classes), "warnings": list(self.warnings)}

    def save(self, folder: epath.Path) -> None:
        if self.plugin_weights is not None:
            tensors.write_tensors(folder / PLUGIN, self.plugin_weights)
        files.write_json(folder / CALIBRATION, {"format": FORMAT, **self.to_json()})

    @classmethod
    def load(cls, folder: epath.Path) -> "Calibration":
        content = read_versioned(folder / CALIBRATION)
        try:
            content |= {name: tuple(content[name]) for name in ("classes", "warnings")}
            for name, kind in (("abstention", Abstention), ("label_sets", LabelSets)):
                content[name] = content[name] and kind(**content[name])
            if content["plugin"] is not None:
                content |= _plugin(folder, content)
            return cls(
                **{field.name: content[field.name] for field in dataclasses.fields(cls) if field.name in content}
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{folder / CALIBRATION} is damaged: {type(error).__name__}: {error}.") from error


def _plugin(folder: epath.Path, content: dict[str, Any]) -> dict[str, Any]:
    name = content["plugin"]["name"]
    if (kind := find_plugin(name)) is not None:
        return {
            "plugin": kind(**content["plugin"]["settings"]),
            "plugin_weights": tensors.read_tensors(folder / PLUGIN),
        }
    if content["method"] == name:
        raise InputError(
            f"{folder} predicts with the plug-in {name!r}. Define or import its class, then use cue_jax.load."
        )
    logger.warning("%s has the plug-in %r, whose class is not defined here; it is left out.", folder, name)
    return {"plugin": None, "method": TEMPERATURE}
