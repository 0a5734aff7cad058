"""The jobs that have no PyTorch side."""

import csv
import functools
import itertools
import json
import pathlib
from collections.abc import Sequence

import numpy as np

from benchmarks.bench import MINILM, SNLI, SST2, Bench, Outcome, Sample, Timing, part_timings, timing, whole_timings


def padding(bench: Bench) -> Outcome:
    """Tokens computed over real ones, at each paper's batch size."""
    ratios = {}
    for task, name, batch_size in (("snli", SNLI["train"], 32), ("emotion", "train.txt", 16)):
        table = bench.table(task, name)
        sample = bench.run("jax_side.padding", model=bench.model(MINILM), table=table, batch_size=batch_size)
        ratios[task] = sample["ratio"]
    return {"figures": ratios}


def startup(bench: Bench) -> Outcome:
    predict = ("-m", "cue_jax", "predict", "--model", bench.model(MINILM, "cola"), "--text", "The kettle boiled.")
    bench.python(*predict)
    sides = {
        "--help": lambda: bench.python("-m", "cue_jax", "--help"),
        "predict --text, second run": lambda: bench.python(*predict),
    }
    return {"timings": whole_timings(bench.in_turn(sides))}


def streaming(bench: Bench) -> Outcome:
    """`predict` on CoLA's sentences, over and over. With BERT-tiny, reading and writing are much of the work."""
    model = bench.model("google/bert_uncased_L-2_H-128_A-2", "cola")
    with bench.table("cola", "in_domain_train.tsv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)

    def predict(count: int) -> Sample:
        table = bench.scratch / "repeated.csv"
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(itertools.chain([header], itertools.islice(itertools.cycle(rows), count)))
        return bench.command("predict", "--model", model, "--data", table, "--out", bench.scratch / "out.jsonl")

    predict(5000)  # Compiles.
    sides = bench.in_turn({f"{count:,} rows": functools.partial(predict, count) for count in (1000, 20_000, 200_000)})
    return {"timings": whole_timings(sides), "ratios": [("200,000 rows", "20,000 rows")]}


def logits(bench: Bench) -> Outcome:
    """`predict --logits` on three classes of seeded logits, from JSON Lines and from `.npz`."""
    generator = np.random.default_rng(0)
    folder = bench.new_folder()
    values = generator.normal(0, 4, (1_000_000, 3)).astype(np.float32)
    labels = (values[:2000] / 2 + generator.gumbel(size=(2000, 3))).argmax(-1)
    np.savez(folder / "labelled.npz", logits=values[:2000], labels=labels)
    np.savez(folder / "rows.npz", logits=values)
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps({"logits": row.tolist()}) + "\n" for row in values)
    bench.command("calibrate", "--logits", folder / "labelled.npz", "--out", folder / "run")
    predict = functools.partial(bench.command, "predict", "--model", folder / "run", "--out", folder / "out.jsonl")
    sides = {}
    for suffix in (".jsonl", ".npz"):
        sides[f"1,000,000 rows of {suffix}"] = [predict("--logits", folder / f"rows{suffix}")]
    return {"timings": whole_timings(sides)}


def million(bench: Bench) -> Outcome:
    """Three classes of seeded logits, compilation included."""
    sides = bench.in_turn(
        {
            f"{rows:,} rows": functools.partial(bench.run, "jax_side.statistics", rows=rows, cache=bench.new_folder())
            for rows in (100_000, 1_000_000)
        }
    )
    timings: dict[str, Timing] = {}
    for name, samples in sides.items():
        timings |= part_timings(samples, f"{name}, ")
    return {"timings": timings}


def calibrate(bench: Bench) -> Outcome:
    """`calibrate` beside `predict` with the public SST-2 DistilBERT, then each explanation of a text of 100 words."""
    data = bench.data / "sst2" / "dev.tsv"
    cache = bench.new_folder()
    runs: list[pathlib.Path] = []
    bench.run("inputs.fetch", name=SST2)

    def calibrated(*options: str) -> Sample:
        runs.append(bench.new_folder())
        return bench.command("calibrate", "--model", SST2, "--data", data, "--out", runs[-1], *options, cache=cache)

    def predicted() -> Sample:
        return bench.command(
            "predict", "--model", SST2, "--data", data, "--out", bench.scratch / "out.csv", cache=cache
        )

    sides = {"calibrate, first run": [calibrated()], "predict, first run": [predicted()]}
    with_temperature = functools.partial(calibrated, "--calibrator", "temperature")
    with_temperature()  # Compiles.
    sides |= bench.in_turn(
        {
            "calibrate, second run": calibrated,
            "calibrate, temperature, second run": with_temperature,
            "predict, second run": predicted,
        }
    )
    ufi = ("explain", "--model", runs[0], "--text", "Fine.", "--method", "ufi")
    sides["explain --method ufi, which fits the plug-in"] = [bench.command(*ufi, cache=cache)]
    sample = bench.run("jax_side.explain", run=runs[0], table=bench.table("sst2", "dev.tsv"), dtype=bench.dtype)
    timings = whole_timings(sides) | part_timings([sample])
    ratios = [(f"{name}, second run", "predict, second run") for name in ("calibrate", "calibrate, temperature")]
    return {"timings": timings, "ratios": [*ratios, ("occlusion", "verified")]}


def probe(bench: Bench) -> Outcome:
    """Fits on seeded evidence, then what the probe adds to `predict`."""
    fitting = functools.partial(bench.run, "calibrating.fitting", rows=1000, classes=2, rules=True)
    fitting(calibrator="auto")  # Fills the cache of compiled code.
    sides = bench.in_turn(
        {
            "the probe alone, first run": lambda: fitting(calibrator="probe", rules=False, cache=bench.new_folder()),
            "auto and rules, first run": lambda: fitting(calibrator="auto", cache=bench.new_folder()),
            "auto and rules, second run": lambda: fitting(calibrator="auto"),
        }
    )
    sides["100,000 rows"] = [fitting(calibrator="auto", rows=100_000, classes=6)]
    sides["1,000 classes, 10,000 rows"] = [fitting(calibrator="auto", rows=10_000, classes=1000)]
    timings = {name: timing(samples, "fit") for name, samples in sides.items()}
    ratios = []
    for name, model, rows in (("MiniLM", bench.model(MINILM, "sst2"), 400), ("DistilBERT", SST2, 100)):
        table = bench.table("sst2", "dev.tsv", rows)
        sample = bench.run("calibrating.predicting", model=model, table=table, dtype=bench.dtype, times=25)
        timings |= part_timings([sample], f"predict, {name}, ")
        ratios.append((f"predict, {name}, probe", f"predict, {name}, temperature"))
    return {"timings": timings, "ratios": ratios}


def fit(bench: Bench) -> Outcome:
    """`fit` on 1,500 rows of Banking77 and of Emotion, which it fine-tunes on, then on many of Banking77's rows."""
    bench.run("inputs.fetch", name=MINILM)
    with (bench.data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        _, *intents = csv.reader(file)
    emotions = [line.rsplit(";", 1) for line in (bench.data / "emotion" / "train.txt").read_text("utf-8").splitlines()]
    generator = np.random.default_rng(0)

    def first_run(rows: Sequence[Sequence[str]], finetune: str) -> list[Sample]:
        table = bench.new_folder() / "rows.csv"
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        arguments = ("--data", table, "--out", bench.new_folder(), "--finetune", finetune)
        return [bench.command("fit", *arguments, cache=bench.new_folder())]

    def spliced(count: int) -> list[tuple[str, str]]:
        """Rows that are no copies: the first half of one text, and the second half of another."""
        rows = []
        for first, second in generator.integers(len(intents), size=(count, 2)):
            start, end = intents[first][0].split(), intents[second][0].split()
            rows.append((" ".join(start[: len(start) // 2 + 1] + end[len(end) // 2 :]), intents[first][1]))
        return rows

    sides = {
        "1,500 rows, frozen": first_run([intents[row] for row in generator.permutation(len(intents))[:1500]], "False"),
        "1,500 rows, fine-tuned": first_run(emotions[:1500], "auto"),
    }
    for count in (25_000, 100_000):
        sides[f"{count:,} rows, frozen"] = first_run(spliced(count), "False")
    return {"timings": whole_timings(sides), "ratios": [("100,000 rows, frozen", "25,000 rows, frozen")]}


def quickstart(bench: Bench) -> Outcome:
    bench.run("inputs.fetch", name=MINILM)

    def first_run() -> Sample:
        return bench.command("train", "--config", "quickstart", "--out", bench.new_folder(), cache=bench.new_folder())

    return {"timings": whole_timings(bench.in_turn({"quick start, first run": first_run}))}
