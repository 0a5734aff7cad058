"""The training loop, on a problem small enough to compile at once."""

import dataclasses
import errno
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint.experimental.v1 as ocp
import pytest

import cue_jax
from cue_jax.devices.mesh import Devices
from cue_jax.errors import Interrupted
from cue_jax.files import as_path
from cue_jax.training.loop import fit
from cue_jax.training.phase import Phase
from cue_jax.training.training_log import read_log

OPTIMIZER = optax.adam(0.1)
SETTINGS = cue_jax.Logging(log_every=3)


def noisy_loss(weights, target, key, axis_name=None):
    value = jnp.square(weights - target + jax.random.normal(key, weights.shape)).mean()
    return cue_jax.Loss(value, {}, weights)


def run(folder, *, at=None, settings=SETTINGS, best=2.0, **changes):
    """Six epochs of five steps. `at` maps a step to a function whose result, if any, is its batch."""

    def step(state, _, batch, key, number):
        *state, loss = cue_jax.make_train_step(noisy_loss, OPTIMIZER)(*state, batch, key)
        return tuple(state), loss

    def evaluate(result):
        loss = float(np.square(np.asarray(result["weights"]) - best).mean())
        return {"dev_loss": loss}, loss

    phase = Phase(
        name="toy",
        title="Toy",
        init=lambda: Devices().replicate((jnp.zeros(2000), OPTIMIZER.init(jnp.zeros(2000)))),
        step=step,
        batch=lambda number: np.float32((at or {}).get(number, lambda: None)() or 5 + number % 3),
        result=lambda state: {"weights": state[0]},
        steps_per_epoch=5,
        epochs=6,
        seed=0,
        evaluate=evaluate,
    )
    return fit(dataclasses.replace(phase, **changes), as_path(folder), settings, Devices())["weights"]


def saved_steps(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints" / "toy").iterdir() if path.name.isdigit())


def stop(folder, step, number=signal.SIGTERM, **options):
    with pytest.raises(Interrupted, match=f"saved at step {step + 1} ") as stopped:
        run(folder, at={step: lambda: signal.raise_signal(number)}, **options)
    assert stopped.value.signal_number == number


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run(folder), read_log(as_path(folder))


def assert_finishes_the_same(folder, uninterrupted):
    np.testing.assert_array_equal(run(folder), uninterrupted[0])
    assert read_log(as_path(folder)) == uninterrupted[1]
    assert saved_steps(folder) == [30]


def test_the_best_epoch_is_kept_and_patience_ends_training(tmp_path):
    weights = run(tmp_path, best=1.0, patience=2)
    losses = [record["dev_loss"] for record in read_log(as_path(tmp_path)) if "dev_loss" in record]
    assert (len(losses), np.argmin(losses)) == (4, 1)
    assert np.square(weights - 1).mean() == pytest.approx(min(losses))


def test_signals_save_and_the_same_call_ends_bit_identical(tmp_path, uninterrupted):
    handler = signal.getsignal(signal.SIGINT)
    for step, number in ((6, signal.SIGTERM), (9, signal.SIGINT), (22, signal.SIGTERM)):
        stop(tmp_path, step, number)
    assert saved_steps(tmp_path) == [20, 23]
    assert signal.getsignal(signal.SIGINT) is handler
    assert_finishes_the_same(tmp_path, uninterrupted)
    np.testing.assert_array_equal(run(tmp_path, batch=None), uninterrupted[0])  # A finished phase draws no batch.


def test_early_stopping_remembers_its_best_across_a_resume(tmp_path):
    stop(tmp_path / "stopped", 16, best=1.0, patience=2)
    np.testing.assert_array_equal(*(run(tmp_path / name, best=1.0, patience=2) for name in ("stopped", "whole")))
    assert saved_steps(tmp_path / "stopped") == [20]


@pytest.mark.parametrize(
    ("settings", "expected"), [({"checkpoint_steps": 3}, [6, 9]), ({"checkpoint_minutes": 1e-9}, [8, 9])]
)
def test_checkpoints_by_steps_and_by_time(tmp_path, settings, expected):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, at={9: lambda: 1 / 0}, settings=cue_jax.Logging(**settings))
    assert saved_steps(tmp_path) == expected


@pytest.mark.parametrize("damage", ["flipped bytes", "cut short", "no metadata"])
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(tmp_path, uninterrupted, damage, caplog):
    stop(tmp_path, 11)
    newest = tmp_path / "checkpoints" / "toy" / "12"
    largest = max((path for path in newest.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    if damage == "no metadata":
        (newest / "_CHECKPOINT_METADATA").unlink()
    else:
        largest.write_bytes(content[:100] if damage == "cut short" else content[:900] + bytes(64) + content[964:])
    assert_finishes_the_same(tmp_path, uninterrupted)
    assert "12 is damaged" in caplog.text


def test_a_full_disk_stops_with_a_message_and_loses_no_checkpoint(tmp_path, uninterrupted, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(cue_jax.TrainingError, match=r"No space left.*resumes"):
        run(tmp_path, at={12: lambda: monkeypatch.setattr(ocp.training.Checkpointer, "save", no_space)})
    monkeypatch.undo()
    assert saved_steps(tmp_path) == [5, 10]
    assert_finishes_the_same(tmp_path, uninterrupted)


def test_a_nan_loss_stops_with_the_last_good_state_saved(tmp_path, uninterrupted):
    with pytest.raises(cue_jax.TrainingError, match="not finite at step 12"):
        run(tmp_path, at={11: lambda: np.nan})
    assert saved_steps(tmp_path) == [10, 11]
    assert_finishes_the_same(tmp_path, uninterrupted)


def test_the_host_runs_ahead_of_the_losses_that_it_reads(tmp_path, monkeypatch):
    from cue_jax.training.training_log import TrainingLog

    events = []
    monkeypatch.setattr(TrainingLog, "add", lambda self, step, *_: events.append(f"read {step}"))
    run(tmp_path, at={4: lambda: events.append("sent 5")}, evaluate=None)
    assert events[:2] == ["sent 5", "read 3"]


def test_tensorboard_logs(tmp_path):
    run(tmp_path, epochs=1, settings=cue_jax.Logging(tensorboard=True))
    assert b"toy/dev_loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
