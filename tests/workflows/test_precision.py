"""Which dtype trains, calibrates and predicts."""

import dataclasses
import json
import shutil
import types

import jax
import numpy as np
import pytest

import cue_jax
from cue_jax.devices import precision
from cue_jax.errors import InputError
from tests.support import contents, reviews, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples", "blank_figures")
TEXTS = [text for text, _ in reviews(8, 300)]


def logits_of(predictions):
    return [prediction.logits for prediction in predictions]


def identity_of(run):
    return json.loads((run / "run.json").read_text())["identity"]


@pytest.fixture
def use_processor(tmp_path, monkeypatch):
    """Call it with the instructions that the processor should seem to have."""
    monkeypatch.setattr(precision, "_CPU_DESCRIPTION", tmp_path / "cpuinfo")
    processors = jax.local_devices(backend="cpu")
    monkeypatch.setattr(jax, "local_devices", lambda: processors)
    return lambda flags: (tmp_path / "cpuinfo").write_text(f"model name\t: Some\nflags\t\t: fpu {flags} sse2\n")


@pytest.fixture
def config(two_layers, labelled_file):
    data = cue_jax.Data(train=labelled_file, max_rows=40)
    return cue_jax.Config(model=two_layers, data=data, epochs=1, max_length=16, calibrator="temperature")


@pytest.fixture(scope="module")
def rough_run(trained_run, tmp_path_factory, few_resamples):
    folder = tmp_path_factory.mktemp("rough")
    data = write_csv(folder / "rows.csv", reviews(80, 200))
    cue_jax.calibrate(trained_run, data, out=folder / "run", calibrator="temperature", dtype="bfloat16")
    return folder / "run"


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [("gpu", "7.5", False), ("gpu", "8.0", True), ("gpu", "10.0", True), ("gpu", "gfx906", False), ("tpu", "", True)],
)
def test_which_accelerators_multiply_bfloat16(platform, capability, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    assert precision._multiplies_bfloat16(device) == expected


def test_which_processors_multiply_bfloat16(use_processor):
    assert precision.fastest_dtype() == "float32"
    for flags, expected in {"avx2 avx512f": "float32", "avx512_bf16": "bfloat16", "amx_bf16": "bfloat16"}.items():
        use_processor(flags)
        assert precision.fastest_dtype() == expected


def test_auto_trains_in_bfloat16_calibrates_in_float32_and_resumes_as_it_began(config, use_processor, tmp_path):
    def weights(run):
        return (tmp_path / run / "model" / "model.safetensors").read_bytes()

    use_processor("avx512_bf16")
    cue_jax.train(config, tmp_path / "auto")
    cue_jax.train(dataclasses.replace(config, dtype="bfloat16"), tmp_path / "asked")
    assert weights("auto") == weights("asked")
    assert identity_of(tmp_path / "auto")["step_dtype"] == "bfloat16"
    assert cue_jax.load(tmp_path / "auto").classifier.architecture.dtype == "float32"
    assert cue_jax.load(tmp_path / "asked").classifier.architecture.dtype == "bfloat16"

    use_processor("avx2")
    for name in ("model", "checkpoints"):
        shutil.rmtree(tmp_path / "auto" / name)
    (tmp_path / "auto" / "calibration.json").unlink()
    cue_jax.train(config, tmp_path / "auto")
    assert weights("auto") == weights("asked")
    with pytest.raises(InputError, match="step_dtype was 'bfloat16' and is now 'float32'"):
        cue_jax.train(dataclasses.replace(config, dtype="float32"), tmp_path / "auto")

    cue_jax.train(config, tmp_path / "elsewhere")
    assert weights("elsewhere") != weights("asked")


def test_a_sweep_keeps_what_auto_chose_and_gives_another_dtype_other_cells(config, use_processor, tmp_path):
    sweep = cue_jax.Sweep(settings={"mine": config}, methods={"Plain": cue_jax.Method()}, seeds=(0,))

    def is_done(**options):
        (cell,) = cue_jax.sweep(sweep, tmp_path / "sweep", dry_run=True, **options)["work"]
        return cell["done"]

    use_processor("amx_bf16")
    cue_jax.sweep(sweep, tmp_path / "sweep")
    use_processor("avx2")
    assert is_done()
    assert not is_done(dtype="float32")
    assert not is_done(dtype="bfloat16")


@pytest.mark.slow
def test_fit_fine_tunes_in_bfloat16_and_predicts_in_float32(two_layers, labelled_file, use_processor, tmp_path, caplog):
    use_processor("avx512_bf16")
    with caplog.at_level("INFO", "cue_jax"):
        results = cue_jax.fit(labelled_file, model=two_layers, finetune=True, out=tmp_path / "run")
    assert ", in bfloat16." in caplog.text
    assert results.model.classifier.architecture.dtype == results.metrics["calibration"]["dtype"] == "float32"


def test_a_run_and_its_copy_predict_in_the_dtype_that_calibrated(rough_run, trained_run, warned, tmp_path):
    in_float32 = logits_of(cue_jax.predict(trained_run, TEXTS))
    by_default = logits_of(cue_jax.predict(rough_run, TEXTS))
    cue_jax.load(rough_run).save(tmp_path / "copy")
    assert by_default == logits_of(cue_jax.predict(tmp_path / "copy", TEXTS)) != in_float32
    assert "other_dtype" not in warned
    assert "calibrated in bfloat16" in (tmp_path / "copy" / "README.md").read_text()

    assert logits_of(cue_jax.predict(trained_run, TEXTS, dtype="bfloat16")) == by_default
    assert warned["other_dtype"] == {"calibrated_in": "float32", "dtype": "bfloat16"}


def test_new_rules_in_another_dtype_need_the_rows(rough_run):
    with pytest.raises(InputError, match="another dtype needs the rows again"):
        cue_jax.calibrate(rough_run, max_risk=0.3, dtype="float32")


def test_a_report_in_another_dtype_says_so(rough_run, command, tmp_path):
    data = write_csv(tmp_path / "fresh.csv", reviews(20, 300))
    outcome = command("evaluate", "--model", rough_run, "--data", data, "--dtype", "float32", "--out", tmp_path / "out")
    assert "was calibrated in bfloat16" in outcome.messages
    assert "was calibrated in bfloat16" in (tmp_path / "out" / "metrics.json").read_text()


def test_a_float32_graph_of_a_bfloat16_run_is_calibrated_again(rough_run, tmp_path):
    from cue_jax.exporters.onnx.runtime import run_graph

    before = contents(rough_run)
    cue_jax.export(rough_run, tmp_path / "graph")
    exact = cue_jax.calibrate(rough_run, rough_run.with_name("rows.csv"), calibrator="temperature", dtype="float32")
    outputs = run_graph(tmp_path / "graph", [(text,) for text in TEXTS])
    temperature = np.diff(outputs["logits"]) / np.diff(np.log(outputs["probabilities"]))
    np.testing.assert_allclose(np.median(temperature), exact.metrics["calibration"]["temperature"], rtol=1e-4)
    assert contents(rough_run) == before
