"""An int8 export is calibrated as its run was."""

import json
import shutil

import numpy as np
import pytest

import cue_jax
from tests.support import FIXTURES, rewrite_json

pytestmark = pytest.mark.usefixtures("few_resamples")


def test_it_fits_on_the_rows_that_the_runs_seed_chose(labelled_file, tmp_path, monkeypatch):
    run = cue_jax.calibrate(
        FIXTURES / "bert", labelled_file, calibrator="temperature", exact=True, seed=7, out=tmp_path / "run"
    )
    shipped = []
    monkeypatch.setattr("cue_jax.workflows.onnx_export.model_card", lambda model, *_, **__: shipped.append(model) or "")
    cue_jax.export(run.folder, tmp_path / "out", format="onnx", int8=True, data=labelled_file)
    old, new = run.model._predictor.calibration, shipped[0].calibration
    assert (new.settings.seed, new.cross_fitted, new.row_counts["fit"]) == (7, False, 100)
    np.testing.assert_array_equal(new.kept.held_out.labels, old.kept.held_out.labels)


def test_a_run_of_format_4_has_its_seed_from_its_manifest(tmp_path):
    run = shutil.copytree(FIXTURES / "commands_format_4" / "calibrate", tmp_path / "run")
    rewrite_json(run / "run.json", identity=json.loads((run / "run.json").read_text())["identity"] | {"seed": 7})
    assert cue_jax.load(run)._predictor.calibration.settings.seed == 7


def test_onnx_runtime_scales_inside_every_int8_product_and_leaves_the_bias_out(tmp_path):
    import onnx
    import onnxruntime

    cue_jax.export(FIXTURES / "bert", tmp_path / "graph", int8=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    onnxruntime.InferenceSession(tmp_path / "graph" / "model.onnx", options)
    products = [node for node in onnx.load(tmp_path / "as_run.onnx").graph.node if "MatMulInteger" in node.op_type]
    assert {node.op_type for node in products} == {"MatMulIntegerToFloat"}
    assert not any(any(node.input[6:]) for node in products)
