"""From features to logits, by each method that a model has."""

import dataclasses
import functools

import jax
import numpy as np

from cue_jax.devices.inference import in_chunks
from cue_jax.methods.plugin import Plugin, Weights
from cue_jax.models.classifier import Features, Head, Logits

RAW, TEMPERATURE = "raw", "temperature"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Readout:
    head: Head
    temperature: float | None = None
    weights: Weights | None = None
    plugin: Plugin | None = dataclasses.field(default=None, metadata={"static": True})

    def logits(self, features: Features, method: str) -> Logits:
        if self.plugin is not None and self.weights is not None and method == self.plugin.name:
            return self.plugin.logits(self.weights, features, self.head)
        logits = self.head(features)
        return logits / self.temperature if self.temperature is not None and method == TEMPERATURE else logits

    def all_logits(self, features: np.ndarray, only: str | None = None) -> dict[str, np.ndarray]:
        """The raw logits, and those of every other method or of `only` one."""
        logits = {RAW: in_chunks(functools.partial(_logits, Readout(self.head), method=RAW), features)}
        if self.temperature is not None and only in (None, TEMPERATURE):
            logits[TEMPERATURE] = logits[RAW] / np.float32(self.temperature)
        if self.plugin is not None and only in (None, self.plugin.name):
            logits[self.plugin.name] = in_chunks(functools.partial(_logits, self, method=self.plugin.name), features)
        return logits


_logits = jax.jit(Readout.logits, static_argnames="method")
