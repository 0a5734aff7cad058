"""Every training method on BERT-tiny, from a sample of SNLI to MultiNLI, with λ and the scale chosen on dev.

CUE_DATA_DIR=data cue-jax sweep --config results/snli_tiny/config.py --out runs/snli_tiny
"""

import dataclasses
import os
from collections.abc import Sequence

import cue_jax
from cue_jax import CME, ConfidenceHinge, Method


def get_config(
    data: str = "$CUE_DATA_DIR",
    model: str = "google/bert_uncased_L-2_H-128_A-2",
    max_rows: int | None = None,
    seeds: Sequence[int] = (0, 1, 2),
) -> cue_jax.Sweep:
    folder = os.path.expandvars(data)
    train, dev, test = (f"{folder}/snli/snli_1.0_{split}.jsonl" for split in ("train", "dev", "test"))
    mnli = f"{folder}/mnli/multinli_1.0_dev_matched.jsonl"
    config = dataclasses.replace(
        cue_jax.cme_recipe("snli"),
        model=model,
        data=cue_jax.Data(task="snli", train=train, dev=dev, test=test, ood=mnli, ood_dev=mnli, max_rows=max_rows),
        epochs=2,
        batches="mixed",
        dtype="float32",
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
    methods = {"Cross-entropy": Method()}
    methods |= {name: Method(objectives=objectives) for name, objectives in searches.items()}
    # The paper's other methods follow, with the smoothed mixups last.
    in_paper = cue_jax.cme_sweep(["snli"], ["bert"]).methods
    for name in sorted(in_paper, key=lambda name: "mixup, smoothed" in name):
        methods.setdefault(name, in_paper[name])
    return cue_jax.Sweep(settings={"snli, bert-tiny": config}, methods=methods, seeds=seeds)
