"""Whether the limit on risk holds on files with related rows or under a new mix of classes, and how much is answered.

    python -m results.guarantee.run WORK_FOLDER situations shifts
    CUE_DATA_DIR=data python -m results.guarantee.run WORK_FOLDER real

The first two parts are simulations, and need no data. The folder keeps the third's models and encoded rows. The
figures go beside this file.
"""

import concurrent.futures
import json
import logging
import multiprocessing
import os
import pathlib
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from benchmarks.workers.inputs import machine
from cue_jax import files
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.cli.process import tune_process
from cue_jax.metrics import intervals
from results.calibrators.cases import Cases
from results.guarantee import real_rows, simulations
from results.guarantee.simulations import KINDS, SHIFT_KINDS, SHIFTS
from results.guarantee.situations import SITUATIONS

HERE = pathlib.Path(__file__).parent
# How many files are drawn for each kind of classifier.
_DRAWS = {"one threshold": 100, "exact": 40, "per class": 40, "many classes": 20, "multi-label": 40}
_MAY_BREAK = 0.1
_FRESH_SEEDS = range(1000, 1150)
_SHIFT_DRAWS = {"one threshold": 100, "per class": 30, "label sets": 50, "multi-label": 60}

# By the table's line and column.
Table = dict[str, dict[str, dict[str, float]]]


def situations() -> Table:
    return _in_parallel(_situation, list(SITUATIONS), list(_DRAWS))


def shifts() -> Table:
    return _in_parallel(_shift, list(SHIFTS), list(_SHIFT_DRAWS))


def real(cases: Cases, sizes: Sequence[tuple[str, int]] = real_rows.SIZES, seeds: Sequence[int] = range(10)) -> Table:
    table: Table = {}
    for name, size in sizes:
        rows = real_rows.rows_of(cases, name)
        lines: dict[str, LabelledEvidence | None] = {f"{name}, {size}": None}
        if name == real_rows.TUTORIAL:
            lines[f"{name}, {size}, with twins"] = real_rows.rows_of(cases, name, ending="!")
        for line, twins in lines.items():
            table[line] = {
                column: real_rows.measured(rows, size, seeds, exact=column == "exact", twins=twins)
                for column in ("exact", "default")
            }
    return table


def store(part: str, table: Table, out: pathlib.Path = HERE) -> None:
    """Keep one part's figures, with the machine and the commit that measured them. The other parts stay."""
    path = files.as_path(out) / "figures.json"
    stored: Mapping[str, object] = json.loads(path.read_text()) if path.exists() else {}
    rounded = json.loads(json.dumps(table), parse_float=lambda figure: round(float(figure), 4))
    files.write_json(path, {**stored, part: {"machine": machine(), "commit": current_commit(), "figures": rounded}})


def current_commit() -> str:
    return subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=HERE, capture_output=True, text=True
    ).stdout.strip()


def _situation(name: str, kind: str) -> dict[str, float]:
    figures = simulations.calibrations(*SITUATIONS[name], KINDS[kind], range(_DRAWS[kind]))
    if figures["broken"] <= _MAY_BREAK:
        return figures
    # Among so many cells, some are above their share by chance. Fresh draws tell.
    again = simulations.calibrations(*SITUATIONS[name], KINDS[kind], _FRESH_SEEDS)
    return figures | {"draws_again": again["draws"], "broken_again": again["broken"]}


def _shift(name: str, kind: str) -> dict[str, float]:
    return simulations.shifts(SHIFTS[name], SHIFT_KINDS[kind], range(_SHIFT_DRAWS[kind]))


def _in_parallel(cell: Callable[[str, str], dict[str, float]], lines: list[str], columns: list[str]) -> Table:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=context, initializer=_start_worker) as pool:
        futures = {line: {column: pool.submit(cell, line, column) for column in columns} for line in lines}
        table = {}
        for line, by_column in futures.items():
            table[line] = {column: future.result() for column, future in by_column.items()}
            print(line, json.dumps(table[line]), flush=True)
    return table


def _start_worker() -> None:
    tune_process()
    logging.disable(logging.WARNING)
    # The report's bootstrap would take most of the time, and decides no rule.
    intervals.RESAMPLES = 50


if __name__ == "__main__":
    tune_process()
    work, *wanted = sys.argv[1:]
    parts: dict[str, Callable[[], Table]] = {
        "situations": situations,
        "shifts": shifts,
        "real": lambda: real(Cases(pathlib.Path(os.environ["CUE_DATA_DIR"]), pathlib.Path(work))),
    }
    for part in wanted:
        store(part, parts[part]())
