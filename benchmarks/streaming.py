"""The time and peak memory of `cue-jax predict`, as a whole process, on 20,000 and 200,000 rows. Linux only.

python -m benchmarks.streaming MODEL
"""

import csv
import itertools
import os
import pathlib
import subprocess
import sys
import tempfile
import time

from benchmarks.texts import reviews


def measure(model: str, rows: int, folder: pathlib.Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *zip(range(rows), itertools.cycle(reviews()))])
    command = [
        sys.executable,
        "-m",
        "cue_jax",
        "predict",
        "--model",
        model,
        "--data",
        f"{folder}/rows.csv",
        "--out",
        f"{folder}/out.jsonl",
    ]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("predict failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main(model: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measure(model, 5000, pathlib.Path(scratch))  # Fills the compilation cache.
        for rows in (1, 20_000, 200_000):
            seconds, megabytes = measure(model, rows, pathlib.Path(scratch))
            print(f"{rows:>7,} rows  {seconds:6.1f} s  {megabytes:5.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
