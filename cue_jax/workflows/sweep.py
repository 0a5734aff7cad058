"""`cue-jax sweep`: methods × settings × seeds, and the tables and figures that compare them."""

import logging
from collections.abc import Iterator
from typing import Any

from cue_jax import files
from cue_jax.calibration.plan import plan_for_rows
from cue_jax.config.loading import run_config
from cue_jax.config.sweep import Method, Sweep
from cue_jax.config.training import changed
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.methods.objective import Objective
from cue_jax.report.comparison import write_comparison
from cue_jax.runs import run_folder
from cue_jax.sweeps.cells import Cell, Runner, Setting
from cue_jax.sweeps.comparing import compare

logger = logging.getLogger(__name__)


def sweep(config: Sweep | files.PathLike, out: files.PathLike, *, dry_run: bool = False) -> dict[str, Any]:
    """Compare methods over seeds: run the cells that are not finished, and write the tables and figures.

    Args:
        config: A `Sweep`, a config file's path, or the name of a shipped one such as "sweep_cue".
        out: The sweep's folder. The same call again does what is left.
        dry_run: Only list the work. Nothing is trained or written.

    Returns:
        What `sweep.json` holds or, for a dry run, the cells under "work".

    Example:
        >>> import cue_jax
        >>> config = cue_jax.Config(model="my-model", data=cue_jax.Data(train="labelled.csv"))
        >>> plan = cue_jax.Sweep(settings={"mine": config}, methods={"Plain": cue_jax.Method()}, seeds=(0, 1))
        >>> [cell["seed"] for cell in cue_jax.sweep(plan, "runs/sweep", dry_run=True)["work"]]
        [0, 1]
    """
    plan = config if isinstance(config, Sweep) else run_config(config, Sweep)
    folder = files.as_path(out)
    settings = [Setting(name, own, folder) for name, own in plan.settings.items()]
    if dry_run:
        return {"work": [item for setting in settings for item in _work(plan, setting)]}
    for setting in settings:
        setting.fingerprints  # noqa: B018 (bad input should stop the sweep before it trains)
        for calibrator in filter(None, (method.calibrator for method in plan.methods.values())):
            plan_for_rows(calibrator, setting.splits["dev"])
    commits = {name: commit for setting in settings for name, commit in setting.start.commits.items()}
    with run_folder.claim(out, "sweep", {}, commits=commits):
        runner = Runner(Devices())
        measured = {setting.name: _run_setting(plan, setting, runner) for setting in settings}
        results = compare(plan, measured, str(runner.devices))
        hosts.on_primary(lambda: write_comparison(folder, results))
    return results


def _cell(plan: Sweep, setting: Setting, method: Method, objective: Objective, seed: int) -> Cell:
    finetune_seed = plan.seeds[0] if plan.one_finetune else seed
    return Cell(setting, method, objective, finetune_seed, seed if method.afterwards else finetune_seed)


def _cells(plan: Sweep, setting: Setting, method: Method, objective: Objective) -> list[Cell]:
    seeds = plan.seeds[:1] if plan.one_finetune and method.afterwards is None else plan.seeds[: method.max_seeds]
    return [_cell(plan, setting, method, objective, seed) for seed in seeds]


def _trials(plan: Sweep, setting: Setting, method: Method) -> list[Cell]:
    """The fine-tunes, with the first seed, that choose among the method's objectives."""
    several = len(method.objectives) > 1
    return [_cell(plan, setting, Method(), objective, plan.seeds[0]) for objective in method.objectives if several]


def _choose(plan: Sweep, method: Method, trials: list[dict[str, Any]]) -> Objective:
    """By dev ECE, among those that keep their accuracy: a model that has learnt nothing is well calibrated too."""
    dev = [trial["splits"]["dev"] for trial in trials]
    eligible = [
        index
        for index, own in enumerate(dev)
        if own["accuracy"] >= max(x["accuracy"] for x in dev) - plan.accuracy_margin
    ]
    return method.objectives[min(eligible, key=lambda index: dev[index]["ece"], default=0)]


def _run_setting(plan: Sweep, setting: Setting, runner: Runner) -> dict[str, Any]:
    def run(name: str, cell: Cell) -> dict[str, Any]:
        if (finished := cell.result()) is not None:
            return finished
        logger.info("%s: %s, seed %d, %s.", setting.name, name, cell.seed, objective_name(cell.objective))
        return runner.run(cell)

    methods: dict[str, Any] = {}
    cells: list[tuple[str, Cell]] = []
    for name, method in plan.methods.items():
        trials = [run(name, cell) for cell in _trials(plan, setting, method)]
        chosen = _choose(plan, method, trials)
        search = [
            {"objective": objective_name(objective), "chosen": objective == chosen, "trial": trial}
            for objective, trial in zip(method.objectives, trials, strict=False)
        ]
        methods[name] = {"objective": objective_name(chosen), "search": search, "cells": []}
        cells += [(name, cell) for cell in _cells(plan, setting, method, chosen)]
    # Cells that share a fine-tuned model run together, so that it encodes the data once.
    folders = list(dict.fromkeys(cell.finetune_folder for _, cell in cells))
    for name, cell in sorted(cells, key=lambda item: folders.index(item[1].finetune_folder)):
        methods[name]["cells"].append(run(name, cell))
    return methods


def _work(plan: Sweep, setting: Setting) -> Iterator[dict[str, Any]]:
    # A cell's name depends on the data, which a dry run of a new sweep has no need to fetch.
    started = run_folder.is_run(setting.out)
    for name, method in plan.methods.items():
        trials = _trials(plan, setting, method)
        results = [result for cell in trials if started and (result := cell.result()) is not None]
        settled = len(results) == len(trials)
        cells = _cells(plan, setting, method, _choose(plan, method, results if settled else []))
        for cell, known in [*((trial, True) for trial in trials), *((cell, settled) for cell in cells)]:
            yield {
                "setting": setting.name,
                "method": name,
                "objective": objective_name(cell.objective) if known else "the best on dev",
                "seed": cell.seed,
                "done": started and known and cell.result() is not None,
            }


def objective_name(objective: Objective) -> str:
    settings = changed(objective)
    return f"{settings.pop('kind')}({', '.join(f'{name}={value}' for name, value in settings.items())})"
