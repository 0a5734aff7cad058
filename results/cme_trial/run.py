"""A trial of CME by its paper's protocol on BERT-base, and of what its batches alone change on BERT-tiny.

    CUE_DATA_DIR=data python -m results.cme_trial.run WORK_FOLDER [bert-base | bert-tiny] [MOST_RUNS]
    python -m results.cme_trial.run --tables

Each run adds a line to runs.jsonl, and one that has its line is not run again. `--tables` prints the stored figures.

The plan for BERT-base was fixed before its first run. It has the paper's optimiser, λ, batches and choice of epoch,
and searches nothing. All three objectives get the same batches, so they differ only in the hinge. A method counts as a
gain if, on every seed, its test ECE is below cross-entropy's both raw and with a temperature, and its accuracy is no
more than half a point below. Whether right rows have the larger attributions is measured on dev.
"""

import dataclasses
import json
import os
import pathlib
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas
import scipy.stats

import cue_jax
from benchmarks.workers.inputs import machine
from cue_jax import files
from cue_jax.calibration.fitted import Calibration
from cue_jax.cli.process import keep_compiled_code, tune_process
from cue_jax.data.examples import Examples
from cue_jax.devices.mesh import Devices
from cue_jax.explanation.attribution import token_attributions
from cue_jax.metrics.single_label import point_estimates, top_label_reliability
from cue_jax.models.links import probabilities_of
from cue_jax.models.network import Network
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Json
from cue_jax.runs.migrations import CURRENT
from cue_jax.training.from_config import Splits, finetuned, read_splits
from cue_jax.training.training_log import read_log
from results.guarantee.run import current_commit

RUNS = pathlib.Path(__file__).with_name("runs.jsonl")


class Trial(NamedTuple):
    # By the method's name.
    configs: Mapping[str, cue_jax.Config]
    seeds: Sequence[int]
    # The size of the sample that is drawn from each of these splits.
    rows: Mapping[str, int]


def trials_for(folder: pathlib.Path) -> dict[str, Trial]:
    train, dev, test = (str(folder / f"snli/snli_1.0_{split}.jsonl") for split in ("train", "dev", "test"))
    mnli = str(folder / "mnli/multinli_1.0_dev_matched.jsonl")
    data = cue_jax.Data(task="snli", train=train, dev=dev, test=test, ood=mnli, ood_dev=mnli)
    paper = dataclasses.replace(cue_jax.cme_recipe("snli"), data=data, batches="similar_lengths", dtype="float32")
    objectives = {"Cross-entropy": cue_jax.CrossEntropy(), "CME": cue_jax.CME()}
    on_base = {
        name: dataclasses.replace(paper, objective=objective)
        for name, objective in (objectives | {"CME, released form": cue_jax.CME(released=True)}).items()
    }

    tiny = dataclasses.replace(paper, model="google/bert_uncased_L-2_H-128_A-2", epochs=2, learning_rate=3e-4)
    on_tiny = {}
    for name, objective in objectives.items():
        on_tiny[f"{name}, mixed lengths"] = dataclasses.replace(tiny, objective=objective, batches="mixed")
        on_tiny[f"{name}, similar lengths"] = dataclasses.replace(tiny, objective=objective)
    return {
        "bert-base": Trial(on_base, seeds=(0, 1), rows={"train": 8000, "dev": 1000, "test": 4921}),
        "bert-tiny": Trial(on_tiny, seeds=(0, 1, 2), rows={"dev": 4921}),
    }


def main(name: str, trial: Trial, work: pathlib.Path, out: pathlib.Path = RUNS, most_runs: int | None = None) -> None:
    done = {(run["trial"], run["method"], run["seed"]) for run in _stored(out)}
    waiting = [(method, seed) for seed in trial.seeds for method in trial.configs if (name, method, seed) not in done]
    splits = _sampled(read_splits(next(iter(trial.configs.values()))), trial.rows)
    for method, seed in waiting[:most_runs]:
        started = time.monotonic()
        config = dataclasses.replace(trial.configs[method], seed=seed)
        folder = files.as_path(work) / f"{name}-{list(trial.configs).index(method)}-{seed}"
        network = finetuned(config, "float32", splits, folder, Devices(), CURRENT)
        run = {"trial": name, "method": method, "seed": seed, "rows": {key: len(rows) for key, rows in splits.items()}}
        run |= _training(read_log(folder)) | _measured(network, splits)
        run |= {"minutes": (time.monotonic() - started) / 60}
        run |= {"commit": current_commit(), "machine": machine()["description"]}
        rounded = json.loads(json.dumps(run), parse_float=lambda figure: float(f"{float(figure):.5g}"))
        with out.open("a") as stream:
            stream.write(json.dumps(rounded) + "\n")


def tables(out: pathlib.Path = RUNS) -> str:
    """Each figure's mean and range over the seeds."""
    runs = pandas.json_normalize(_stored(out))
    figures = runs.filter(regex=r"^(test|ood|premise)\.|^(hinge|cross_entropy|temperature|minutes)$")
    by_method = figures.groupby([runs["trial"], runs["method"]], sort=False)
    return by_method.agg(lambda values: f"{values.mean():.4f} ({values.min():.4f}–{values.max():.4f})").T.to_string()


def auroc_at_equal_length(signal: np.ndarray, right: np.ndarray, lengths: np.ndarray) -> float:
    """The chance that a right row scores above a wrong one of as many tokens, a tie counting half."""
    same_length = lengths[right][:, None] == lengths[~right][None]
    leads = np.sign(signal[right][:, None] - signal[~right][None])
    return float((leads[same_length].mean() + 1) / 2)


def _stored(out: pathlib.Path) -> list[Json]:
    return [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []


def _sampled(splits: Splits, rows: Mapping[str, int]) -> Splits:
    """The same rows for every method and seed."""
    return {
        name: examples[np.sort(np.random.default_rng(0).permutation(len(examples))[: rows.get(name)])]
        for name, examples in splits.items()
    }


def _training(log: Sequence[Json]) -> Json:
    """Each epoch's dev loss, and the mean of each term of the training loss."""
    steps = [record for record in log if "cross_entropy" in record]
    terms = {name: float(np.mean([step.get(name, 0) for step in steps])) for name in ("cross_entropy", "hinge")}
    return {"dev_losses": [record["dev_loss"] for record in log if "dev_loss" in record], **terms}


def _measured(network: Network, splits: Splits) -> Json:
    dev_logits, premise = _premise(network, splits["dev"])
    temperature = float(cue_jax.search_temperature(dev_logits, splits["dev"].labels))
    measured: Json = {"temperature": temperature, "premise": premise}
    for name in ("test", "ood"):
        labels, logits = splits[name].labels, network.encode(splits[name].texts)[1].logits
        raw, scaled = point_estimates(logits, labels), point_estimates(logits / temperature, labels)
        measured[name] = {
            **{metric: raw[metric] for metric in ("accuracy", "ece", "nll")},
            **{f"{metric}_with_temperature": scaled[metric] for metric in ("ece", "nll")},
            "ece_noise_floor": top_label_reliability(logits / temperature, labels).noise_floor(),
        }
    return measured


def _premise(network: Network, rows: Examples) -> tuple[np.ndarray, Json]:
    """The logits, and how well each signal tells right rows from wrong ones. The norm is that for the gold label."""
    tokenized, evidence = network.encode(rows.texts)
    predictor = Predictor("", Calibration(classes=rows.classes), network)
    squares = np.square(token_attributions(predictor, tokenized, evidence, rows.labels))
    norms = np.sqrt(np.add.reduceat(squares, tokenized.bounds[:-1]))
    confidence = probabilities_of(evidence.logits).max(-1)
    right, lengths = evidence.logits.argmax(-1) == rows.labels, tokenized.lengths[:, 0]

    signals = {"confidence": confidence, "norm": norms, "score": norms * confidence}
    premise = {name: auroc_at_equal_length(signal, right, lengths) for name, signal in signals.items()}
    premise["norm_at_any_length"] = auroc_at_equal_length(norms, right, np.zeros(len(rows)))
    premise["rank_correlation_of_norm_and_length"] = float(scipy.stats.spearmanr(norms, lengths).statistic)
    return evidence.logits, premise


if __name__ == "__main__":
    if sys.argv[1] == "--tables":
        print(tables())
        sys.exit()
    tune_process()
    keep_compiled_code(several_hosts=False)
    trials = trials_for(pathlib.Path(os.environ["CUE_DATA_DIR"]))
    for trial_name in sys.argv[2:3] or trials:
        most = int(sys.argv[3]) if sys.argv[3:] else None
        main(trial_name, trials[trial_name], pathlib.Path(sys.argv[1]), most_runs=most)
