"""What the training loop needs to know about a phase, and the one compiled step that it makes of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cue_jax.methods.step import Loss

# Without it, XLA copies both of Adam's moments in every step.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_copy_insertion_use_region_analysis": True}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    # Names the checkpoints' folder and the log's records.
    name: str
    title: str
    # Builds the state on the devices. It is a function so that nothing holds on to donated buffers.
    init: Callable[[], Any]
    # (state, frozen, batch, key, step number) → (state, loss)
    step: Callable[[Any, Any, Any, Array, Array], tuple[Any, Loss]]
    batch: Callable[[int], Any]
    # The part of the state that is the phase's result.
    result: Callable[[Any], Any]
    steps_per_epoch: int
    epochs: int
    seed: int
    frozen: Any = None
    # Of a result: figures to log, and a score that is lower for a better epoch or None to keep the last.
    evaluate: Callable[[Any], tuple[dict[str, float], float | None]] | None = None
    patience: int | None = None


class CompiledStep:
    """`phase.step` over flat lists of arrays, as flattening modules on every call would hold up an accelerator.

    Once a loss or a gradient is not finite, the state stops changing. The host can therefore look
    at the losses late, and still finds the last good state.
    """

    def __init__(self, phase: Phase, state: Any, frozen: Any, replicated: jax.sharding.Sharding) -> None:
        self.term_names: list[str] = []

        def train_step(
            leaves: list[Array], clock: Array, frozen_leaves: list[Array], batch: Any
        ) -> tuple[list[Array], Array, Array]:
            seed, number, healthy = clock
            key = jax.random.fold_in(jax.random.key(seed), number)
            old = jax.tree.unflatten(state, leaves)
            new, loss = phase.step(old, jax.tree.unflatten(frozen, frozen_leaves), batch, key, number)
            terms = {"loss": loss.value, **loss.terms}
            self.term_names = list(terms)
            values = jnp.stack(list(terms.values()))
            healthy &= jnp.isfinite(values).all()
            leaves = [jnp.where(healthy, *pair) for pair in zip(jax.tree.leaves(new), leaves, strict=True)]
            return leaves, jnp.stack([seed, number + 1, healthy]), values

        self.call = jax.jit(
            train_step, donate_argnums=(0, 1), out_shardings=replicated, compiler_options=_compiler_options()
        )


def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return {}  # XLA's options come and go.
    return _CPU_OPTIONS
