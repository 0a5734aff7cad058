"""Two cells of CUE's Table 1 at full size, with its ablations: one fine-tune each, then five seeds.

CUE_DATA_DIR=data cue-jax sweep --config results/cue_cells/config.py --out runs/cue_cells
"""

import dataclasses
import os
import pathlib

import cue_jax


def get_config() -> cue_jax.Sweep:
    folder = pathlib.Path(os.environ["CUE_DATA_DIR"])
    # GLUE's validation split is CoLA's two dev files together.
    validation = pathlib.Path("runs/cola_validation.tsv")
    validation.parent.mkdir(exist_ok=True)
    validation.write_bytes(b"".join((folder / f"cola/{name}_domain_dev.tsv").read_bytes() for name in ("in", "out_of")))
    files = {
        ("cola", "bert"): (folder / "cola/in_domain_train.tsv", validation, validation),
        ("emotion", "distilbert"): tuple(folder / f"emotion/{name}.txt" for name in ("train", "val", "test")),
    }
    settings = {
        f"{task}, {backbone}": dataclasses.replace(
            cue_jax.cue_recipe(task, backbone),
            data=cue_jax.Data(task=task, train=str(train), dev=str(dev), test=str(test)),
            epochs=1,
        )
        for (task, backbone), (train, dev, test) in files.items()
    }
    table, ablations = (
        cue_jax.cue_sweep(["cola", "emotion"], ["bert", "distilbert"], ablations=flag) for flag in (False, True)
    )
    seeds = {name: 2 for name in ablations.methods if name.startswith("CUE, ")} | {"CUE, released recipe": 1}
    methods = {
        name: dataclasses.replace(method, max_seeds=seeds.get(name))
        for name, method in {**table.methods, **ablations.methods}.items()
        if name not in ("Label smoothing", "MC dropout")
    }
    return dataclasses.replace(table, settings=settings, methods=methods, one_finetune=True)
