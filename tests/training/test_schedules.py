"""Learning rates, read off the updates: under a constant gradient, each of Adam's steps is the rate itself."""

import jax
import numpy as np
import pytest

import cue_jax
from cue_jax.training.finetuning import make_optimizer


def rates(optimizer, steps):
    def step(state, _):
        update, state = optimizer.update(np.float32(0.5), state, np.float32(0))
        return state, -update

    return jax.lax.scan(step, optimizer.init(np.float32(0)), length=steps)[1].tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant", "warmup": 0}, [6, 6, 6, 6, 6]),
        ({"schedule": "constant", "warmup": 0.4}, [0, 3, 6, 6, 6]),
        ({"schedule": "linear", "warmup": 0}, [6, 4.8, 3.6, 2.4, 1.2]),
        ({"schedule": "linear", "warmup": 0.4}, [0, 3, 6, 4, 2]),
        ({"schedule": "linear", "warmup": 0.4, "accumulation": 2}, [0, 0, 0, 3, 0, 6, 0, 4, 0, 2]),
    ],
)
def test_fine_tuning_over_five_updates(settings, expected):
    optimizer = make_optimizer(cue_jax.Config(learning_rate=6.0, **settings), 5)
    assert rates(optimizer, len(expected)) == pytest.approx(expected, abs=1e-3)


def test_a_plugins_rate_falls_as_a_cosine():
    assert rates(cue_jax.CUE(learning_rate=4.0).optimizer(3), 3) == pytest.approx([4, 3, 1], abs=1e-3)
