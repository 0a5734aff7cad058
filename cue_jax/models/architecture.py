"""What tells one encoder from another, whatever its family calls it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

_TANH_GELU = functools.partial(jax.nn.gelu, approximate=True)


def _exact_gelu(x: jax.Array) -> jax.Array:
    # `jax.nn.gelu` goes through erfc, which costs several times as much as erf on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: Mapping[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": _exact_gelu,
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    vocabulary: int
    positions: int
    segments: int
    width: int
    embedding_width: int
    inner_width: int
    layers: int
    heads: int
    activation: str
    norm_epsilon: float
    hidden_dropout: float
    attention_dropout: float
    attention_output_dropout: float
    inner_dropout: float
    head_dropout: float
    head_input_dropout: float = 0.0
    head_activation: str = "tanh"
    # Whether the head's dense layer is the encoder's pretrained pooler.
    pooler: bool = True
    first_position: int = 0
    # ALBERT: one layer applied `layers` times, after a projection of the embeddings.
    shared_layer: bool = False
    # How the model runs, as opposed to what a checkpoint holds.
    dtype: str = "float32"
    rematerialize: bool = False

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """How one kind of Hugging Face checkpoint spells its settings and its tensors."""

    class_prefix: str
    # The schema of its `config.json`, an instance of which `architecture` takes.
    settings: type
    architecture: Callable[[Any], Architecture]
    # Our module paths to theirs. "{}" stands for a layer's number.
    encoder_names: Mapping[str, str]
    head_names: Mapping[str, str]
    choice_head_names: Mapping[str, str]
    # How the names start of the heads that pretraining used, which a classifier's file may still hold.
    pretraining_heads: tuple[str, ...]
