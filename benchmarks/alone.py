"""The jobs that have no PyTorch side."""

import csv
import functools
import itertools
import pathlib

from benchmarks.bench import MINILM, SNLI, Bench, Outcome, Sample, timing

_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def _whole(sides: dict[str, list[Sample]]) -> Outcome:
    return {"timings": {name: timing(samples) for name, samples in sides.items()}}


def padding(bench: Bench) -> Outcome:
    """Tokens computed over real ones, at each paper's batch size."""
    tasks = (("snli", SNLI["train"], 32), ("emotion", "train.txt", 16))
    measure = functools.partial(bench.run, "jax_side.padding", model=bench.model(MINILM))
    return {
        "figures": {
            task: measure(table=bench.table(task, name), batch_size=size)["ratio"] for task, name, size in tasks
        }
    }


def startup(bench: Bench) -> Outcome:
    predict = ("-m", "cue_jax", "predict", "--model", bench.model(MINILM, "cola"), "--text", "The kettle boiled.")
    bench.python(*predict)
    return _whole(
        bench.in_turn(
            {
                "--help": lambda: bench.python("-m", "cue_jax", "--help"),
                "predict --text, second run": lambda: bench.python(*predict),
            }
        )
    )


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
    return _whole(sides) | {"ratios": [("200,000 rows", "20,000 rows")]}


def million(bench: Bench) -> Outcome:
    """Three classes of seeded logits, compilation included."""
    sides = bench.in_turn(
        {
            f"{rows:,} rows": functools.partial(bench.run, "jax_side.statistics", rows=rows, cache=bench.new_folder())
            for rows in (100_000, 1_000_000)
        }
    )
    return {
        "timings": {f"{name}, {part}": timing(own, part) for name, own in sides.items() for part in own[0]["parts"]}
    }


def calibrate(bench: Bench) -> Outcome:
    """A first `calibrate` of the public SST-2 DistilBERT, then each explanation of a text of 100 words."""
    data, runs = bench.data / "sst2" / "dev.tsv", list[pathlib.Path]()
    bench.run("inputs.fetch", name=_SST2)

    def first_run() -> Sample:
        runs.append(bench.new_folder())
        return bench.command("calibrate", "--model", _SST2, "--data", data, "--out", runs[-1], cache=bench.new_folder())

    timings = _whole(bench.in_turn({"calibrate, first run": first_run}))["timings"]
    sample = bench.run("jax_side.explain", run=runs[0], table=bench.table("sst2", "dev.tsv"), dtype=bench.dtype)
    timings |= {part: timing([sample], part) for part in sample["parts"]}
    return {"timings": timings, "ratios": [("occlusion", "verified")]}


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
    timings, ratios = {name: timing(samples, "fit") for name, samples in sides.items()}, []
    for name, model, rows in (("MiniLM", bench.model(MINILM, "sst2"), 400), ("DistilBERT", _SST2, 100)):
        table = bench.table("sst2", "dev.tsv", rows)
        sample = bench.run("calibrating.predicting", model=model, table=table, dtype=bench.dtype, times=25)
        timings |= {f"predict, {name}, {part}": timing([sample], part) for part in sample["parts"]}
        ratios.append((f"predict, {name}, probe", f"predict, {name}, temperature"))
    return {"timings": timings, "ratios": ratios}


def quickstart(bench: Bench) -> Outcome:
    bench.run("inputs.fetch", name=MINILM)

    def first_run() -> Sample:
        return bench.command("train", "--config", "quickstart", "--out", bench.new_folder(), cache=bench.new_folder())

    return _whole(bench.in_turn({"quick start, first run": first_run}))
