"""Runs the jobs, and prints and saves what they measure. Linux only, and on a quiet machine."""

import argparse
import json
import pathlib
import tempfile
from typing import Any

from benchmarks import alone, epochs, side_by_side
from benchmarks.bench import Bench
from benchmarks.table import markdown

FORMAT = 1
JOBS = {
    "step": side_by_side.step,
    "epoch": epochs.cme,
    "plain_epoch": epochs.cross_entropy,
    "predict": side_by_side.predict,
    "families": side_by_side.families,
    "long_text": side_by_side.long_text,
    "cue": side_by_side.cue,
    "padding": alone.padding,
    "startup": alone.startup,
    "streaming": alone.streaming,
    "million": alone.million,
    "calibrate": alone.calibrate,
    "probe": alone.probe,
    "quickstart": alone.quickstart,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="holds snli/, cola/, emotion/ and sst2/")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=3, help="how often each process is run (3)")
    parser.add_argument("--rows", type=int, default=20_000, help="the most SNLI pairs in an epoch (20000)")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--out", type=pathlib.Path, help="a JSON file; the jobs that run replace their entries in it")
    given = parser.parse_args()

    saved: dict[str, Any] = {"format": FORMAT, "jobs": {}}
    if given.out and given.out.exists():
        saved = json.loads(given.out.read_text())
    if saved.get("format") != FORMAT:
        parser.error(f"{given.out} is not a benchmark result of format {FORMAT}.")
    if min(given.repeats, given.rows) < 1 or not given.data.is_dir():
        parser.error("--data must be a folder, and --repeats and --rows above 0.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.data.resolve(), pathlib.Path(scratch), given.dtype, given.repeats, given.rows)
        machine = bench.run("inputs.machine")
        for name in given.jobs:
            saved["jobs"][name] = {"machine": machine["description"], "dtype": given.dtype, **JOBS[name](bench)}
            print(markdown(name, saved["jobs"][name]), flush=True)
            if given.out:
                given.out.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
