"""Whether training steps in bfloat16 cost accuracy or log loss, and whether CME's attributions stay as they are.

    CUE_DATA_DIR=data python -m results.precision.run WORK_FOLDER

Every model is measured on dev, in float32. The result goes beside this file.
"""

import dataclasses
import os
import pathlib
import sys
from collections.abc import Sequence

import numpy as np
import scipy.stats

import cue_jax
from benchmarks.workers.inputs import machine
from cue_jax import files
from cue_jax.calibration.fitted import Calibration
from cue_jax.cli.process import keep_compiled_code, tune_process
from cue_jax.data.examples import Examples
from cue_jax.devices.mesh import Devices
from cue_jax.devices.precision import BFLOAT16, FLOAT32
from cue_jax.explanation.attribution import token_attributions
from cue_jax.metrics.single_label import point_estimates
from cue_jax.models.network import Network
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Json
from cue_jax.runs.migrations import CURRENT
from cue_jax.training.from_config import finetuned, read_splits
from results.guarantee.run import current_commit

HERE = pathlib.Path(__file__).parent
_ATTRIBUTED_ROWS = 300


def config_for(data: pathlib.Path) -> cue_jax.Config:
    train, dev, test = (str(data / "emotion" / name) for name in ("train.txt", "val.txt", "test.txt"))
    return cue_jax.Config(
        model="sentence-transformers/all-MiniLM-L6-v2",
        data=cue_jax.Data(task="emotion", train=train, dev=dev, test=test, max_rows=2000),
        objective=cue_jax.CME(),
        batches="mixed",
        epochs=2,
        keep="last",
        learning_rate=2e-4,
        schedule="linear",
        warmup=0.1,
    )


def main(config: cue_jax.Config, work: pathlib.Path, out: pathlib.Path = HERE, seeds: Sequence[int] = range(3)) -> None:
    splits = read_splits(config)
    dev = splits["dev"]
    # The last epoch is kept, so the rows that training validates on decide nothing.
    splits = {**splits, "dev": dev[np.arange(32)]}
    runs: dict[str, list[Json]] = {FLOAT32: [], BFLOAT16: []}
    attributions = []
    for seed in seeds:
        for dtype in (FLOAT32, BFLOAT16):
            folder = files.as_path(work) / f"{dtype}-{seed}"
            network = finetuned(dataclasses.replace(config, seed=seed), dtype, splits, folder, Devices(), CURRENT)
            metrics = point_estimates(network.encode(dev.texts)[1].logits, dev.labels)
            runs[dtype].append({name: metrics[name] for name in ("accuracy", "nll")})
            print(dtype, seed, runs[dtype][-1], flush=True)
        attributions.append(_agreement(network, dev[np.arange(min(len(dev), _ATTRIBUTED_ROWS))]))
    provenance = {"format": 1, "commit": current_commit(), "machine": machine()["description"]}
    figures = {"dev_rows": len(dev), "runs": runs, "attributions": attributions}
    files.write_json(files.as_path(out) / "figures.json", provenance | figures)


def _agreement(network: Network, rows: Examples) -> Json:
    """How one model's attributions in bfloat16 compare with those in float32. CME's hinge ranks rows by their norms."""
    by_dtype = []
    for dtype in (FLOAT32, BFLOAT16):
        in_dtype = dataclasses.replace(network, dtype=dtype)
        tokenized, evidence = in_dtype.encode(rows.texts)
        predictor = Predictor("", Calibration(classes=rows.classes), in_dtype)
        by_dtype.append(token_attributions(predictor, tokenized, evidence, rows.labels))
    exact, rough = by_dtype

    def row_sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, tokenized.bounds[:-1])

    exact_norms, rough_norms = np.sqrt(row_sums(exact**2)), np.sqrt(row_sums(rough**2))
    cosines = row_sums(exact * rough) / (exact_norms * rough_norms)
    return {
        "median_cosine": float(np.median(cosines)),
        "least_cosine": float(cosines.min()),
        "rank_correlation_of_norms": float(scipy.stats.spearmanr(exact_norms, rough_norms).statistic),
    }


if __name__ == "__main__":
    tune_process()
    keep_compiled_code(several_hosts=False)
    main(config_for(pathlib.Path(os.environ["CUE_DATA_DIR"])), pathlib.Path(sys.argv[1]))
