"""Runs each side as a process of its own, so that neither shares memory, threads or a GPU with the other."""

import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Stands for random weights of that size, which take as long as trained ones.
ELECTRA = "random-electra-small"
SNLI = {split: f"snli_1.0_{split}.jsonl" for split in ("train", "dev", "test")}
# Offline, the pairs that fill a step's rows.
LONG_PAIRS = "long.jsonl"

# What a worker returned, with the "seconds" and peak "megabytes" of its whole process.
Sample = dict[str, Any]
# "timings" by name, "ratios" as (slower, faster) names, and other "figures".
Outcome = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Bench:
    data: pathlib.Path
    scratch: pathlib.Path
    dtype: str
    repeats: int
    rows: int
    # The texts in a timed step, and their tokens.
    step_shape: tuple[int, int]
    offline: bool

    def new_folder(self) -> pathlib.Path:
        return pathlib.Path(tempfile.mkdtemp(dir=self.scratch))

    def python(self, *arguments: object, cache: pathlib.Path | None = None) -> Sample:
        """`cache` holds compiled code: a new folder makes a first run, and the same one again a second."""
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(cache or self.scratch / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
            **({"HF_HUB_OFFLINE": "1"} if self.offline else {}),
        }
        command, log = [sys.executable, *map(str, arguments)], self.scratch / "log"
        with log.open("w") as stream:
            started = time.perf_counter()
            process = subprocess.Popen(command, env=environment, stdout=stream, stderr=stream)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-3000:]}")
        return {"seconds": time.perf_counter() - started, "megabytes": usage.ru_maxrss / 1024}

    def run(self, function: str, *, cache: pathlib.Path | None = None, **arguments: object) -> Sample:
        """Call a function of `benchmarks.workers`."""
        result = self.scratch / "result.json"
        sample = self.python(
            "-m", "benchmarks.workers", function, json.dumps(arguments, default=str), result, cache=cache
        )
        return sample | json.loads(result.read_text())

    def command(self, *arguments: object, cache: pathlib.Path | None = None) -> Sample:
        """Run `cue-jax`."""
        return self.run("jax_side.command", arguments=list(map(str, arguments)), cache=cache)

    def in_turn(self, sides: Mapping[str, Callable[[], Sample]]) -> dict[str, list[Sample]]:
        """Alternating spreads a drift in the machine's speed over all sides."""
        rounds = [{name: side() for name, side in sides.items()} for _ in range(self.repeats)]
        return {name: [each[name] for each in rounds] for name in sides}

    def model(self, name: str, task: str = "snli") -> pathlib.Path:
        """The checkpoint with a seeded head for the task, for both sides to start from."""
        folder = self.scratch / f"{name.replace('/', '-')}-{task}"
        if not folder.exists():
            self.run("inputs.write_model", name=name, task=task, out=folder, offline=self.offline)
        return folder

    def table(self, task: str, source: str, rows: int | None = None, *, min_words: int = 0) -> pathlib.Path:
        """The first rows of one of a task's original files, as a plain CSV."""
        path = self.scratch / f"{pathlib.Path(source).stem}-{task}-{rows}-{min_words}.csv"
        if not path.exists():
            self.run(
                "inputs.write_table",
                source=self.data / task / source,
                task=task,
                rows=rows,
                min_words=min_words,
                out=path,
            )
        return path


def timing(samples: list[Sample], part: str | None = None) -> dict[str, Any]:
    """The times of the whole processes, or of a `part` that each timed itself, and the peak memory."""
    seconds = [each for sample in samples for each in (sample["parts"][part] if part else [sample["seconds"]])]
    peaks = {name: round(max(each[name] for each in samples)) for name in samples[0] if name.endswith("megabytes")}
    return {"seconds": [float(f"{each:.4g}") for each in seconds], **peaks}
