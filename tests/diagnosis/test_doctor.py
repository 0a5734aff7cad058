"""`doctor` passes on a sound machine, and each of its checks fails on the fault that it is there for."""

import dataclasses
import functools
import json
import pkgutil
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from etils import epath

import cue_jax
from cue_jax.devices.mesh import Devices
from cue_jax.diagnosis import calibration, checks, speed, toys
from cue_jax.functional import experts
from cue_jax.training.checkpoints import SavedSteps
from tests.support import finish, start_hosts

SMALL = speed.Load("Toy", toys.architecture(layers=1), texts=4, length=8, matrix=16, steps=1)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.simulated
def test_it_passes_and_leaves_the_folder_as_it_was(count, command, use_devices, tmp_path, monkeypatch):
    use_devices(count)
    monkeypatch.setattr(speed, "load_for", lambda _: SMALL)
    (out := tmp_path / "out").mkdir()
    output = command("doctor", "--out", out, "--json", tmp_path / "diagnosis.json").output
    diagnosis = json.loads((tmp_path / "diagnosis.json").read_text())
    assert [check["status"] for check in diagnosis["checks"].values()] == ["passed"] * 7
    assert (diagnosis["devices"], diagnosis["checks"]["speed"]["batch_size"]) == (f"{count} × cpu", 4 * count)
    assert "tokens a second" in output
    assert not list(out.iterdir())


@pytest.mark.slow
@pytest.mark.simulated
def test_it_passes_on_two_hosts(tmp_path):
    hosts = start_hosts("doctor", "--out", tmp_path, "--json", "-")
    first, second = (finish(host)[0] for host in hosts)
    diagnosis = json.loads(first)
    assert [check["status"] for check in diagnosis["checks"].values()] == ["passed"] * 8
    assert (diagnosis["checks"]["hosts"]["heard"], second) == (2, "")


def test_the_calibrators_match_float64():
    outcome = calibration.agreement()
    assert outcome.passed, outcome.finding


@pytest.mark.parametrize(
    ("target", "spoilt"),
    [("cue_jax.functional.experts._einsum", "linear_expert"), ("jax.numpy.linalg.eigh", "curved_expert")],
)
def test_products_or_eigenvectors_with_ten_bits_fail_the_calibration(target, spoilt, monkeypatch):
    exact = pkgutil.resolve_name(target)

    def rough(*arguments):
        return exact(*(each if isinstance(each, str) else jax.lax.reduce_precision(each, 8, 10) for each in arguments))

    # A function of its own, so that no other test finds its compiled code.
    @functools.partial(jax.jit, static_argnums=4)
    def spoilt_fit(*given):
        with mock.patch(target, rough):
            return experts.fit_expert.__wrapped__(*given)

    monkeypatch.setattr(calibration, "fit_expert", spoilt_fit)
    outcome = calibration.agreement()
    assert not outcome.passed
    assert outcome.figures[spoilt] > 1e-4


def test_products_with_ten_bits_fail_in_float32(monkeypatch):
    monkeypatch.setattr(
        Devices, "replicate", lambda _, tree: jax.tree.map(lambda leaf: leaf.astype("f2").astype(leaf.dtype), tree)
    )
    assert not checks.agreement(Devices(), "float32").passed


@pytest.mark.simulated
@pytest.mark.slow
def test_a_device_that_gets_the_wrong_rows_fails_even_in_bfloat16(use_devices, monkeypatch):
    use_devices(8)
    assert checks.agreement(Devices(), "bfloat16").passed
    place = Devices.place_batch

    def misplace(devices, batch):
        batch.tokens.ids[-1] = batch.tokens.ids[0]
        return place(devices, batch)

    monkeypatch.setattr(Devices, "place_batch", misplace)
    assert not checks.agreement(Devices(), "bfloat16").passed


def test_labels_that_never_arrive_fail_the_fine_tuning(monkeypatch):
    place = Devices.place_batch

    def without_labels(devices, batch):
        return place(devices, batch._replace(labels=batch.labels * 0))

    monkeypatch.setattr(Devices, "place_batch", without_labels)
    assert not next(checks.learning(Devices())).passed


def test_a_plugin_that_does_not_move_fails(monkeypatch):
    monkeypatch.setattr(cue_jax.CUE, "optimizer", lambda *_: optax.set_to_zero())
    assert [outcome.passed for outcome in checks.learning(Devices())] == [True, False]


@pytest.mark.slow
def test_a_checkpoint_that_is_lost_or_forgets_adam_fails(tmp_path, monkeypatch):
    # The step is traced six times, and its objective makes no difference to a checkpoint.
    monkeypatch.setattr(checks, "_CONFIG", dataclasses.replace(checks._CONFIG, objective=cue_jax.CrossEntropy()))
    restore = SavedSteps.restore

    def forgetful(steps, outline):
        arrays, notes = restore(steps, outline)
        state = {name: np.zeros_like(leaf) if "-mu-" in name else leaf for name, leaf in arrays["state"].items()}
        return {"state": state}, notes

    for name, fault, step in (("restore", forgetful, 4), ("save", lambda *_, **__: None, 0)):
        monkeypatch.setattr(SavedSteps, name, fault)
        (tmp_path / name).mkdir()
        outcome = checks.resuming(Devices(), epath.Path(tmp_path / name))
        assert (outcome.passed, outcome.figures["resumed_at"]) == (False, step)


def test_a_host_that_is_alone_or_unheard_fails(monkeypatch):
    assert not checks.hosts_take_part(Devices()).passed
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    outcome = checks.hosts_take_part(Devices())
    assert (outcome.passed, outcome.figures) == (False, {"hosts": 2, "heard": 1})


def test_an_error_fails_its_check_and_the_others_still_run(command, tmp_path, monkeypatch):
    def broken(*_):
        raise RuntimeError("The driver is too old.")

    monkeypatch.setattr(checks, "agreement", lambda *_: checks.Outcome(False, "Off by nan.", {"loss": float("nan")}))
    monkeypatch.setattr(checks, "fit", broken)
    monkeypatch.setattr(calibration, "agreement", broken)
    monkeypatch.setattr(speed, "speed", lambda *_: checks.Outcome(True, "Fast.", {}))
    diagnosis = json.loads(command("doctor", "--json", "-", code=1).output)
    assert [check["status"] for check in diagnosis["checks"].values()] == ["failed"] * 6 + ["passed"]
    assert diagnosis["checks"]["float32"] == {"status": "failed", "finding": "Off by nan.", "loss": None}
    assert "The driver is too old" in diagnosis["checks"]["finetuning"]["finding"]
    assert "needs to be a file" in command("doctor", "--json", tmp_path, code=2).messages


def test_a_batch_too_large_for_the_devices_is_halved_and_its_figures_are_worked_by_hand(monkeypatch):
    def seconds(_, load):
        if load.texts > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return 0.5

    monkeypatch.setattr(speed, "_step_seconds", seconds)
    monkeypatch.setattr(speed, "_matmul_rate", lambda *_: 1e6)
    figures = speed.speed(Devices(), SMALL).figures
    # One layer: keys and values for 8 tokens; a query, a merge, the feed-forward and attention for the first.
    products = 8 * 2 * 32 * 32 + 2 * 32 * 32 + 2 * 32 * 128 + 2 * 8 * 32
    assert (figures["batch_size"], figures["tokens_a_second"]) == (2, 32)
    assert figures["share_of_matmul_rate"] == pytest.approx(2 * 3 * 2 * products / 0.5 / 1e6)
