"""A loaded, warm model beside the runtimes that are built for serving, and cue_jax's ONNX exports."""

import functools
import pathlib

import numpy as np

from benchmarks.bench import MINILM, SNLI, SST2, Bench, Outcome, Timing, part_timings
from benchmarks.side_by_side import relative_gap

_JAX = "cue_jax"
_INT8 = "our int8 export"
_PEERS_INT8 = "dynamic int8"


def serving(bench: Bench) -> Outcome:
    """Time every runtime in float32, and the int8 graphs."""
    timings: dict[str, Timing] = {}
    ratios = []
    figures = {}
    for name, (model, table) in _cases(bench).items():
        peers_graph, peers_int8, exported, quantised = (bench.new_folder() / "model.onnx" for _ in range(4))
        bench.run("serving.write_peers_graph", model=model, out=peers_graph)
        bench.run("serving.write_dynamic_int8", graph=peers_graph, out=peers_int8)
        bench.command("export", "--model", model, "--format", "onnx", "--out", exported.parent)
        bench.command("export", "--model", model, "--format", "onnx", "--int8", "--out", quantised.parent)
        runtimes = {
            _JAX: ("cue_jax", None),
            "ONNX Runtime": ("onnxruntime", peers_graph),
            "OpenVINO": ("openvino", peers_graph),
            "PyTorch": ("torch", None),
            "our export": ("onnxruntime", exported),
            _INT8: ("onnxruntime", quantised),
            _PEERS_INT8: ("onnxruntime", peers_int8),
        }
        serve = functools.partial(bench.run, "serving.serve", model=model, table=table, times=2)
        calls = {
            side: functools.partial(serve, runtime=runtime, graph=graph) for side, (runtime, graph) in runtimes.items()
        }
        sides = bench.in_turn(calls)
        logits = {side: np.array(samples[0]["logits"]) for side, samples in sides.items()}
        for side, samples in sides.items():
            timings |= part_timings(samples, f"{name}, {side}, ")
            if side in (_INT8, _PEERS_INT8):
                figures[f"{name}, {side}, labels changed"] = _share_changed(logits[_JAX], logits[side])
            elif side != _JAX:
                gap = relative_gap("logits", logits[_JAX], logits[side], "float32")
                figures[f"{name}, {side}, relative gap"] = gap
        pairs = [
            ("ONNX Runtime", _JAX),
            ("OpenVINO", _JAX),
            ("PyTorch", _JAX),
            ("PyTorch", _INT8),
            (_PEERS_INT8, _INT8),
        ]
        ratios += [(f"{name}, {slower}, table", f"{name}, {faster}, table") for slower, faster in pairs]
        ratios.append((f"{name}, {_JAX}, one text", f"{name}, ONNX Runtime, one text"))
    return {"timings": timings, "ratios": ratios, "figures": figures}


def bfloat16(bench: Bench) -> Outcome:
    """Serving and a CME step in both dtypes. The peers join only on hardware that multiplies bfloat16 natively."""
    is_native = bench.run("inputs.machine")["multiplies_bfloat16"]
    timings: dict[str, Timing] = {}
    ratios = []
    figures = {}
    for name, (model, table) in _cases(bench).items():
        graph = bench.new_folder() / "model.onnx"
        serve = functools.partial(bench.run, "serving.serve", model=model, table=table, graph=graph, times=2)
        calls = {dtype: functools.partial(serve, runtime=_JAX, dtype=dtype) for dtype in ("float32", "bfloat16")}
        if is_native:
            bench.run("serving.write_peers_graph", model=model, out=graph)
            calls["OpenVINO"] = functools.partial(serve, runtime="openvino", dtype="bfloat16")
            calls["PyTorch"] = functools.partial(serve, runtime="torch", dtype="bfloat16")
        sides = bench.in_turn(calls)
        for side, samples in sides.items():
            timings |= part_timings(samples, f"{name}, {side}, ")
        ratios += [(f"{name}, {side}, table", f"{name}, bfloat16, table") for side in sides if side != "bfloat16"]
        logits = (np.array(sides[dtype][0]["logits"]) for dtype in ("float32", "bfloat16"))
        figures[f"{name}, labels changed"] = _share_changed(*logits)

    texts, tokens = bench.step_shape
    batch = bench.table("snli", SNLI["train"], texts, min_words=tokens)
    step = functools.partial(bench.run, model=bench.model(MINILM), batch=batch, steps=9, tokens=tokens)
    ours = functools.partial(step, "jax_side.step", vocabulary_of=bench.table("snli", SNLI["train"]))
    calls = {dtype: functools.partial(ours, dtype=dtype) for dtype in ("float32", "bfloat16")}
    if is_native:
        calls["PyTorch"] = functools.partial(step, "torch_side.step", dtype="bfloat16")
    for side, samples in bench.in_turn(calls).items():
        timings |= part_timings(samples, f"step, {side}, ")
    ratios.append(("step, float32, CME", "step, bfloat16, CME"))
    return {"timings": timings, "ratios": ratios, "figures": figures}


def _cases(bench: Bench) -> dict[str, tuple[pathlib.Path, pathlib.Path]]:
    """Each model's folder, and its table of texts."""
    distilbert = bench.new_folder()
    bench.command("export", "--model", SST2, "--format", "huggingface", "--out", distilbert)
    return {
        "MiniLM": (bench.model(MINILM, "emotion"), bench.table("emotion", "train.txt", 3000)),
        "DistilBERT": (distilbert, bench.table("sst2", "dev.tsv")),
    }


def _share_changed(logits: np.ndarray, others: np.ndarray) -> float:
    return float(np.mean(logits.argmax(-1) != others.argmax(-1)))
