"""Measures scored splits and writes the results: the end of `train`, `calibrate` and `evaluate`."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.assessment import highlights
from cue_jax.data.examples import Examples, report_truncated
from cue_jax.data.writing import write_records
from cue_jax.devices import hosts
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.readout import RAW
from cue_jax.report.page import report_page
from cue_jax.report.results import Details, Results
from cue_jax.runs import run_folder
from cue_jax.statistics.abstention import rate_interval
from cue_jax.statistics.label_order import better_order
from cue_jax.statistics.summary import probabilities_of, summarise

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scored:
    """Labelled examples with their logits by method."""

    examples: Examples
    logits: Mapping[str, np.ndarray]
    truncated: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Scored":
        return Scored(
            self.examples[rows], {method: own[rows] for method, own in self.logits.items()}, self.truncated[rows]
        )


def encode(predictor: Predictor, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The features, and which rows were truncated."""
    tokenized, features = predictor.encode(examples.texts)
    report_truncated(int(tokenized.truncated.sum()), len(examples), examples.source, predictor.tokenizer.max_length)
    return features, tokenized.truncated


def score_logits(examples: Examples, logits: np.ndarray, calibration: Calibration) -> Scored:
    return Scored(examples, calibration.scaled(logits), np.zeros(len(examples), bool))


def label_order_warnings(examples: Examples, logits: np.ndarray) -> list[str]:
    found = better_order(logits.argmax(-1), examples.labels, logits.shape[-1]) if examples.labelled_by_number else None
    if found is None:
        return []
    label_map = ",".join(f"{label}={examples.classes[meant]}" for label, meant in enumerate(found[0]))
    accuracy = (logits.argmax(-1) == examples.labels).mean()
    message = (
        f"The labels may be numbered in another order than the model's: accuracy is "
        f"{accuracy:.0%}, and would be {found[1]:.0%} with --label-map '{label_map}'."
    )
    logger.warning("%s", message)
    return [message]


def assess(
    command: str,
    model: str,
    splits: Mapping[str, Scored],
    calibration: Calibration,
    predictor: Predictor | None,
    folder: epath.Path | None,
    *,
    seed: int,
    warnings: list[str] | None = None,
) -> Results:
    """With a predictor, the least sure test rows are explained. With a folder, the results are written to it."""
    probabilities = {name: probabilities_of(split.logits[calibration.method]) for name, split in splits.items()}
    metrics = {
        "format": run_folder.FORMAT,
        "command": command,
        "model": model,
        "calibration": calibration.to_json(),
        "warnings": warnings or [],
        "splits": {name: _measure(split, probabilities[name], calibration, seed) for name, split in splits.items()},
    }
    test = splits["test"]
    doubts = (
        []
        if predictor is None
        else highlights.least_sure(predictor, test.examples, probabilities["test"], test.logits[RAW])
    )
    details = Details(
        errors=highlights.confident_errors(test.examples, probabilities["test"]),
        doubts=doubts,
        doubt_words=highlights.doubt_words(doubts),
        risk_curves={
            name: highlights.risk_curve(probabilities[name], split.examples.labels) for name, split in splits.items()
        },
    )

    def write() -> None:
        assert folder is not None
        for name, split in splits.items() if command != "evaluate" else ():
            write_records(folder / run_folder.PREDICTIONS / f"{name}.jsonl", _records(split, probabilities[name]))
        files.write_text(folder / run_folder.REPORT, report_page(metrics, details))
        files.write_json(folder / run_folder.METRICS, metrics)

    if folder is not None:
        hosts.on_primary(write)
    return Results(metrics, None if folder is None else os.fspath(folder), details)


def _records(split: Scored, probabilities: np.ndarray) -> Iterator[dict[str, Any]]:
    examples, classes = split.examples, split.examples.classes
    for index, texts in enumerate(examples.texts):
        yield {
            "row": int(examples.rows[index]),
            "texts": texts,
            "true": classes[examples.labels[index]],
            "logits": split.logits[RAW][index].tolist(),
            "probabilities": dict(zip(classes, probabilities[index].round(8).tolist(), strict=True)),
        }


def _measure(split: Scored, probabilities: np.ndarray, calibration: Calibration, seed: int) -> dict[str, Any]:
    examples, labels = split.examples, split.examples.labels
    predicted, confidence = probabilities.argmax(-1), probabilities.max(-1)

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    measured: dict[str, Any] = {
        "source": examples.source,
        "n": len(labels),
        "skipped": sum(map(len, examples.skipped.values())),
        "skipped_by_reason": {reason: len(lines) for reason, lines in examples.skipped.items()},
        "truncated": int(split.truncated.sum()),
        "methods": summarise(split.logits, labels, seed),
        "accuracy_bounds": rate_interval(int((split.logits[RAW].argmax(-1) == labels).sum()), len(labels)),
        "by_class": {
            name: {
                "rows": int((labels == index).sum()),
                "predicted": int((predicted == index).sum()),
                "recall": mean(predicted[labels == index] == index),
                "precision": mean(labels[predicted == index] == index),
                "confidence": mean(confidence[predicted == index]),
            }
            for index, name in enumerate(examples.classes)
        },
    }
    for method, logits in split.logits.items():
        measured["methods"][method]["labels_kept"] = mean(logits.argmax(-1) == split.logits[RAW].argmax(-1))
    if calibration.abstention is not None:
        wrong = (predicted != labels)[~calibration.abstains(probabilities)]
        interval = rate_interval(int(wrong.sum()), len(wrong))
        measured["abstention"] = {
            "coverage": len(wrong) / len(labels),
            "error": mean(wrong),
            "error_interval": interval,
        }
    if calibration.label_sets is not None:
        members = calibration.label_sets.members(probabilities)
        measured["label_sets"] = {
            "coverage": mean(members[np.arange(len(labels)), labels]),
            "mean_size": mean(members.sum(-1)),
        }
    return measured
