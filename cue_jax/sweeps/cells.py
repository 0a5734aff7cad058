"""A sweep's cells: which there are, where each is kept, and which worker runs it.

A *setting* is a task and a backbone. An *experiment* is one method in one setting, and has a *cell* for each seed.
Cells that differ only after fine-tuning share one *fine-tune*. A cell is finished once it has its `result.json`.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from etils import epath

from cue_jax import files
from cue_jax.devices import hosts
from cue_jax.devices.precision import FLOAT32, Dtype
from cue_jax.errors import InputError
from cue_jax.methods.objective import Objective
from cue_jax.metrics.reliability import BINS
from cue_jax.models.loading.checkpoint import Checkpoint
from cue_jax.notices import warn
from cue_jax.runs import identity, run_folder
from cue_jax.runs.identity import changed, digest
from cue_jax.runs.migrations import Conventions
from cue_jax.sweeps.config import Method, Sweep
from cue_jax.sweeps.results import CellResult, SplitResult, WorkItem
from cue_jax.training import from_config
from cue_jax.training.config import Config

_RESULT_FILE = "result.json"
_NOT_FINETUNING = (
    *identity.FREE_TO_CHANGE,
    "plugin",
    "calibrator",
    "guarantees",
    "dtype",
    "bins",
    "cautious_temperature",
)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One setting of the sweep in the folder `out`. Its data and model are read when they are first needed."""

    sweep: Sweep
    name: str
    out: epath.Path

    @functools.cached_property
    def config(self) -> Config:
        return from_config.as_begun(self.sweep.settings[self.name], self.out)

    @property
    def slug(self) -> str:
        return _slug(self.name)

    @property
    def experiments(self) -> list["Experiment"]:
        return [Experiment(self, name, method) for name, method in self.sweep.methods.items()]

    @functools.cached_property
    def conventions(self) -> Conventions:
        return run_folder.conventions_of(self.out)

    @property
    def step_dtype(self) -> Dtype:
        return run_folder.step_dtype_for(self.out, self.config.dtype)

    @functools.cached_property
    def splits(self) -> from_config.Splits:
        return from_config.read_splits(self.config, self.conventions)

    @functools.cached_property
    def start(self) -> Checkpoint:
        return from_config.starting_checkpoint(self.config, self.conventions)

    @functools.cached_property
    def fingerprints(self) -> dict[str, object]:
        model = identity.of_checkpoint(self.start, self.conventions)
        return {"data": identity.of_splits(self.splits), **model}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A method in a setting: one row of a table."""

    setting: Setting
    name: str
    method: Method

    @property
    def trials(self) -> list["Cell"]:
        """The plain fine-tunes, with the first seed, that choose among the method's objectives if it has several."""
        if len(self.method.objectives) == 1:
            return []
        seed = self.setting.sweep.seeds[0]
        return [Cell(self.setting, Method(), objective, seed) for objective in self.method.objectives]

    def chosen_objective(self) -> Objective | None:
        """The objective that the method uses, or None until all its trials are finished."""
        results = [trial.result() for trial in self.trials]
        dev = [result.splits["dev"] for result in results if result is not None]
        if len(dev) < len(results):
            return None
        return self.method.objectives[_best_trial(dev, self.setting.sweep.accuracy_margin) if dev else 0]

    def cells(self, objective: Objective) -> list["Cell"]:
        sweep = self.setting.sweep
        seeds = sweep.seeds[: self.method.max_seeds]
        if sweep.one_finetune and self.method.afterwards is None:
            seeds = sweep.seeds[:1]  # Further seeds would have nothing to vary.
        return [Cell(self.setting, self.method, objective, seed) for seed in seeds]


class Finetune(NamedTuple):
    """What tells one fine-tune from another, without reading any data."""

    setting: str
    objective: str
    seed: int


@dataclasses.dataclass(frozen=True)
class Cell:
    """An experiment with one seed. Its folders are named by what decides the result, so none is ever stale."""

    setting: Setting
    method: Method
    objective: Objective
    seed: int

    @property
    def finetune(self) -> Finetune:
        sweep = self.setting.sweep
        seed = sweep.seeds[0] if sweep.one_finetune else self.seed
        return Finetune(self.setting.name, objective_name(self.objective), seed)

    @property
    def config(self) -> Config:
        return dataclasses.replace(self.setting.config, objective=self.objective, plugin=None, seed=self.finetune.seed)

    @property
    def finetune_folder(self) -> epath.Path:
        finetuning = {name: value for name, value in changed(self.config).items() if name not in _NOT_FINETUNING}
        # "auto" is the same as float32 wherever it chose that.
        if self.setting.step_dtype != FLOAT32:
            finetuning["dtype"] = self.config.dtype
        kind = _slug(type(self.objective).__name__)
        name = f"{kind}-seed-{self.finetune.seed}-{digest([finetuning, self.setting.fingerprints])}"
        return self.setting.out / "cells" / self.setting.slug / name

    @property
    def folder(self) -> epath.Path:
        if (calibrator := self.method.calibrator) is not None:
            kind = getattr(calibrator, "name", str(calibrator))
            name = f"{_slug(kind)}-{digest(changed(calibrator))}"
        elif (afterwards := self.method.afterwards) is not None:
            name = f"{_slug(type(afterwards).__name__)}-seed-{self.seed}-{digest(changed(afterwards))}"
        else:
            name = "temperature" if self.method.temperature else "raw"
        if self.config.bins != BINS:
            name += f"-{self.config.bins}-bins"
        return self.finetune_folder / name

    def result(self) -> CellResult | None:
        """The stored result, or None if the cell is not finished."""
        # The folder's name depends on the data, which a dry run of a new sweep has no need to fetch.
        if not run_folder.is_run(self.setting.out):
            return None
        path = self.folder / _RESULT_FILE
        if not hosts.primary_says(path.exists()):
            return None
        try:
            return run_folder.read_versioned(path, CellResult)
        except InputError as error:
            raise InputError(f"{error} Without that file, the same command runs its cell again.") from error

    def finish(self, result: CellResult) -> None:
        files.write_json(self.folder / _RESULT_FILE, run_folder.with_format(result.to_json()))
        files.remove(self.folder / "checkpoints")


def model_of_cell(folder: epath.Path) -> epath.Path | None:
    """The fine-tuned model of a cell's folder or of its fine-tune's, or None for any other path."""
    is_cell = folder.is_dir() and (folder / _RESULT_FILE).exists()
    model = (folder.parent if is_cell else folder) / run_folder.MODEL
    if model.parts[-4:-3] != ("cells",) or not model.is_dir():
        return None
    if is_cell:
        warn(
            f"A sweep keeps no calibrator, so {folder} stands for its model as that was fine-tuned.",
            kind="cell_without_calibrator",
        )
    return model


def objective_name(objective: Objective) -> str:
    """The objective as a call with the arguments that are not at their defaults, such as "CME(weight=1.0)"."""
    arguments = changed(objective)
    kind = arguments.pop("kind")
    listed = ", ".join(f"{name}={value}" for name, value in arguments.items())
    return f"{kind}({listed})"


def assign_workers(experiments: Sequence[Experiment], workers: int) -> dict[Finetune, int]:
    """The worker of each fine-tune that the sweep may need: the costliest lot first, to the least loaded worker.

    It follows from the config alone, so workers need no lock and no word with each other, which a bucket could not
    give them. A search stays with the seeds that wait for its choice, so nobody waits for another worker.
    """
    lots: list[_Lot] = []
    for experiment in experiments:
        for lot in _lots_of(experiment):
            lots = _joined(lots, lot)

    loads = [0] * min(workers, len(lots))
    worker_of: dict[Finetune, int] = {}
    for lot in sorted(lots, key=lambda lot: -lot.cost):
        worker = loads.index(min(loads))
        loads[worker] += lot.cost
        worker_of |= dict.fromkeys(lot.finetunes, worker)
    return worker_of


def list_work(experiments: Sequence[Experiment], worker_of: Mapping[Finetune, int]) -> list[WorkItem]:
    """Every trial and cell, with its worker and whether it is finished."""

    def item(method: str, cell: Cell, *, awaits_search: bool = False) -> WorkItem:
        return WorkItem(
            setting=cell.setting.name,
            method=method,
            objective="the best on dev" if awaits_search else cell.finetune.objective,
            seed=cell.seed,
            worker=worker_of[cell.finetune],
            done=not awaits_search and cell.result() is not None,
        )

    work = []
    for experiment in experiments:
        chosen = experiment.chosen_objective()
        cells = experiment.cells(chosen or experiment.method.objectives[0])
        work += [item(experiment.name, trial) for trial in experiment.trials]
        work += [item(experiment.name, cell, awaits_search=chosen is None) for cell in cells]
    return work


def _best_trial(dev: Sequence[SplitResult], accuracy_margin: float) -> int:
    """The position of the trial with the least ECE, among those within the margin of the best accuracy.

    Without the margin, a model that has learnt nothing could win, as it is well calibrated too.
    """
    least_accuracy = max(trial.accuracy for trial in dev) - accuracy_margin
    eligible = [position for position, trial in enumerate(dev) if trial.accuracy >= least_accuracy]
    return min(eligible, key=lambda position: dev[position].ece, default=0)


class _Lot(NamedTuple):
    """Fine-tunes that must go to one worker."""

    finetunes: set[Finetune]
    # About how many of them will be trained.
    cost: int


def _lots_of(experiment: Experiment) -> list[_Lot]:
    objectives = experiment.method.objectives
    cells = experiment.cells(objectives[0])
    if not experiment.trials:
        return [_Lot({cell.finetune}, cost=1) for cell in cells]
    possible = {cell.finetune for objective in objectives for cell in experiment.cells(objective)}
    trained = {cell.finetune for cell in experiment.trials + cells}
    return [_Lot(possible, cost=len(trained))]


def _joined(lots: Sequence[_Lot], new: _Lot) -> list[_Lot]:
    """The lots with a new one, which takes in those that share a fine-tune with it."""
    apart = []
    for lot in lots:
        if lot.finetunes & new.finetunes:
            new = _Lot(new.finetunes | lot.finetunes, max(new.cost, lot.cost))
        else:
            apart.append(lot)
    return [*apart, new]


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or digest(name)
