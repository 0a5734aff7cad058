"""The short jobs that both cue_jax and PyTorch do. Each stops if the two sides do not compute the same thing."""

import csv
import functools
import json
import pathlib
import statistics
import sys
from typing import Any

import numpy as np

from benchmarks.bench import BERT_BASE, ELECTRA, LONG_PAIRS, MINILM, SNLI, Bench, Outcome, Sample, timing
from benchmarks.workers.shared import read_table

_CUE_EPOCHS = 50
_FAMILIES = {
    "XLM-RoBERTa-base": "FacebookAI/xlm-roberta-base",
    "DeBERTa-v3-xsmall": "cross-encoder/nli-deberta-v3-xsmall",
    "ModernBERT-base": "answerdotai/ModernBERT-base",
    "ELECTRA-small": ELECTRA,
    "MPNet-base": "sentence-transformers/all-mpnet-base-v2",
}


def largest_gap(what: str, ours: Any, theirs: Any, dtype: str) -> float:
    """As a share of the largest value or, for logits near 0 as a new head gives, of 1."""
    if np.array_equal(ours, theirs):
        # The hinge is 0 on both sides when a batch has no wrong row, or no right one.
        return 0.0
    gap = float(np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max(initial=float(what == "logits")))
    if not gap <= (1e-2 if what == "hinge" else 1e-4) * (1 if dtype == "float32" else 1000):
        sys.exit(f"The two sides' {what} differ by {gap:.2g} of the largest value, so their times do not compare.")
    return gap


def step(bench: Bench) -> Outcome:
    """One update on SNLI pairs that are all cut to one length."""
    (texts, tokens), train = bench.step_shape, bench.table("snli", SNLI["train"])
    batch = bench.table("snli", LONG_PAIRS if bench.offline else SNLI["train"], texts, min_words=tokens)
    timings: dict[str, Any] = {}
    ratios, figures = [], {"texts in a step": float(texts), "tokens a text": float(tokens)}
    for name, model, steps in (("MiniLM", MINILM, 9), ("BERT-base", BERT_BASE, 3)):
        shared: dict[str, Any] = {"model": bench.model(model), "batch": batch, "steps": steps, "dtype": bench.dtype}
        shared["tokens"] = tokens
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
            figures[f"{name}, relative gap in the {term}"] = largest_gap(term, ours[term], theirs[term], bench.dtype)
        peak, rate = max(ours["matmul"], theirs["matmul"]), ours["flops"] / statistics.median(timings[plain]["seconds"])
        figures |= {f"{name}, {side}, matmul GFLOP/s": own[0]["matmul"] / 1e9 for side, own in sides.items()}
        figures[f"{name}, share of the faster matmul rate in our cross-entropy step"] = rate / peak
    return {"timings": timings, "ratios": ratios, "figures": figures}


def predict(bench: Bench) -> Outcome:
    """Whole processes, from a CSV of 10,000 SNLI pairs to JSON Lines."""
    return _predict(bench, bench.model(MINILM), bench.table("snli", SNLI["train"], 10_000))


def families(bench: Bench) -> Outcome:
    """`predict` on 600 pairs, with one model of each newer family."""
    table, outcomes = bench.table("snli", SNLI["train"], 600), []
    for family, name in _FAMILIES.items():
        outcomes.append(_predict(bench, bench.model(name), table, f"{family}, "))
    return {
        "timings": {name: own for each in outcomes for name, own in each["timings"].items()},
        "ratios": [pair for each in outcomes for pair in each["ratios"]],
        "figures": {name: own for each in outcomes for name, own in each["figures"].items()},
    }


def long_text(bench: Bench) -> Outcome:
    """`predict` with ModernBERT, on one text that fills its 8,192 tokens."""
    table = bench.scratch / "long.csv"
    rows = read_table(str(bench.table("snli", SNLI["train"], 1000)))[0]
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), (" ".join(text for _, text in rows) * 2, "neutral")])
    return _predict(bench, bench.model(_FAMILIES["ModernBERT-base"]), table, max_length=8192)


def _predict(bench: Bench, model: pathlib.Path, table: pathlib.Path, prefix: str = "", **options: Any) -> Outcome:
    ours, theirs = bench.scratch / "ours.jsonl", bench.scratch / "theirs.jsonl"
    arguments = ("predict", "--model", model, "--data", table, "--out", ours, "--dtype", bench.dtype)
    first, second, rival = (prefix + side for side in ("cue_jax, first run", "cue_jax, second run", "PyTorch, sorted"))
    samples = {first: [bench.command(*arguments)]}
    samples |= bench.in_turn(
        {
            second: lambda: bench.command(*arguments),
            rival: lambda: bench.run(
                "torch_side.predict", model=model, table=table, out=theirs, dtype=bench.dtype, **options
            ),
        }
    )
    logits = ([json.loads(line)["logits"] for line in path.read_text().splitlines()] for path in (ours, theirs))
    gap = largest_gap("logits", next(logits), next(logits), bench.dtype)
    return {
        "timings": {name: timing(own) for name, own in samples.items()},
        "ratios": [(rival, second)],
        "figures": {f"{prefix}relative gap in the logits": gap},
    }


def cue(bench: Bench) -> Outcome:
    """From a loaded model to a trained plug-in, on CoLA."""
    shared: dict[str, Any] = {
        "model": bench.model(MINILM, "cola"),
        "table": bench.table("cola", "in_domain_train.tsv"),
        "plugin": bench.scratch / "plugin.npz",
        "dtype": bench.dtype,
    }
    caches: list[pathlib.Path] = []

    def ours(*, first: bool) -> Sample:
        if first:
            caches.append(bench.new_folder())
        return bench.run("jax_side.cue", epochs=_CUE_EPOCHS, cache=caches[-1], **shared)

    sides = bench.in_turn(
        {
            f"cue_jax, {_CUE_EPOCHS} epochs, first run": lambda: ours(first=True),
            f"PyTorch, one epoch × {_CUE_EPOCHS}": lambda: bench.run("torch_side.cue_epoch", **shared),
            f"cue_jax, {_CUE_EPOCHS} epochs, second run": lambda: ours(first=False),
        }
    )
    first, theirs, second = sides
    one = timing(sides[theirs], "epoch")
    gap = largest_gap("losses", sides[first][0]["loss"], sides[theirs][0]["loss"], bench.dtype)
    return {
        "timings": {
            **{name: timing(sides[name], "phase") for name in (first, second)},
            "cue_jax, the encoding in a second run": timing(sides[second], "encoding"),
            theirs: one | {"seconds": [round(each * _CUE_EPOCHS, 1) for each in one["seconds"]]},
        },
        "ratios": [(theirs, first), (theirs, second)],
        "figures": {"relative gap in the loss": gap},
    }
