"""`fit` beside other ways to get a classifier from the same labelled rows, measured on each set's fresh rows.

    CUE_DATA_DIR=data python -m results.fit.run CONTENDERS SETS ROWS SEEDS
    CUE_DATA_DIR=data python -m results.fit.run fit,regression banking77,emotion 1500 0,1,2,3,4

Each draw adds a line to `draws.jsonl` beside this file, and one that is there is skipped. Only seed 0 is timed, so run
it on a quiet machine. With no arguments, it prints the means. The contender `setfit` needs `pip install setfit`.
"""

import collections
import itertools
import json
import logging
import os
import pathlib
import sys
from collections.abc import Sequence

import numpy as np

from benchmarks.workers.inputs import machine
from cue_jax.cli.process import tune_process
from cue_jax.models.links import SIGMOID, SOFTMAX
from cue_jax.prediction.predictions import Predictions
from cue_jax.records import Json
from results.calibrators.cases import MINILM
from results.fit.contenders import CONTENDERS, Task
from results.fit.sets import SETS, LabelledSet, Rows
from results.guarantee.run import current_commit

DRAWS = pathlib.Path(__file__).with_name("draws.jsonl")
_KEY = ("contender", "set", "rows", "seed")
_AVERAGED = ("accuracy", "nll", "answered", "finetuned", "seconds", "official_accuracy", "official_answered")
# The probability of a class that the labelled rows lack.
_LEAST_PROBABILITY = 1e-6


def measure(contender: str, labelled: LabelledSet, rows: int, seed: int, encoder: str = MINILM) -> dict[str, float]:
    task = Task(encoder, labelled.draw(rows, seed), SIGMOID if labelled.multi_label else SOFTMAX, seed)
    made = CONTENDERS[contender](task)

    def on(rows: Rows) -> dict[str, float]:
        predictions = made.predict([text for text, _ in rows])
        return (_multi_label if labelled.multi_label else _single_label)(predictions, rows)

    figures = on(labelled.fresh)
    if labelled.official:
        figures |= {f"official_{key}": value for key, value in on(labelled.official).items()}
    return figures | {"finetuned": made.finetuned} | ({"seconds": made.seconds} if seed == 0 else {})


def _single_label(predictions: Predictions, test: Rows) -> dict[str, float]:
    pairs = list(zip(predictions, (str(label) for _, label in test), strict=True))
    wrong = np.array([prediction.label != label for prediction, label in pairs])
    of_truth = np.array([prediction.probabilities.get(label, 0) for prediction, label in pairs])
    answered = np.array([not prediction.abstain for prediction in predictions])
    return {
        "accuracy": 1 - wrong.mean(),
        "nll": -np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean(),
        "answered": answered.mean(),
        "error": wrong[answered].sum() / max(answered.sum(), 1),
    }


def _multi_label(predictions: Predictions, test: Rows) -> dict[str, float]:
    """Micro-F1 stands for accuracy, and the share of true labels that get a yes for the share answered."""
    names = sorted({name for _, labels in test for name in labels} | set(predictions[0].probabilities))
    true = np.array([np.isin(names, labels) for _, labels in test])
    probabilities = np.array([[each.probabilities.get(name, 0) for name in names] for each in predictions])
    yes = np.array([[(each.decisions or {}).get(name) == "yes" for name in names] for each in predictions])
    likely = probabilities > 0.5
    return {
        "accuracy": 2 * (likely & true).sum() / (likely.sum() + true.sum()),
        "nll": -np.log(np.maximum(np.where(true, probabilities, 1 - probabilities), _LEAST_PROBABILITY)).mean(),
        "answered": (yes & true).sum() / true.sum(),
        "error": (yes & ~true).sum() / max(yes.sum(), 1),
    }


def stored(path: pathlib.Path = DRAWS) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def add_draws(
    data: pathlib.Path, draws: Sequence[tuple[str, str, int, int]], path: pathlib.Path = DRAWS, encoder: str = MINILM
) -> None:
    """Measure each contender, set, number of rows and seed that the file lacks."""
    for draw in draws:
        if draw in [tuple(line[key] for key in _KEY) for line in stored(path)]:
            continue
        contender, name, rows, seed = draw
        figures = measure(contender, SETS[name](data), rows, seed, encoder)
        line = dict(zip(_KEY, draw, strict=True)) | {key: round(float(value), 4) for key, value in figures.items()}
        line |= {"commit": current_commit(), "machine": machine()["description"]}
        with path.open("a") as file:
            print(json.dumps(line), file=file)


def means(lines: Sequence[Json]) -> dict[tuple[str, int, str], dict[str, float]]:
    """By set, number of rows and contender. The error is pooled over the draws' answers."""
    cells = collections.defaultdict(list)
    for line in lines:
        cells[line["set"], line["rows"], line["contender"]].append(line)
    table = {}
    for cell, draws in sorted(cells.items()):
        table[cell] = {"draws": float(len(draws))}
        for key in _AVERAGED:
            if values := [draw[key] for draw in draws if key in draw]:
                table[cell][key] = float(np.mean(values))
        if table[cell]["answered"]:
            errors, weights = zip(*((draw["error"], draw["answered"]) for draw in draws), strict=True)
            table[cell]["error"] = float(np.average(errors, weights=weights))
    return table


if __name__ == "__main__":
    tune_process()
    logging.disable(logging.WARNING)
    if sys.argv[1:]:
        contenders, sets, sizes, seeds = (argument.split(",") for argument in sys.argv[1:])
        wanted = itertools.product(contenders, sets, map(int, sizes), map(int, seeds))
        add_draws(pathlib.Path(os.environ["CUE_DATA_DIR"]), list(wanted))
    for cell, figures in means(stored()).items():
        print(*cell, *(f"{key} {value:.3f}" for key, value in figures.items()), sep="  ")
