"""An encoder's architecture, whatever its family calls the parts, and the `config.json` that describes it."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from pydantic import Field, PositiveInt

from cue_jax.errors import require
from cue_jax.models.links import SOFTMAX, Link
from cue_jax.records import Schema

# How the names of transformers' classifiers end.
CLASSES = "ForSequenceClassification"
CHOICES = "ForMultipleChoice"

# Settings of any family that change what transformers computes, and what each does. They are refused when set.
UNSUPPORTED = {
    "is_causal": "lets a token see only those before it",
    "per_layer_config": "gives layers settings of their own",
    "configuration_files": "replaces config.json by another file",
    "transformers_weights": "takes the weights from a file of another name",
}
# Where sentence-transformers 4 and its earlier versions name what turns logits into scores.
ACTIVATION_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")
# What describes the head that a checkpoint came with.
HEAD_KEYS = ("id2label", "label2id", "num_labels", "problem_type", "finetuning_task", *ACTIVATION_KEYS)
# A key of cue_jax's: read the tokenizer's files with transformers' classes, even if they name custom code.
STOCK_TOKENIZER = "cue_jax_stock_tokenizer"
# Another, for an encoder with a cosine head. Its value is the pooling.
COSINE_HEAD = "cue_jax_cosine_head"
# It is true while that head's vectors are those of the classes' names.
ZERO_SHOT = "cue_jax_zero_shot"

Rate = Annotated[float, Field(ge=0, lt=1)]
Pooling = Literal["first", "mean"]


class ModelConfig(Schema):
    """The keys of `config.json` that every family has."""

    architectures: list[str] | None = None
    id2label: dict[str, object] | None = None
    label2id: dict[str, object] | None = None
    num_labels: int = Field(2, ge=0)
    problem_type: str | None = None
    auto_map: dict[str, object] | None = None
    cue_jax_cosine_head: Pooling | None = None
    initializer_range: float = Field(0.02, ge=0)
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt

    @property
    def multiple_choice(self) -> bool:
        return self.architectures[0].endswith(CHOICES) if self.architectures else False


# These two are jitted so that they keep their names in a trace, where the ONNX export looks for them.
@jax.jit
def _tanh_gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=True)


@jax.jit
def _exact_gelu(x: jax.Array) -> jax.Array:
    # `jax.nn.gelu` goes through erfc, which costs several times as much as erf on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: Mapping[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": _exact_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


class LayerDesign(abc.ABC):
    """A kind of layer, with the settings that only it has. Subclasses are frozen dataclasses, in `layers`."""

    @abc.abstractmethod
    def layer(self, architecture: "Architecture", index: int, rngs: nnx.Rngs) -> nnx.Module:
        """A module that is called with (states, `Context`), and returns what `Encoder.layer` does."""

    def shared(self, architecture: "Architecture", rngs: nnx.Rngs) -> nnx.Module | None:
        """Weights that all the layers read, such as those of relative positions."""
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes and options of an encoder and its head."""

    vocabulary: int
    positions: int
    segments: int
    width: int
    embedding_width: int
    inner_width: int
    layers: int
    heads: int
    layer: LayerDesign
    activation: str
    norm_epsilon: float
    norm_bias: bool = True
    # A rate is None where the family has no dropout, and 0 where the checkpoint turns it off.
    hidden_dropout: float
    attention_dropout: float
    attention_output_dropout: float | None
    inner_dropout: float | None
    head_dropout: float
    head_input_dropout: float | None = None
    # What the head reads: the last state of the first token, or the mean of all the tokens' last states.
    pooling: Pooling = "first"
    link: Link = SOFTMAX
    # Whether the head has no dense layer, and scores each class by the cosine to a vector of its own.
    cosine_head: bool = False
    head_activation: str = "tanh"
    head_bias: bool = True
    head_norm: bool = False
    # Whether the head's dense layer is the encoder's pretrained pooler.
    pooler: bool = True
    embeds_positions: bool = True
    first_position: int = 0
    # A token with this id is left out when positions are counted, and takes the one before the first.
    uncounted_id: int | None = None
    # Whether a dense layer takes the embeddings to the layers' width.
    projects: bool = False
    # Whether one layer is applied `layers` times.
    repeats_layer: bool = False
    # How the model runs, as opposed to what a checkpoint holds.
    dtype: str = "float32"
    rematerialize: bool = False

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position

    def longest(self, length: int) -> int:
        """The number of positions that a table needs for rows of this length, which an export leaves symbolic."""
        return self.max_length if jax.export.is_symbolic_dim(length) else length


def known_activation(name: str) -> str:
    require(name in ACTIVATIONS, f"the activation {name!r} is not supported.")
    return name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """How one kind of Hugging Face checkpoint spells its settings and its tensors."""

    class_prefix: str
    # What the names of the encoder's tensors start with, in a classifier's file.
    prefix: str
    # The schema of its `config.json`, an instance of which `architecture` takes.
    settings: type[Schema]
    architecture: Callable[[Any], Architecture]
    # The checkpoint's name for each module path. "{}" stands for a layer's number.
    encoder_names: Mapping[str, str]
    head_names: Mapping[str, str]
    choice_head_names: Mapping[str, str]
    # Prefixes of the tensors that a file may hold and transformers ignores, such as the heads of pretraining.
    leftovers: tuple[str, ...]
