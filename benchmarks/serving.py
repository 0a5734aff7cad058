"""A loaded, warm model beside the runtimes that are built for serving, and our own ONNX exports."""

import functools
from typing import Any

import numpy as np

from benchmarks.bench import MINILM, SST2, Bench, Outcome, timing
from benchmarks.side_by_side import largest_gap

_OURS, _INT8 = "cue_jax", "our int8 export"


def serving(bench: Bench) -> Outcome:
    """Always in float32, but for the int8 export."""
    cases = {
        "MiniLM": (bench.model(MINILM, "emotion"), bench.table("emotion", "train.txt", 3000)),
        "DistilBERT": (bench.new_folder(), bench.table("sst2", "dev.tsv")),
    }
    bench.command("export", "--model", SST2, "--out", cases["DistilBERT"][0])
    timings: dict[str, Any] = {}
    ratios, figures = [], {}
    for name, (model, table) in cases.items():
        theirs, exported, quantised = (bench.new_folder() / "model.onnx" for _ in range(3))
        bench.run("serving.write_peers_graph", model=model, out=theirs)
        bench.command("export", "--model", model, "--format", "onnx", "--out", exported.parent)
        bench.command("export", "--model", model, "--format", "onnx", "--int8", "--out", quantised.parent)
        runtimes = {
            _OURS: ("cue_jax", None),
            "ONNX Runtime": ("onnxruntime", theirs),
            "OpenVINO": ("openvino", theirs),
            "PyTorch": ("torch", None),
            "our export": ("onnxruntime", exported),
            _INT8: ("onnxruntime", quantised),
        }
        serve = functools.partial(bench.run, "serving.serve", model=model, table=table, times=2)
        sides = bench.in_turn(
            {side: functools.partial(serve, runtime=own, graph=graph) for side, (own, graph) in runtimes.items()}
        )
        logits = {side: np.array(samples[0]["logits"]) for side, samples in sides.items()}
        for side, samples in sides.items():
            timings |= {f"{name}, {side}, {part}": timing(samples, part) for part in samples[0]["parts"]}
            if side not in (_OURS, _INT8):
                figures[f"{name}, {side}, relative gap"] = largest_gap("logits", logits[_OURS], logits[side], "float32")
        pairs = [("ONNX Runtime", _OURS), ("OpenVINO", _OURS), ("PyTorch", _OURS), ("PyTorch", _INT8)]
        ratios += [(f"{name}, {slower}, table", f"{name}, {faster}, table") for slower, faster in pairs]
        ratios.append((f"{name}, {_OURS}, one text", f"{name}, ONNX Runtime, one text"))
    return {"timings": timings, "ratios": ratios, "figures": figures}
