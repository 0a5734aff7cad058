"""Cells of CUE's Table 1 at full size, with the probe beside temperature scaling and CUE.

    CUE_DATA_DIR=data python -m results.cue_cells.run WORK_FOLDER [CELL ...]

A cell, such as cola-bert, is a sweep with one fine-tune. Its figures and tables go in a folder beside this file.
"""

import dataclasses
import os
import pathlib
import shutil
import sys
from collections.abc import Mapping

import cue_jax
from cue_jax.cli.process import tune_process

HERE = pathlib.Path(__file__).parent
EPOCHS = {
    "cola-distilbert": 3,
    "cola-bert": 3,
    "cola-roberta": 3,
    "cola-albert": 3,
    "emotion-distilbert": 1,
    "goemotions-distilbert": 1,
    "cola-bert-ablations": 3,
}
# Each would take about as long again as the rest of the cell.
LEFT_OUT = ("Label smoothing", "MC dropout")


def main(plans: Mapping[str, cue_jax.Sweep], work: pathlib.Path, out: pathlib.Path = HERE) -> None:
    """Run each cell's sweep in the `work` folder, and copy its results into `out`."""
    for cell, plan in plans.items():
        cue_jax.sweep(plan, work / cell)
        (out / cell).mkdir(parents=True, exist_ok=True)
        for name in ("sweep.json", "tables.md", f"figures/{cell.removesuffix('-ablations')}-dimension-removal.png"):
            shutil.copy(work / cell / name, out / cell)


def sweep_for(cell: str, data: pathlib.Path, work: pathlib.Path) -> cue_jax.Sweep:
    task, backbone, *ablations = cell.split("-")
    table = cue_jax.cue_sweep([task], [backbone], ablations=bool(ablations))
    ((setting, config),) = table.settings.items()
    # Keeping the last epoch leaves dev to the calibrators.
    config = dataclasses.replace(config, data=_data_for(task, data / task, work), epochs=EPOCHS[cell], keep="last")
    config = dataclasses.replace(config, dtype="float32")
    if ablations:
        return dataclasses.replace(table, settings={setting: config}, seeds=range(2), one_finetune=True)

    # As in the paper's code, and in the other results here. Its text has nine.
    config = dataclasses.replace(config, bins=10)
    methods = {name: table.methods[name] for name in ("Fine-tuned", "Temperature")}
    methods |= {"Probe": cue_jax.Method(calibrator="probe"), "Default calibrator": cue_jax.Method(calibrator="auto")}
    methods |= {name: method for name, method in table.methods.items() if name not in LEFT_OUT}
    for name, method in methods.items():
        if name.startswith("CUE,"):
            methods[name] = dataclasses.replace(method, max_seeds=1)
    # A plug-in's seed hardly matters, and on the larger training sets each one takes minutes.
    seeds = range(3 if task == "cola" else 1)
    return dataclasses.replace(table, settings={setting: config}, methods=methods, seeds=seeds, one_finetune=True)


def _data_for(task: str, folder: pathlib.Path, work: pathlib.Path) -> cue_jax.Data:
    if task == "cola":
        # GLUE's validation split is CoLA's two dev files together.
        dev_files = [folder / "in_domain_dev.tsv", folder / "out_of_domain_dev.tsv"]
        work.mkdir(parents=True, exist_ok=True)
        dev = test = work / "cola_validation.tsv"
        dev.write_bytes(b"".join(file.read_bytes() for file in dev_files))
        train = folder / "in_domain_train.tsv"
    else:
        names = ("train.txt", "val.txt", "test.txt") if task == "emotion" else ("train.tsv", "dev.tsv", "test.tsv")
        train, dev, test = (folder / name for name in names)
    return cue_jax.Data(task=task, train=str(train), dev=str(dev), test=str(test))


if __name__ == "__main__":
    tune_process()
    data = pathlib.Path(os.environ["CUE_DATA_DIR"])
    work = pathlib.Path(sys.argv[1])
    main({cell: sweep_for(cell, data, work) for cell in sys.argv[2:] or EPOCHS}, work)
