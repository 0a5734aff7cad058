"""Stand-ins for some of a classifier's layers, in the forms that ONNX Runtime is quick at."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import nnx
from jax import Array

from cue_jax.models.classifier import Classifier
from cue_jax.models.layers.parts import replaced

_ACTIVATION_STEPS = 127
# Seven bits: with eight, a processor without VNNI overflows, and would not give the outputs that were calibrated.
_WEIGHT_STEPS = 63
_LEAST_STEP = 1e-12


def for_export(classifier: Classifier, *, int8: bool) -> Classifier:
    """With `int8`, the head stays in float32, as it is a tiny part of the work."""
    classifier = replaced(replaced(classifier, nnx.LayerNorm, _Norm.of), nnx.Conv, _Window.of)
    if int8:
        classifier.encoder = replaced(classifier.encoder, nnx.Linear, _Int8Linear.of)
        classifier.encoder.words = nnx.data(_Int8Table.of(classifier.encoder.words))
    return classifier


class _Norm(NamedTuple):
    scale: Any
    bias: Any
    epsilon: Any

    @classmethod
    def of(cls, norm: Any) -> "_Norm":
        scale = np.asarray(norm.scale[...])
        return cls(scale, np.zeros_like(scale) if norm.bias is None else norm.bias[...], np.float32(norm.epsilon))

    def __call__(self, states: Array) -> Array:
        return _layer_norm(states, *self)


@jax.jit
def _layer_norm(states: Array, scale: Array, bias: Array, epsilon: Array) -> Array:
    normal = jax.nn.standardize(states, variance=states.var(-1, keepdims=True), epsilon=epsilon)
    return normal * jax.lax.broadcast_to_rank(scale, states.ndim) + jax.lax.broadcast_to_rank(bias, states.ndim)


class _Window(NamedTuple):
    """A convolution that is given one window for each token, and so is a plain product."""

    kernel: Any
    bias: Any

    @classmethod
    def of(cls, convolution: Any) -> "_Window":
        taps, groups = np.asarray(convolution.kernel[...]), convolution.feature_group_count
        return cls(
            np.stack([scipy.linalg.block_diag(*np.split(tap, groups, 1)) for tap in taps]), convolution.bias[...]
        )

    def __call__(self, windows: Array) -> Array:
        return (jnp.tensordot(windows, self.kernel, 2) + self.bias[None, None])[:, :, None]


class _Int8Linear(NamedTuple):
    """Each token is rounded on a scale of its own.

    ONNX Runtime's quantiser has one scale for a whole batch, so a row's answer would depend on the rows beside it,
    and no guarantee could be set for it.
    """

    kernel: Any
    steps: Any
    bias: Any

    @classmethod
    def of(cls, linear: Any) -> "_Int8Linear":
        kernel, steps = _in_steps(np.asarray(linear.kernel[...]), _WEIGHT_STEPS, axis=0)
        return cls(kernel, steps[0], None if linear.bias is None else linear.bias[...])

    def __call__(self, states: Array) -> Array:
        own = jnp.maximum(jnp.abs(states).max(-1, keepdims=True) / _ACTIVATION_STEPS, _LEAST_STEP)
        # In this order: ONNX Runtime 1.32 fuses a product of the two scales, and then scales the bias too.
        outputs = _rounded_product(states / own, self.kernel) * jax.lax.broadcast_to_rank(self.steps, states.ndim) * own
        return outputs if self.bias is None else outputs + jax.lax.broadcast_to_rank(self.bias, states.ndim)


@jax.jit
def _rounded_product(values: Array, weights: Array) -> Array:
    return jnp.matmul(jnp.round(values).astype(jnp.int8), weights, preferred_element_type=jnp.int32).astype(jnp.float32)


class _Int8Table(NamedTuple):
    vectors: Any
    steps: Any

    @classmethod
    def of(cls, table: Any) -> "_Int8Table":
        return cls(*_in_steps(np.asarray(table.embedding[...]), _ACTIVATION_STEPS, axis=1))

    def __call__(self, ids: Array) -> Array:
        return jnp.take(self.vectors, ids, 0) * jnp.take(self.steps, ids, 0)


def _in_steps(weights: np.ndarray, count: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    steps = np.maximum(np.abs(weights).max(axis, keepdims=True) / count, _LEAST_STEP)
    return np.round(weights / steps).astype(np.int8), steps
