"""Programs keep working and stored runs keep opening. The files that these tests read only ever grow."""

import inspect
import json
import re
import shutil
import subprocess
import sys

import pytest

import cue_jax
from cue_jax.cli import COMMANDS
from tests.support import FIXTURES, ROOT

SURFACE = FIXTURES / "public_surface.json"
STORED_RUNS = sorted(FIXTURES.glob("run_format_*"))


def parameters(function):
    """Names, kinds and plain defaults. Annotations may change."""
    found = []
    for own in inspect.signature(function).parameters.values():
        plain = isinstance(own.default, str | int | float | None)
        default = "" if own.default is own.empty else f"={own.default!r}" if plain else "=…"
        found.append(f"{'*' * (own.kind is own.KEYWORD_ONLY)}{own.name}{default}")
    return [name for name in found if not name.startswith("_")]


def python_surface():
    surface = {}
    for name in cue_jax.__all__:
        value = getattr(cue_jax, name)
        surface[name] = [] if inspect.isclass(value) and issubclass(value, Exception) else parameters(value)
        if name in ("Model", "Objective", "Plugin", "Explanation", "Prediction", "Results"):
            members = {key: own for key, own in vars(value).items() if key == "__call__" or not key.startswith("_")}
            surface |= {f"{name}.{key}": parameters(own) for key, own in members.items() if inspect.isfunction(own)}
            surface |= {f"{name}.{key}": [] for key, own in members.items() if isinstance(own, property)}
    return surface


def flags(command, name):
    output = command(name, *(["--config", "quickstart"] if name == "train" else []), "--help").output
    return set(re.findall(r"--\w[\w.-]*\w", output))


def test_the_public_surface_is_pinned(command):
    """To add a name, an argument or a flag, add it to the file. Never change or remove what is there."""
    pinned = json.loads(SURFACE.read_text())
    for name in COMMANDS:
        assert set(pinned.pop(f"cue-jax {name}")) <= flags(command, name)
    assert python_surface() == pinned


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: path.name)
def test_a_stored_run_opens_whole(stored, tmp_path):
    run = shutil.copytree(stored / "finished", tmp_path / "copy")
    before = json.loads((run / "metrics.json").read_text())["splits"]["test"]
    after = cue_jax.evaluate(run).metrics["splits"]["test"]
    for method in ("raw", "temperature", "cue"):
        assert after["methods"][method]["nll"] == pytest.approx(before["methods"][method]["nll"], abs=1e-5)
    assert (after["abstention"], after["label_sets"]) == (before["abstention"], before["label_sets"])
    assert cue_jax.load(run).explain("Fine", method="ufi")[0].dimensions


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: path.name)
def test_a_stored_checkpoint_resumes(stored, tmp_path, monkeypatch, command):
    run = shutil.copytree(stored / "stopped", tmp_path / "copy")
    monkeypatch.chdir(stored)
    assert "resumes at step 3" in command("train", "--config", "config.py", "--out", run).messages
    found, expected = (
        json.loads((own / "metrics.json").read_text())["splits"]["test"] for own in (run, stored / "finished")
    )
    assert found["methods"]["raw"]["nll"] == pytest.approx(expected["methods"]["raw"]["nll"], abs=1e-3)


@pytest.mark.parametrize("name", ["run.json", "calibration.json"])
def test_a_newer_format_is_refused(name, tmp_path):
    run = shutil.copytree(STORED_RUNS[0] / "finished", tmp_path / "copy")
    (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | {"format": 99}))
    with pytest.raises(cue_jax.InputError, match=r"format 99.*Upgrade"):
        cue_jax.load(run)


def test_an_unfinished_run_says_how_to_finish():
    with pytest.raises(cue_jax.InputError, match="unfinished"):
        cue_jax.load(STORED_RUNS[0] / "stopped")


def test_importing_loads_nothing_heavy_and_changes_no_setting():
    script = """
import sys
from cue_jax import cli
cli.run(["--help"])
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
import cue_jax
cue_jax.expected_calibration_error, cue_jax.CME, cue_jax.Config
assert not {"transformers", "datasets", "orbax.checkpoint", "matplotlib", "torch"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, capture_output=True)
