"""Cells of CUE's Table 1 at full size, with the probe beside temperature scaling and CUE.

    CUE_DATA_DIR=data python -m results.cue_cells.run WORK_FOLDER [CELL ...]

A cell, such as cola-bert, is a sweep with one fine-tune. Its figures and tables go in a folder beside this file.
"""

import dataclasses
import os
import pathlib
import shutil
import sys

import cue_jax
from cue_jax.cli.process import tune_process

EPOCHS = {
    "cola-distilbert": 3,
    "cola-bert": 3,
    "cola-roberta": 3,
    "cola-albert": 3,
    "emotion-distilbert": 1,
    "goemotions-distilbert": 1,
}
WITH_ABLATIONS = ("cola-bert", "emotion-distilbert")
# Each would take about as long again as the rest of the cell.
LEFT_OUT = ("Label smoothing", "MC dropout")


def data_for(task: str, work: pathlib.Path) -> cue_jax.Data:
    folder = pathlib.Path(os.environ["CUE_DATA_DIR"]) / task
    if task == "cola":
        # GLUE's validation split is CoLA's two dev files together.
        validation = work / "cola_validation.tsv"
        validation.write_bytes(b"".join((folder / f"{name}_domain_dev.tsv").read_bytes() for name in ("in", "out_of")))
        train, dev, test = folder / "in_domain_train.tsv", validation, validation
    else:
        names = ("train.txt", "val.txt", "test.txt") if task == "emotion" else ("train.tsv", "dev.tsv", "test.tsv")
        train, dev, test = (folder / name for name in names)
    return cue_jax.Data(task=task, train=str(train), dev=str(dev), test=str(test))


def plan_for(cell: str, work: pathlib.Path) -> cue_jax.Sweep:
    task, backbone = cell.split("-")
    table = cue_jax.cue_sweep([task], [backbone])
    ((name, config),) = table.settings.items()
    # Keeping the last epoch leaves dev to the calibrators.
    config = dataclasses.replace(config, data=data_for(task, work), epochs=EPOCHS[cell], keep="last")
    methods = {name: table.methods[name] for name in ("Fine-tuned", "Temperature")}
    methods |= {"Probe": cue_jax.Method(calibrator="probe"), "Default calibrator": cue_jax.Method(calibrator="auto")}
    methods |= {name: method for name, method in table.methods.items() if name not in LEFT_OUT}
    if cell in WITH_ABLATIONS:
        methods |= cue_jax.cue_sweep([task], [backbone], ablations=True).methods
    methods |= {name: dataclasses.replace(own, max_seeds=1) for name, own in methods.items() if name.startswith("CUE,")}
    # A plug-in's seed hardly matters, and on the larger training sets each one takes minutes.
    seeds = range(3 if task == "cola" else 1)
    return dataclasses.replace(table, settings={name: config}, methods=methods, seeds=seeds, one_finetune=True)


def main(folder: str, *cells: str) -> None:
    tune_process()
    work = pathlib.Path(folder)
    work.mkdir(parents=True, exist_ok=True)
    for cell in cells or EPOCHS:
        cue_jax.sweep(plan_for(cell, work), work / cell)
        kept = pathlib.Path(__file__).parent / cell
        kept.mkdir(exist_ok=True)
        for name in ("sweep.json", "tables.md", f"figures/{cell}-dimension-removal.png"):
            shutil.copy(work / cell / name, kept)


if __name__ == "__main__":
    main(*sys.argv[1:])
