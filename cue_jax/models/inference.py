"""Runs a frozen encoder over any number of texts, on all devices."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from cue_jax.devices.mesh import Devices, overlapped
from cue_jax.devices.precision import BFLOAT16
from cue_jax.devices.progress import progress
from cue_jax.devices.shapes import in_chunks
from cue_jax.devices.stopping import stop_if_asked
from cue_jax.models.classifier import Head
from cue_jax.models.encoder import HEAD_INPUT, Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.models.layers.parts import replaced
from cue_jax.models.layers.products import bfloat16_dense
from cue_jax.models.packing import Layout, plan_inference
from cue_jax.models.tokenizer import Tokenized

# Up to this many tokens, a product on a CPU is quicker with the weights on its left.
_FEW_TOKENS = 64


class Inference:
    """An encoder whose weights lie on the devices."""

    def __init__(self, encoder: Encoder, devices: Devices) -> None:
        self.devices = devices
        self.architecture = encoder.architecture
        # Flattening a module takes milliseconds, so it is done once and not on each call.
        self._weights, self._structure = jax.tree.flatten(devices.replicate(encoder))

    def features(
        self, tokenized: Tokenized, names: Sequence[str] = (), dropout_seed: int | None = None
    ) -> dict[str, np.ndarray]:
        """What the head reads, and the other features in `names`. Each has shape (examples, choices, width)."""
        width = self.architecture.width
        wanted = tuple(sorted({HEAD_INPUT, *names}))
        results = {name: np.empty((tokenized.lengths.size, width), np.float32) for name in wanted}

        def arguments(number: int, _: Layout) -> tuple[Any, ...]:
            if dropout_seed is None:
                return ()
            seeds = np.array([dropout_seed, number])
            return (self.devices.replicate(seeds),)

        for layout, outputs in self._map(_features, tokenized, arguments, names=wanted):
            for result, output in zip(results.values(), outputs, strict=True):
                result[layout.sequences] = output.reshape(-1, width)[layout.places]
        return {name: result.reshape(len(tokenized), -1, width) for name, result in results.items()}

    def by_token(
        self, function: Callable[..., Array], tokenized: Tokenized, inputs: Any, shared: Any = None, **static: Any
    ) -> np.ndarray:
        """A number for each token, from `function(encoder, tokens, inputs, shared, **static)`.

        `inputs` holds arrays of shape (examples, choices, n), which the function gets as (rows, slots, n).
        """
        result = np.empty(len(tokenized.ids), np.float32)
        shared = self.devices.replicate(shared)

        def arguments(_: int, layout: Layout) -> tuple[Any, ...]:
            def by_slot(values: np.ndarray) -> np.ndarray:
                grid = np.zeros((layout.shape.rows, layout.shape.slots, values.shape[-1]), values.dtype)
                grid[layout.rows, layout.slots] = values.reshape(-1, values.shape[-1])[layout.sequences]
                return grid

            return self.devices.split(jax.tree.map(by_slot, inputs)), shared

        for layout, output in self._map(function, tokenized, arguments, **static):
            sources, targets = layout.token_indices()
            result[sources] = output.ravel()[targets]
        return result

    def _map(
        self,
        function: Callable[..., Array],
        tokenized: Tokenized,
        arguments: Callable[[int, Layout], tuple[Any, ...]],
        /,
        **static: Hashable,
    ) -> Iterator[tuple[Layout, np.ndarray]]:
        """Each batch's layout, and its `function(encoder, tokens, *arguments(number, layout), **static)`."""
        devices = self.devices
        compiled = _compiled(function, tuple(static.items()), self._structure, devices.replicated)
        plan = plan_inference(tokenized, devices.tokens_a_batch, self.architecture.width, snug=devices.are_one_cpu)

        def prepare(number: int, planned: Layout) -> Callable[[], Array]:
            layout = planned.for_devices(devices.count)
            # `device_put` and the threads below would add a third to the time of one short text.
            tokens = layout.tokens() if devices.count == 1 else devices.split(layout.tokens())
            return functools.partial(compiled, self._weights, tokens, *arguments(number, layout))

        calls = itertools.starmap(prepare, enumerate(plan))
        outputs = overlapped(calls, devices) if len(plan) > 1 else (np.asarray(call()) for call in calls)
        with progress("Encoding", len(plan)) as update:
            for number, output in enumerate(outputs):
                yield plan[number].for_devices(devices.count), output
                update(number + 1)
                stop_if_asked()


def head_logits(head: Head, features: np.ndarray) -> np.ndarray:
    return in_chunks(compiled_head(head), features)


def compiled_head(head: Head) -> Callable[[np.ndarray], Array]:
    """The head as a function of the features, which does not flatten the module on each call."""
    weights, structure = jax.tree.flatten(head)
    return functools.partial(_apply_head, structure, weights)


def for_inference(encoder: Encoder, devices: Devices) -> Encoder:
    """The encoder with dense layers that are quicker, as their weights will not change."""
    if encoder.architecture.dtype == BFLOAT16:
        return replaced(encoder, nnx.Linear, _RoundedLinear.of)
    return replaced(encoder, nnx.Linear, _TransposedLinear.of) if devices.are_one_cpu else encoder


@functools.partial(jax.jit, static_argnums=0)
def _apply_head(structure: Any, weights: list[Array], features: Array) -> Array:
    return jax.tree.unflatten(structure, weights)(features)


@functools.lru_cache(32)
def _compiled(
    function: Callable[..., Array],
    static: tuple[tuple[str, Hashable], ...],
    structure: Any,
    replicated: jax.sharding.Sharding,
) -> Callable[..., Array]:
    def encode(weights: list[Array], *arguments: Any) -> Array:
        return function(jax.tree.unflatten(structure, weights), *arguments, **dict(static))

    return jax.jit(encode, out_shardings=replicated)


def _features(encoder: Encoder, tokens: Tokens, seeds: Array | None = None, *, names: Sequence[str]) -> Array:
    key = None if seeds is None else jax.random.fold_in(jax.random.key(seeds[0]), seeds[1])
    features = encoder.features(encoder.embed(tokens, key), tokens, key, names=names)
    return jnp.stack([features[name] for name in names])


class _RoundedLinear(NamedTuple):
    """A dense layer whose weights are rounded to bfloat16 once, and not on every call."""

    kernel: Any
    bias: Any

    @classmethod
    def of(cls, linear: Any) -> "_RoundedLinear":
        bias = None if linear.bias is None else linear.bias.get_value()
        return cls(linear.kernel.get_value().astype(jnp.bfloat16), bias)

    def __call__(self, states: Array) -> Array:
        outputs = bfloat16_dense(states, self.kernel)
        return outputs if self.bias is None else outputs + jax.lax.broadcast_to_rank(self.bias, outputs.ndim)


class _TransposedLinear(NamedTuple):
    """A dense layer whose weights, of shape (outputs, inputs), can be the left operand of its product.

    XLA packs the right operand anew on every call, which for a few tokens is half of the time.
    """

    weights: Any
    bias: Any

    @classmethod
    def of(cls, linear: Any) -> "_TransposedLinear":
        kernel = np.asarray(linear.kernel.get_value())
        bias = None if linear.bias is None else linear.bias.get_value()
        return cls(kernel.T, bias)

    def __call__(self, states: Array) -> Array:
        tokens = states.reshape(-1, states.shape[-1])
        if len(tokens) <= _FEW_TOKENS:
            # Without the barrier XLA would swap the operands, to save the transposition.
            outputs = jax.lax.optimization_barrier(jnp.einsum("oi,ti->ot", self.weights, tokens)).T
        else:
            outputs = jnp.einsum("ti,oi->to", tokens, self.weights)
        if self.bias is not None:
            outputs += self.bias[None]
        return outputs.reshape(*states.shape[:-1], -1)
