"""Stand-ins for some of a classifier's layers, in the forms that ONNX Runtime is quick at."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import nnx
from jax import Array

from cue_jax.models.classifier import Classifier
from cue_jax.models.layers.parts import replaced

# The integers on either side of 0 that a value is rounded to.
_ACTIVATION_STEPS = 127
# Seven bits: with eight, a processor without VNNI overflows, and would not give the outputs that were calibrated.
_WEIGHT_STEPS = 63
_LEAST_STEP_SIZE = 1e-12


def for_export(classifier: Classifier, *, int8: bool) -> Classifier:
    """The classifier with its stand-ins. With `int8` the head stays in float32, as it is a tiny part of the work."""
    classifier = replaced(classifier, nnx.LayerNorm, _Norm.of)
    classifier = replaced(classifier, nnx.Conv, _Window.of)
    if int8:
        classifier.encoder = replaced(classifier.encoder, nnx.Linear, _Int8Linear.of)
        classifier.encoder.words = nnx.data(_Int8Table.of(classifier.encoder.words))
    return classifier


class _Norm(NamedTuple):
    """A layer norm that becomes one ONNX node, as `operations.FUSED` knows `_layer_norm` by its name."""

    scale: np.ndarray
    bias: np.ndarray
    epsilon: np.float32

    @classmethod
    def of(cls, norm: nnx.LayerNorm) -> Self:
        assert norm.scale is not None
        scale = np.asarray(norm.scale[...])
        bias = np.zeros_like(scale) if norm.bias is None else np.asarray(norm.bias[...])
        return cls(scale, bias, np.float32(norm.epsilon))

    def __call__(self, states: Array) -> Array:
        return _layer_norm(states, *self)


@jax.jit
def _layer_norm(states: Array, scale: Array, bias: Array, epsilon: Array) -> Array:
    normal = jax.nn.standardize(states, variance=states.var(-1, keepdims=True), epsilon=epsilon)
    return normal * jax.lax.broadcast_to_rank(scale, states.ndim) + jax.lax.broadcast_to_rank(bias, states.ndim)


class _Window(NamedTuple):
    """A convolution that is given one window for each token, and so is a plain product."""

    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, convolution: nnx.Conv) -> Self:
        assert convolution.bias is not None
        taps = np.asarray(convolution.kernel[...])
        groups = convolution.feature_group_count
        kernel = np.stack([scipy.linalg.block_diag(*np.split(tap, groups, 1)) for tap in taps])
        return cls(kernel, np.asarray(convolution.bias[...]))

    def __call__(self, windows: Array) -> Array:
        return (jnp.tensordot(windows, self.kernel, 2) + self.bias[None, None])[:, :, None]


class _Int8Linear(NamedTuple):
    """A linear layer in int8, with a scale for each token and each output (Dettmers et al., 2022, "LLM.int8()").

    ONNX Runtime's quantiser has one scale for a whole batch, so a row's answer would depend on the rows beside it,
    and no guarantee could be set for it.
    """

    kernel: np.ndarray
    step_sizes: np.ndarray
    bias: np.ndarray | None

    @classmethod
    def of(cls, linear: nnx.Linear) -> Self:
        kernel, step_sizes = _quantised(np.asarray(linear.kernel[...]), _WEIGHT_STEPS, axis=0)
        return cls(kernel, step_sizes[0], None if linear.bias is None else np.asarray(linear.bias[...]))

    def __call__(self, states: Array) -> Array:
        token_step_sizes = jnp.maximum(jnp.abs(states).max(-1, keepdims=True) / _ACTIVATION_STEPS, _LEAST_STEP_SIZE)
        # Not as one product of the two scales: ONNX Runtime 1.32 would fuse that, and then scale the bias too.
        outputs = _rounded_product(states / token_step_sizes, self.kernel, self.step_sizes) * token_step_sizes
        return outputs if self.bias is None else outputs + jax.lax.broadcast_to_rank(self.bias, states.ndim)


@jax.jit
def _rounded_product(values: Array, weights: Array, step_sizes: Array) -> Array:
    integers = jnp.matmul(jnp.round(values).astype(jnp.int8), weights, preferred_element_type=jnp.int32)
    return integers * jax.lax.broadcast_to_rank(step_sizes, integers.ndim)


class _Int8Table(NamedTuple):
    """An embedding table in int8, with a scale for each word."""

    vectors: np.ndarray
    step_sizes: np.ndarray

    @classmethod
    def of(cls, table: nnx.Embed) -> Self:
        return cls(*_quantised(np.asarray(table.embedding[...]), _ACTIVATION_STEPS, axis=1))

    def __call__(self, ids: Array) -> Array:
        return jnp.take(self.vectors, ids, 0) * jnp.take(self.step_sizes, ids, 0)


def _quantised(weights: np.ndarray, steps: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights as integers from -`steps` to `steps`, and the size of a step, which is shared along `axis`."""
    step_sizes = np.maximum(np.abs(weights).max(axis, keepdims=True) / steps, _LEAST_STEP_SIZE)
    return np.round(weights / step_sizes).astype(np.int8), step_sizes
