"""The jobs that both cue_jax and PyTorch do. Each stops if the two sides do not compute the same thing."""

import functools
import json
import pathlib
import statistics
import sys
from typing import Any

import numpy as np

from benchmarks.bench import MINILM, Bench, Outcome, Sample, timing

_TRAIN, _DEV, _TEST = (f"snli_1.0_{split}.jsonl" for split in ("train", "dev", "test"))
_HELD_OUT_ROWS = 256
_CUE_EPOCHS = 50


def _largest_gap(what: str, ours: Any, theirs: Any, dtype: str) -> float:
    """As a share of the largest value."""
    gap = float(np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max())
    if not gap <= (1e-2 if what == "hinge" else 1e-4) * (1 if dtype == "float32" else 1000):
        sys.exit(f"The two sides' {what} differ by {gap:.2g} of the largest value, so their times do not compare.")
    return gap


def step(bench: Bench) -> Outcome:
    """One update on 32 SNLI pairs, each cut to 32 tokens."""
    batch, train = bench.table("snli", _TRAIN, 32, min_words=32), bench.table("snli", _TRAIN)
    timings: dict[str, Any] = {}
    ratios, figures = [], {}
    for name, model, steps in (("MiniLM", MINILM, 9), ("BERT-base", "google-bert/bert-base-uncased", 3)):
        shared: dict[str, Any] = {"model": bench.model(model), "batch": batch, "steps": steps, "dtype": bench.dtype}
        sides = bench.in_turn(
            {
                "cue_jax": functools.partial(bench.run, "jax_side.step", vocabulary_of=train, **shared),
                "PyTorch": functools.partial(bench.run, "torch_side.step", **shared),
            }
        )
        for side, samples in sides.items():
            timings |= {f"{name}, {side}, {part}": timing(samples, part) for part in samples[0]["parts"]}
        cme, plain = f"{name}, cue_jax, CME", f"{name}, cue_jax, cross-entropy"
        ratios += [
            (f"{name}, PyTorch, CME", cme),
            (f"{name}, PyTorch, CME with a short first pass", cme),
            (f"{name}, PyTorch, cross-entropy", plain),
            (cme, plain),
        ]
        ours, theirs = sides["cue_jax"][0], sides["PyTorch"][0]
        for term in ("loss", "hinge"):
            figures[f"{name}, relative gap in the {term}"] = _largest_gap(term, ours[term], theirs[term], bench.dtype)
        peak, rate = max(ours["matmul"], theirs["matmul"]), ours["flops"] / statistics.median(timings[plain]["seconds"])
        figures |= {f"{name}, {side}, matmul GFLOP/s": own[0]["matmul"] / 1e9 for side, own in sides.items()}
        figures[f"{name}, share of the faster matmul rate in our cross-entropy step"] = rate / peak
    return {"timings": timings, "ratios": ratios, "figures": figures}


def epoch(bench: Bench) -> Outcome:
    """Whole processes: load, tokenize, one epoch, dev loss, save. `cue-jax train` also calibrates and reports."""
    model, train = bench.model(MINILM), bench.table("snli", _TRAIN, bench.rows)
    dev, test = (bench.table("snli", name, _HELD_OUT_ROWS) for name in (_DEV, _TEST))
    rows = len(train.read_text(encoding="utf-8").splitlines()) - 1
    caches: list[pathlib.Path] = []

    def ours(objective: str, *, first: bool, table: pathlib.Path = train) -> Sample:
        caches.extend([bench.new_folder()] * first)
        files = ("--data.train", table, "--data.dev", dev, "--data.test", test, "--out", out := bench.new_folder())
        settings = ("--model", model, "--objective", objective, "--epochs", 1, "--dtype", bench.dtype)
        sample = bench.command("train", "--config", "snli_cme", *files, *settings, cache=caches[-1])
        log = map(json.loads, (out / "training_log.jsonl").read_text().splitlines())
        return sample | {"dev_loss": next(record["dev_loss"] for record in log if "dev_loss" in record)}

    def theirs(*, cme: bool, grouped: bool) -> Sample:
        files: dict[str, Any] = {"model": model, "train": train, "dev": dev, "out": bench.new_folder()}
        return bench.run("torch_side.epoch", **files, cme=cme, grouped=grouped, dtype=bench.dtype)

    tenth = bench.table("snli", _TRAIN, rows // 10)
    sides = bench.in_turn(
        {
            "cue_jax, CME, first run": lambda: ours("cme", first=True),
            "PyTorch, CME, shuffled": lambda: theirs(cme=True, grouped=False),
            "cue_jax, CME, second run": lambda: ours("cme", first=False),
            "PyTorch, CME, grouped": lambda: theirs(cme=True, grouped=True),
            "cue_jax, cross-entropy, after the CME runs": lambda: ours("cross_entropy", first=False),
            "PyTorch, cross-entropy, grouped": lambda: theirs(cme=False, grouped=True),
            "cue_jax, CME, first run, a tenth of the rows": lambda: ours("cme", first=True, table=tenth),
        }
    )
    names = list(sides)
    figures = {
        f"{name}: {figure.replace('_', ' ')}": statistics.median(sample[figure] for sample in samples)
        for name, samples in sides.items()
        for figure in ("dev_loss", "padding", "compiling_seconds", "tracing_seconds")
        if figure in samples[0]
    }
    return {
        "timings": {name: timing(samples) for name, samples in sides.items()},
        "ratios": [*zip(names[1::2], names[::2], strict=False), (names[0], names[-1])],
        "figures": {"rows": rows, **figures},
    }


def predict(bench: Bench) -> Outcome:
    """Whole processes, from a CSV of 10,000 SNLI pairs to JSON Lines."""
    model, table = bench.model(MINILM), bench.table("snli", _TRAIN, 10_000)
    ours, theirs = bench.scratch / "ours.jsonl", bench.scratch / "theirs.jsonl"
    arguments = ("predict", "--model", model, "--data", table, "--out", ours, "--dtype", bench.dtype)
    first = bench.command(*arguments)
    sides = bench.in_turn(
        {
            "cue_jax, second run": lambda: bench.command(*arguments),
            "PyTorch, sorted": lambda: bench.run(
                "torch_side.predict", model=model, table=table, out=theirs, dtype=bench.dtype
            ),
        }
    )
    logits = ([json.loads(line)["logits"] for line in path.read_text().splitlines()] for path in (ours, theirs))
    return {
        "timings": {name: timing(samples) for name, samples in {"cue_jax, first run": [first], **sides}.items()},
        "ratios": [("PyTorch, sorted", "cue_jax, second run")],
        "figures": {"relative gap in the logits": _largest_gap("logits", next(logits), next(logits), bench.dtype)},
    }


def cue(bench: Bench) -> Outcome:
    """From a loaded model to a trained plug-in, on CoLA. Our side compiles from nothing."""
    shared: dict[str, Any] = {
        "model": bench.model(MINILM, "cola"),
        "table": bench.table("cola", "in_domain_train.tsv"),
        "plugin": bench.scratch / "plugin.npz",
        "dtype": bench.dtype,
    }
    sides = bench.in_turn(
        {
            "ours": lambda: bench.run("jax_side.cue", epochs=_CUE_EPOCHS, cache=bench.new_folder(), **shared),
            "theirs": lambda: bench.run("torch_side.cue_epoch", **shared),
        }
    )
    one = timing(sides["theirs"], "epoch")
    ours, theirs = f"cue_jax, {_CUE_EPOCHS} epochs", f"PyTorch, one epoch × {_CUE_EPOCHS}"
    gap = _largest_gap("losses", sides["ours"][0]["loss"], sides["theirs"][0]["loss"], bench.dtype)
    return {
        "timings": {
            ours: timing(sides["ours"], "phase"),
            theirs: one | {"seconds": [round(each * _CUE_EPOCHS, 1) for each in one["seconds"]]},
        },
        "ratios": [(theirs, ours)],
        "figures": {"relative gap in the loss": gap},
    }
