"""A loaded, warm model in each runtime, from texts to logits: on a whole table, and on one short text."""

import functools
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.bench import Sample
from benchmarks.workers import shared

# Neither runtime may report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

_SHORT_TEXT = "The battery lasts all day."
# Each peer gets whichever of these is fastest for it.
_BATCH_SIZES = (16, 64)
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
# DistilBERT takes no segments, and a single text needs none.
_SINGLE_TEXT_FIELDS = ("input_ids", "attention_mask")

Inputs = dict[str, np.ndarray]
Predict = Callable[[Sequence[str]], np.ndarray]


def write_peers_graph(model: str, out: str) -> None:
    """Write the graph with PyTorch's exporter, so that the peers run nothing of cue_jax's."""
    import torch
    import transformers

    network = transformers.AutoModelForSequenceClassification.from_pretrained(model).eval()
    encoded = transformers.AutoTokenizer.from_pretrained(model)(["a b c", "d"], padding=True, return_tensors="pt")
    inputs = {name: encoded[name] for name in _SINGLE_TEXT_FIELDS}
    sizes = {name: {0: "rows", 1: "length"} for name in inputs}
    torch.onnx.export(network, (), out, kwargs=inputs, output_names=["logits"], dynamic_shapes=sizes)


def write_dynamic_int8(graph: str, out: str) -> None:
    """Quantise a graph by the call that Optimum makes. Optimum itself needs an older transformers than ours."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(graph)
    del model.graph.value_info[:]  # The quantiser infers these again, and stops at any that differ.
    quantization.quantize_dynamic(
        model, out, per_channel=True, reduce_range=True, weight_type=quantization.QuantType.QInt8
    )


def serve(runtime: str, model: str, graph: str, table: str, times: int, dtype: str = "float32") -> Sample:
    texts = [text for (text,) in shared.read_table(table)[0]]
    if runtime == "cue_jax":
        predict = _cue_jax(model, dtype)
    else:
        run = {"onnxruntime": _onnx_runtime, "openvino": _openvino, "torch": _torch}[runtime](model, graph, dtype)
        candidates = {str(size): _sorted_by_length(model, run, size) for size in _BATCH_SIZES}
        calls = {size: functools.partial(candidate, texts[:256]) for size, candidate in candidates.items()}
        trial = shared.interleaved(calls, 1)
        predict = candidates[min(trial, key=trial.__getitem__)]
    logits: list[np.ndarray] = []
    parts = shared.interleaved({"table": lambda: logits.append(predict(texts))}, times)
    one = shared.interleaved({"": lambda: predict([_SHORT_TEXT])}, 200)[""]
    return {"parts": parts | {"one text": [float(np.median(one))]}, "logits": logits[-1].tolist()}


def _cue_jax(model: str, dtype: str) -> Predict:
    import cue_jax
    from cue_jax.cli.process import tune_process

    tune_process()
    loaded = cue_jax.load(model, dtype=dtype)
    return lambda texts: np.array([prediction.logits for prediction in loaded.predict(texts)])


def _sorted_by_length(model: str, run: Callable[[Inputs], np.ndarray], size: int) -> Predict:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(shared.MAX_LENGTH)

    def predict(texts: Sequence[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch_fast(texts)
        order = np.argsort([-len(encoding) for encoding in encodings])
        parts = []
        for start in range(0, len(order), size):
            batch = [encodings[row] for row in order[start : start + size]]
            for encoding in batch:
                encoding.pad(len(batch[0]))
            inputs = {}
            for name, field in _FIELDS.items():
                inputs[name] = np.array([getattr(encoding, field) for encoding in batch])
            parts.append(run(inputs))
        return np.concatenate(parts)[np.argsort(order)]

    return predict


def _onnx_runtime(_: str, graph: str, dtype: str) -> Callable[[Inputs], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # By itself it would leave out the second thread of a core, which the other sides use.
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(graph, options)
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(["logits"], {name: inputs[name] for name in names})[0]


def _openvino(_: str, graph: str, dtype: str) -> Callable[[Inputs], np.ndarray]:
    import openvino

    # By itself it would compute in bfloat16 wherever the processor has that.
    settings = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[dtype],
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = openvino.Core().compile_model(graph, "CPU", settings)
    names = [port.any_name for port in compiled.inputs]
    return lambda inputs: compiled({name: inputs[name] for name in names})[0]


def _torch(model: str, _: str, dtype: str) -> Callable[[Inputs], np.ndarray]:
    import torch
    import transformers

    network = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype=dtype).eval()

    @torch.inference_mode()
    def run(inputs: Inputs) -> np.ndarray:
        return network(**{name: torch.from_numpy(inputs[name]) for name in _SINGLE_TEXT_FIELDS}).logits.float().numpy()

    return run
