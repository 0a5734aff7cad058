"""Cross-entropy against the first-order CME that did best in BERT-tiny's search, on MiniLM.

CUE_DATA_DIR=data cue-jax sweep --config results/snli_minilm/config.py --out runs/snli_minilm
"""

import dataclasses
import pathlib
import runpy

import cue_jax


def get_config() -> cue_jax.Sweep:
    tiny = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "snli_tiny" / "config.py"))["get_config"]()
    (config,) = tiny.settings.values()
    config = dataclasses.replace(
        config,
        model="sentence-transformers/all-MiniLM-L6-v2",
        data=dataclasses.replace(config.data, max_rows=8000),
        epochs=1,
        learning_rate=1e-4,
    )
    best = cue_jax.CME(weight=0.005, scale="batch")
    methods = {"Cross-entropy": cue_jax.Method(), "CME": cue_jax.Method(objectives=[best])}
    return cue_jax.Sweep(settings={"snli, minilm": config}, methods=methods, seeds=(0,))
