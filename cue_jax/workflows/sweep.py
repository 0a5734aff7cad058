"""`cue-jax sweep`: methods × settings × seeds, and the tables and figures that compare them."""

import dataclasses
import logging
from collections.abc import Set
from typing import Any

from cue_jax import files
from cue_jax.calibration.labelled_evidence import Signature
from cue_jax.calibration.model_selection import candidates_for, named_plugin
from cue_jax.devices import hosts
from cue_jax.devices.mesh import Devices
from cue_jax.devices.precision import AUTO, TrainingDtype
from cue_jax.errors import require
from cue_jax.runs import run_folder
from cue_jax.runs.identity import Identity
from cue_jax.spelling import flag
from cue_jax.sweeps.aggregation import summarize
from cue_jax.sweeps.cells import Cell, Finetune, Setting, assign_workers, list_work
from cue_jax.sweeps.config import Sweep
from cue_jax.sweeps.runner import Runner
from cue_jax.sweeps.tables import write_summary
from cue_jax.training.config import run_config

logger = logging.getLogger(__name__)


def sweep(
    config: Sweep | files.PathLike,
    out: files.PathLike,
    *,
    dry_run: bool = False,
    worker: int | None = None,
    workers: int = 1,
    dtype: TrainingDtype | None = None,
) -> dict[str, Any]:
    """Compare methods over seeds: run the cells that are not finished, and write the tables and figures.

    Args:
        config: A `Sweep`, a config file's path, or the name of a shipped one such as "sweep_cue".
        out: The sweep's folder. The same call again does what is left.
        dry_run: Only list the work. Nothing is trained or written.
        worker: With several workers: this one's number, from 0. It runs only its own share of the cells.
        workers: How many processes share the sweep and its folder. The last one to finish writes the tables.
        dtype: "auto", "float32" or "bfloat16", in place of each setting's own.

    Returns:
        What `sweep.json` holds. A dry run, and a worker that finishes before the others, give the cells under "work".

    Example:
        >>> import cue_jax
        >>> config = cue_jax.Config(model="my-model", data=cue_jax.Data(train="labelled.csv"))
        >>> sweep = cue_jax.Sweep(settings={"mine": config}, methods={"Plain": cue_jax.Method()}, seeds=(0, 1))
        >>> [cell["seed"] for cell in cue_jax.sweep(sweep, "runs/sweep", dry_run=True)["work"]]
        [0, 1]
    """
    require(
        workers > 0 and 0 <= (worker or 0) < workers,
        f"{flag('--worker')} must be from 0 to one below {flag('--workers')}.",
    )
    require(
        worker is not None or workers == 1 or dry_run,
        f"{flag('--workers')} needs {flag('--worker')}, this process's number from 0.",
    )
    if not isinstance(config, Sweep):
        config = run_config(config, Sweep)
    if dtype is not None:
        with_dtype = {name: dataclasses.replace(each, dtype=dtype) for name, each in config.settings.items()}
        config = dataclasses.replace(config, settings=with_dtype)
    folder = files.as_path(out)
    settings = [Setting(config, name, folder) for name in config.settings]
    experiments = [experiment for setting in settings for experiment in setting.experiments]
    worker_of = assign_workers(experiments, workers)
    if dry_run:
        return {"work": [item.to_json() for item in list_work(experiments, worker_of)]}

    for setting in settings:
        _check(setting)
    commits = {name: commit for setting in settings for name, commit in setting.start.commits.items()}
    inputs = [source for setting in settings for source in setting.config.data._sources]
    # All cells take what "auto" chose first, on whatever hardware they run, so that they can be compared.
    chosen: Identity = {"step_dtype": run_folder.step_dtype_for(out, AUTO)}
    # Workers hold the whole folder only to start it and to write the tables.
    with run_folder.claim(out, "sweep", chosen, inputs=inputs, waits=True, commits=commits):
        runner = Runner(Devices())

    share = {finetune for finetune, number in worker_of.items() if number == (worker or 0)}
    for setting in settings:
        _run_share(setting, share, runner)
    work = list_work(experiments, worker_of)
    if not all(item.done for item in work):
        return {"work": [item.to_json() for item in work]}

    summary = summarize(config, settings, str(runner.devices))
    with run_folder.claim(out, "sweep", {}, waits=True):
        hosts.on_primary(lambda: write_summary(folder, summary))
    return run_folder.with_format(summary.to_json())


def _check(setting: Setting) -> None:
    """Refuse bad data, a bad model, or a calibrator that cannot serve them, before anything is trained."""
    setting.fingerprints  # noqa: B018 (it reads the data and the model)
    dev = setting.splits["dev"]
    signature = Signature(classes=dev.classes, link=dev.link, texts_per_row=len(dev.texts[0]))
    for method in setting.sweep.methods.values():
        if method.calibrator:
            candidates_for(method.calibrator, signature, dev.groups, named_plugin(method.calibrator))


def _run_share(setting: Setting, share: Set[Finetune], runner: Runner) -> None:
    """Run the setting's trials and then its cells, as far as their fine-tunes are in this worker's share."""

    def run(method: str, cell: Cell) -> None:
        if cell.finetune not in share or cell.result() is not None:
            return
        with run_folder.locked(cell.finetune_folder, f"Wait for it, or give each process its own {flag('--worker')}."):
            logger.info("%s: %s, seed %d, %s.", setting.name, method, cell.seed, cell.finetune.objective)
            if cell.result() is None:  # Another process may have finished it just before the lock was taken.
                runner.run(cell)

    # Cells that share a fine-tuned model run together, so that it encodes the data once.
    by_finetune: dict[Finetune, list[tuple[str, Cell]]] = {}
    for experiment in setting.experiments:
        for trial in experiment.trials:
            run(experiment.name, trial)
        # There is no choice yet only if the search, and so every cell, is another worker's.
        if (objective := experiment.chosen_objective()) is not None:
            for cell in experiment.cells(objective):
                by_finetune.setdefault(cell.finetune, []).append((experiment.name, cell))
    for cells in by_finetune.values():
        for method, cell in cells:
            run(method, cell)
