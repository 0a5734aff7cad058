"""Runs the jobs, and prints and saves what they measure. Linux only, and on a quiet machine."""

import argparse
import json
import pathlib
import tempfile
from typing import Any

from benchmarks import alone, epochs, serving, side_by_side
from benchmarks.bench import Bench
from benchmarks.table import markdown

FORMAT = 1
JOBS = {
    "step": side_by_side.step,
    "epoch": epochs.cme,
    "plain_epoch": epochs.cross_entropy,
    "predict": side_by_side.predict,
    "serving": serving.serving,
    "bfloat16": serving.bfloat16,
    "families": side_by_side.families,
    "long_text": side_by_side.long_text,
    "cue": side_by_side.cue,
    "padding": alone.padding,
    "startup": alone.startup,
    "streaming": alone.streaming,
    "logits": alone.logits,
    "million": alone.million,
    "calibrate": alone.calibrate,
    "probe": alone.probe,
    "fit": alone.fit,
    "quickstart": alone.quickstart,
}
OFFLINE_JOBS = ("step", "epoch", "plain_epoch", "predict", "cue")


def main() -> None:
    given, saved = _arguments_and_saved_result()
    with tempfile.TemporaryDirectory() as scratch:
        data = pathlib.Path(scratch) / "data" if given.offline else given.data.resolve()
        shape = (given.step_texts, given.step_tokens)
        bench = Bench(data, pathlib.Path(scratch), given.dtype, given.repeats, given.rows, shape, given.offline)
        machine = bench.run("inputs.machine")["description"]
        if given.offline:
            bench.run("offline.write_data", out=data, rows=given.rows, long_rows=shape[0], long_words=shape[1])
            machine += ", random weights and rows"
        for name in given.jobs:
            saved["jobs"][name] = {"machine": machine, "dtype": given.dtype, **JOBS[name](bench)}
            print(markdown(name, saved["jobs"][name]), flush=True)
            if given.out:
                given.out.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")


def _arguments_and_saved_result() -> tuple[argparse.Namespace, dict[str, Any]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--data", type=pathlib.Path, help="holds snli/, cola/, emotion/ and sst2/")
    inputs.add_argument("--offline", action="store_true", help="use random weights and made-up rows")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, help="by default, all that can run")
    parser.add_argument("--step-texts", type=int, default=32, help="with --offline: the texts in a step (32)")
    parser.add_argument("--step-tokens", type=int, default=32, help="with --offline: their length (32)")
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
    if min(given.repeats, given.rows) < 1 or not (given.offline or given.data.is_dir()):
        parser.error("--data must be a folder, and --repeats and --rows above 0.")
    if given.jobs is None:
        given.jobs = OFFLINE_JOBS if given.offline else JOBS
    if given.offline and not set(given.jobs) <= set(OFFLINE_JOBS):
        parser.error(f"--offline can run only these jobs: {', '.join(OFFLINE_JOBS)}.")
    is_usual_step = given.step_texts == given.step_tokens == 32
    if not is_usual_step and not (given.offline and given.step_texts > 1 and 8 <= given.step_tokens <= 512):
        parser.error("--step-texts, from 2, and --step-tokens, from 8 to 512, need --offline.")
    return given, saved


if __name__ == "__main__":
    main()
