"""The scripts that are sweeps: CUE's cells, and the two on SNLI."""

import dataclasses
import json

import pytest

import cue_jax
from cue_jax.training.config import run_config
from results.cue_cells import run as cue_cells
from results.snli_minilm import config as snli_minilm
from results.snli_tiny import config as snli_tiny
from tests.support import ROOT


def stored_methods(folder):
    (setting,) = json.loads((ROOT / "results" / folder / "sweep.json").read_text())["settings"].values()
    return list(setting["splits"]["test"])


@pytest.mark.parametrize("name", ["snli_tiny", "snli_minilm"])
def test_a_config_plans_the_stored_methods(name, monkeypatch):
    monkeypatch.setenv("CUE_DATA_DIR", "public")
    plan = run_config(ROOT / "results" / name / "config.py", cue_jax.Sweep)
    (config,) = plan.settings.values()
    assert config.data.train == "public/snli/snli_1.0_train.jsonl"
    assert list(plan.methods) == stored_methods(name)


@pytest.mark.parametrize("cell", sorted(path.parent.name for path in cue_cells.HERE.glob("*/sweep.json")))
def test_a_cell_plans_the_stored_methods(cell, data, tmp_path):
    assert list(cue_cells.sweep_for(cell, data, tmp_path).methods) == stored_methods(f"cue_cells/{cell}")


@pytest.mark.parametrize(("config", "method"), [(snli_tiny, "Cross-entropy"), (snli_minilm, "CME")])
def test_a_config_is_measured_in_and_out_of_domain(config, method, data, model, tmp_path):
    plan = config.get_config(str(data), model, max_rows=64)
    results = cue_jax.sweep(dataclasses.replace(plan, methods={method: plan.methods[method]}, seeds=[0]), tmp_path)
    (setting,) = results["settings"].values()
    # MultiNLI's file is halved, and the other half fits a second temperature.
    assert setting["rows"] == {"test": 64, "ood": 64}
    assert set(setting["temperatures"][method][0]) == {"dev", "ood_dev"}
    assert setting["splits"]["test"][method]["nll"] != setting["splits"]["ood"][method]["nll"]
    assert method in (tmp_path / "tables.md").read_text()


def test_a_cell_keeps_the_files_that_are_stored(data, model, tmp_path):
    plan = cue_cells.sweep_for("cola-bert", data, tmp_path / "work")
    settings = {name: dataclasses.replace(config, model=model, epochs=1) for name, config in plan.settings.items()}
    methods = {name: plan.methods[name] for name in ("Fine-tuned", "Temperature")}
    methods["CUE"] = cue_jax.Method(afterwards=cue_jax.CUE(latent=10, epochs=1, min_steps=1))
    plan = dataclasses.replace(plan, settings=settings, methods=methods, seeds=[0])
    cue_cells.main({"cola-bert": plan}, tmp_path / "work", tmp_path)

    stored = ROOT / "results" / "cue_cells" / "cola-bert"
    assert {path.name for path in (tmp_path / "cola-bert").iterdir()} == {path.name for path in stored.iterdir()}
    measured = json.loads((tmp_path / "cola-bert" / "sweep.json").read_text())["settings"]["cola, bert"]
    raw, scaled = (measured["splits"]["test"][name] for name in ("Fine-tuned", "Temperature"))
    assert scaled["accuracy"]["mean"] == raw["accuracy"]["mean"]
    assert scaled["nll"]["mean"] < raw["nll"]["mean"]
