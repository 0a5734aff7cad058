"""A frozen encoder's linear layers, in the form that a CPU is quick at for one short text."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from cue_jax.models.encoder import Encoder
from cue_jax.models.layers.parts import replaced

_FEW_TOKENS = 64


def for_cpu(encoder: Encoder) -> Encoder:
    """In bfloat16 the weights are converted on every call, whatever their form."""
    return replaced(encoder, nnx.Linear, _Linear.of) if encoder.architecture.dtype == "float32" else encoder


class _Linear(NamedTuple):
    """XLA packs a product's right operand anew on every call, which for a few tokens is half of the time."""

    # Of shape (outputs, inputs), so that it can be the left operand.
    weights: Any
    bias: Any

    @classmethod
    def of(cls, linear: Any) -> "_Linear":
        return cls(np.asarray(linear.kernel.get_value()).T, None if linear.bias is None else linear.bias.get_value())

    def __call__(self, states: Array) -> Array:
        tokens = states.reshape(-1, states.shape[-1])
        if len(tokens) <= _FEW_TOKENS:
            # Without the barrier XLA would swap the operands, to save the transposition.
            outputs = jax.lax.optimization_barrier(jnp.einsum("oi,ti->ot", self.weights, tokens)).T
        else:
            outputs = jnp.einsum("ti,oi->to", tokens, self.weights)
        return (outputs if self.bias is None else outputs + self.bias[None]).reshape(*states.shape[:-1], -1)
