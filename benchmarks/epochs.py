"""Whole processes that load, tokenize, train one epoch of SNLI, find the dev loss and save.

`cue-jax train` also calibrates, explains its least sure test rows and writes a report. PyTorch is spared all that.
"""

import json
import pathlib
import statistics

from benchmarks.bench import MINILM, SNLI, Bench, Outcome, Sample, whole_timings

_HELD_OUT_ROWS = 256


def cme(bench: Bench) -> Outcome:
    rows = _rows(bench)
    caches: list[pathlib.Path] = []

    def first_run(rows: int) -> Sample:
        caches.append(bench.new_folder())
        return _jax_epoch(bench, "cme", rows, caches[-1])

    sides = bench.in_turn(
        {
            "cue_jax, first run": lambda: first_run(bench.rows),
            "PyTorch, shuffled": lambda: _torch_epoch(bench, cme=True, grouped=False),
            "cue_jax, second run": lambda: _jax_epoch(bench, "cme", bench.rows, caches[-1]),
            "PyTorch, grouped": lambda: _torch_epoch(bench, cme=True, grouped=True),
            "PyTorch, grouped, with a short first pass": lambda: _torch_epoch(
                bench, cme=True, grouped=True, short=True
            ),
            "cue_jax, first run, a tenth of the rows": lambda: first_run(max(rows // 10, 1)),
        }
    )
    first, shuffled, second, grouped, best, tenth = sides
    return _outcome(sides, rows) | {"ratios": [(shuffled, first), (grouped, second), (best, second), (first, tenth)]}


def cross_entropy(bench: Bench) -> Outcome:
    cache = bench.new_folder()
    first = _jax_epoch(bench, "cross_entropy", bench.rows, cache)
    sides = bench.in_turn(
        {
            "PyTorch, grouped": lambda: _torch_epoch(bench, cme=False, grouped=True),
            "cue_jax, second run": lambda: _jax_epoch(bench, "cross_entropy", bench.rows, cache),
        }
    )
    return _outcome({"cue_jax, first run": [first], **sides}, _rows(bench)) | {"ratios": [tuple(sides)]}


def _rows(bench: Bench) -> int:
    return len(bench.table("snli", SNLI["train"], bench.rows).read_text(encoding="utf-8").splitlines()) - 1


def _jax_epoch(bench: Bench, objective: str, rows: int, cache: pathlib.Path) -> Sample:
    out = bench.new_folder()
    train = bench.table("snli", SNLI["train"], rows)
    dev, test = (bench.table("snli", SNLI[split], _HELD_OUT_ROWS) for split in ("dev", "test"))
    files = ("--data.train", train, "--data.dev", dev, "--data.test", test, "--out", out)
    settings = ("--model", bench.model(MINILM), "--objective", objective, "--epochs", 1, "--dtype", bench.dtype)
    # The same for both objectives, and as in the stored timings.
    recipe = ("--config", "snli_cme", "--batches", "mixed", "--calibrator", "auto")
    sample = bench.command("train", *recipe, *files, *settings, cache=cache)
    log = map(json.loads, (out / "training_log.jsonl").read_text().splitlines())
    return sample | {"dev_loss": next(record["dev_loss"] for record in log if "dev_loss" in record)}


def _torch_epoch(bench: Bench, *, cme: bool, grouped: bool, short: bool = False) -> Sample:
    return bench.run(
        "torch_side.epoch",
        model=bench.model(MINILM),
        train=bench.table("snli", SNLI["train"], bench.rows),
        dev=bench.table("snli", SNLI["dev"], _HELD_OUT_ROWS),
        out=bench.new_folder(),
        cme=cme,
        grouped=grouped,
        short=short,
        dtype=bench.dtype,
    )


def _outcome(sides: dict[str, list[Sample]], rows: int) -> Outcome:
    figures: dict[str, float] = {"rows": rows}
    for name, samples in sides.items():
        for figure in ("dev_loss", "padding", "compiling_seconds", "tracing_seconds"):
            if figure in samples[0]:
                median = statistics.median(sample[figure] for sample in samples)
                figures[f"{name}: {figure.replace('_', ' ')}"] = median
    return {"timings": whole_timings(sides), "figures": figures}
