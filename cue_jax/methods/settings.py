"""A method's settings are numbers or, under `jax.vmap` and `jax.grad`, tracers, whose values Python cannot read."""

from typing import Any

import jax

from cue_jax.errors import require


def require_setting(condition: Any, message: str) -> None:
    """A traced setting goes unchecked."""
    require(isinstance(condition, jax.core.Tracer) or condition, message)


def may_count(weight: Any) -> bool:
    """Whether the term that it weighs has to be computed."""
    return isinstance(weight, jax.core.Tracer) or bool(weight)
