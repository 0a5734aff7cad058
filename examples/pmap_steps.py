"""One CME step and one CUE step under `jax.pmap`, beside the same steps on one device.

    JAX_NUM_CPU_DEVICES=4 python examples/pmap_steps.py runs/quickstart

With an axis name, CME's pairs span all devices and means are over all rows, so the updates agree.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cue_jax

TEXTS = [
    "Superb.",
    "It broke on day two.",
    "Fine, I suppose.",
    "Slow, but worth the wait.",
    "Never again.",
    "Cheap",
    "Lovely staff",
    "Odd smell",
]
LABELS = [1, 1, 0, 1, 0, 0, 0, 1]
OPTIMIZER = optax.sgd(0.1)


def difference(method: Any, weights: Any, whole: Any, shards: list[Any], *frozen: Any) -> float:
    """The largest gap between the weights after a step on `whole` and after a step on its shards."""
    state = OPTIMIZER.init(weights)
    alone, _, _ = jax.jit(cue_jax.make_train_step(method, OPTIMIZER))(weights, state, whole, None, *frozen)

    step = cue_jax.make_train_step(method, OPTIMIZER, axis_name="devices")
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *shards)
    # No key means no dropout. With one, each device would draw its own masks.
    spread, _, _ = jax.pmap(step, "devices", in_axes=(None, None, 0, None, *[None] * len(frozen)))(
        weights, state, stacked, None, *frozen
    )
    return max(
        jax.tree.leaves(jax.tree.map(lambda one, many: float(np.abs(np.asarray(many)[0] - one).max()), alone, spread))
    )


def main(name: str) -> None:
    model, devices = cue_jax.load(name), min(jax.local_device_count(), len(TEXTS))
    size = len(TEXTS) // devices
    parts, everything = [slice(index * size, (index + 1) * size) for index in range(devices)], slice(devices * size)

    def tokens(rows: slice) -> Any:
        return model.batch(TEXTS[rows], LABELS[rows], length=24)

    cme = cue_jax.CME(weight=0.1, scale="batch")
    print(f"cme {difference(cme, model.classifier, tokens(everything), list(map(tokens, parts))):.1e}")

    features, head = jnp.asarray(model.features(TEXTS)), model.classifier.head

    def encoded(rows: slice) -> cue_jax.FeatureBatch:
        return cue_jax.FeatureBatch(features[rows], jnp.array(LABELS[rows]), jnp.ones(len(LABELS[rows]), bool))

    cue = cue_jax.CUE(latent=4).tuned(temperature=2.0)
    weights = cue.init(features, jax.random.key(0), head)
    print(f"cue {difference(cue, weights, encoded(everything), list(map(encoded, parts)), head):.1e}")


if __name__ == "__main__":
    main(sys.argv[1])
