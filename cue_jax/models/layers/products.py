"""Matrix products in the compute dtype. Their results are always float32."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# By default GPUs and TPUs round the inputs of a float32 product. bfloat16 is the way to ask for that.
PRECISION = jax.lax.Precision.HIGHEST
_DENSE = "ti,io->to"


def product(pattern: str, left: Array, right: Array, dtype: str) -> Array:
    """An einsum whose inputs are rounded to `dtype`. Every axis is in at least two of the pattern's three terms."""
    if dtype == "float32":
        return jnp.einsum(pattern, left, right, precision=PRECISION)
    return _bfloat16_product(pattern, left, right)


def bfloat16_dense(states: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """The product of a dense layer, in the form of `nnx.Linear`'s `dot_general`."""
    outputs = _bfloat16_product(_DENSE, states.reshape(-1, states.shape[-1]), kernel)
    return outputs.reshape(*states.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _bfloat16_product(pattern: str, left: Array, right: Array) -> Array:
    # On a CPU, XLA uses the bfloat16 instructions only if the result is float32.
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(pattern, left, right, preferred_element_type=jnp.float32)


def _forward(pattern: str, left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    return _bfloat16_product(pattern, left, right), (left, right)


def _backward(pattern: str, inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """JAX's own rule would leave the cotangent in float32, and so two thirds of a step's products."""
    left, right = inputs
    left_axes, right_axes, output_axes = pattern.replace("->", ",").split(",")
    by_left = _bfloat16_product(f"{output_axes},{right_axes}->{left_axes}", cotangent, right)
    if pattern == _DENSE and jax.default_backend() == "cpu":
        # XLA goes back to float32 unless the left operand is summed along its last axis, and would undo a plain `.T`.
        left, left_axes = jax.lax.optimization_barrier(left.astype(jnp.bfloat16).T), left_axes[::-1]
    by_right = _bfloat16_product(f"{left_axes},{output_axes}->{right_axes}", left, cotangent)
    return by_left.astype(inputs[0].dtype), by_right.astype(inputs[1].dtype)


_bfloat16_product.defvjp(_forward, _backward)
