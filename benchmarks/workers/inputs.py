"""Prepares the weights and the text that both sides read."""

import contextlib
import csv
import importlib.metadata
import os
import pathlib
import platform
import re

import jax

from benchmarks.bench import ELECTRA, MINILM
from benchmarks.workers.offline import random_model
from cue_jax import files
from cue_jax.data.examples import read_examples
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import open_table
from cue_jax.data.tasks import TASKS
from cue_jax.devices.precision import BFLOAT16, fastest_dtype
from cue_jax.models.loading import weights
from cue_jax.models.tokenizer import Tokenizer
from cue_jax.prediction.predictor import Predictor


def machine() -> dict[str, object]:
    """The processors, any accelerators, and the versions of the frameworks that are installed."""
    parts = [_processors()]
    if jax.default_backend() != "cpu":
        parts.append(f"{jax.device_count()} × {jax.devices()[0].device_kind}")
    multiplies_bfloat16 = fastest_dtype() == BFLOAT16
    parts.append("native bfloat16" if multiplies_bfloat16 else "no native bfloat16")
    for name in ("jax", "torch", "transformers"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            parts.append(f"{name} {importlib.metadata.version(name)}")
    return {"description": ", ".join(parts), "multiplies_bfloat16": multiplies_bfloat16}


def fetch(name: str) -> None:
    Predictor.open(name)


def write_model(name: str, task: str, out: str, offline: bool) -> None:
    if offline:
        name = random_model(name, f"{out}-base")
    elif name == ELECTRA:
        name = _random_electra(f"{out}-base")
    checkpoint = Predictor.open(name).network.checkpoint
    labels = TASKS[task].classes or ()
    with files.replacing(files.as_path(out)) as folder:
        weights.save_classifier(folder, weights.load_backbone(checkpoint, labels, 0), checkpoint.for_labels(labels))
        Tokenizer.load(checkpoint).save(folder)


def write_table(source: str, task: str, rows: int | None, min_words: int, out: str) -> None:
    examples = read_examples(open_table(source, ReadOptions(), labelled=True), ReadOptions(), TASKS[task].classes)
    text_columns = ("text", "text_pair")[: len(examples.texts[0])]
    long_enough = [
        (*texts, examples.classes[label])
        for texts, label in zip(examples.texts, examples.labels, strict=True)
        if len(" ".join(texts).split()) >= min_words
    ]
    with pathlib.Path(out).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([(*text_columns, "label"), *long_enough[:rows]])


def _processors() -> str:
    if platform.system() != "Linux":
        return f"{os.cpu_count()} cores of {platform.machine()}"
    named = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}"


def _random_electra(folder: str) -> str:
    import transformers

    transformers.set_seed(0)
    transformers.ElectraModel(transformers.ElectraConfig()).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    return folder
