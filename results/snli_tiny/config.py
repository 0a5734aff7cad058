"""Every training method on BERT-tiny, from a sample of SNLI to MultiNLI, with λ and the scale chosen on dev.

CUE_DATA_DIR=data cue-jax sweep --config results/snli_tiny/config.py --out runs/snli_tiny
"""

import dataclasses
import os

import cue_jax
from cue_jax import CME, ConfidenceHinge, Method


def get_config() -> cue_jax.Sweep:
    snli = os.path.expandvars("$CUE_DATA_DIR/snli/snli_1.0_{}.jsonl")
    mnli = os.path.expandvars("$CUE_DATA_DIR/mnli/multinli_1.0_dev_matched.jsonl")
    files = {name: snli.format(name) for name in ("train", "dev", "test")}
    config = dataclasses.replace(
        cue_jax.cme_recipe("snli"),
        model="google/bert_uncased_L-2_H-128_A-2",
        data=cue_jax.Data(task="snli", **files, ood=mnli, ood_dev=mnli),  # type: ignore[arg-type]
        epochs=2,
        learning_rate=3e-4,
    )
    searches: dict[str, list[cue_jax.Objective]] = {
        "CME": [
            CME(weight=0.05),
            CME(weight=1.0),
            CME(weight=0.05, scale="length"),
            CME(weight=0.005, scale="batch"),
            CME(weight=0.05, scale="batch"),
            CME(weight=0.05, scale="batch", second_order=True),
        ],
        "CME, smoothed": [CME(label_smoothing=0.1)],
        "CME, released form": [CME(weight=weight, released=True) for weight in (0.05, 1.0)],
        "Confidence hinge": [ConfidenceHinge(weight=weight) for weight in (0.005, 0.05, 0.15, 0.5)],
    }
    methods = {"Cross-entropy": Method(), **{name: Method(objectives=own) for name, own in searches.items()}}
    others = {name: own for name, own in cue_jax.cme_sweep(["snli"], ["bert"]).methods.items() if name not in methods}
    methods |= sorted(others.items(), key=lambda item: "mixup, smoothed" in item[0])
    return cue_jax.Sweep(settings={"snli, bert-tiny": config}, methods=methods, seeds=(0, 1, 2))
