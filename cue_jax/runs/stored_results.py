"""A run's results on disk: `metrics.json`, and the reported rows in `predictions/`, which can be measured again."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from etils import epath
from pydantic import Field, NonNegativeInt

from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.learning_curve import LearningCurve
from cue_jax.calibration.measurement import MultiLabelSplit, Outputs, SingleLabelSplit
from cue_jax.data.examples import Examples
from cue_jax.data.formats.json import records
from cue_jax.data.groups import count
from cue_jax.data.logit_examples import labelled_logits
from cue_jax.data.logits import SavedLogits, read_logits
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import open_file
from cue_jax.data.usual_titles import GROUP_COLUMN
from cue_jax.data.writing import write_records
from cue_jax.errors import require
from cue_jax.models.links import Link
from cue_jax.models.loading import tensor_files
from cue_jax.records import Json, Record, Schema, Share, check
from cue_jax.runs import run_folder
from cue_jax.runs.stored_calibration import calibration_json

_LOGITS_PREFIX = "logits/"
_CATEGORIES = "categories"


class FinetuningTrial(Record):
    """How the fine-tuned encoder did beside the frozen one, on rows that trained neither's scores."""

    kept: bool
    # Whether `finetune=True` decided that, and not the figures.
    forced: bool
    training_rows: int
    held_out_rows: int
    frozen_accuracy: float
    frozen_nll: float
    accuracy: float
    nll: float


class FitSummary(Record):
    """What `fit` tried."""

    finetuning: FinetuningTrial | None
    # Why there was no trial.
    untried: Literal["turned_off", "too_few_rows"] | None
    learning_curve: LearningCurve | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunMetrics:
    """What `metrics.json` holds."""

    command: str
    model: str
    calibration: Calibration
    warnings: Sequence[str]
    # The keys of the rules that the test rows set, whose measurements are therefore not held out.
    not_held_out: Sequence[str]
    # What the rule on risk would give at other limits.
    limits: Sequence[Record]
    # "test", and perhaps "ood".
    splits: Mapping[str, SingleLabelSplit | MultiLabelSplit]
    fit: FitSummary | None = None

    def to_json(self) -> Json:
        content = {
            "command": self.command,
            "model": self.model,
            "calibration": calibration_json(self.calibration),
            "warnings": list(self.warnings),
            "not_held_out": list(self.not_held_out),
            "limits": [line.to_json() for line in self.limits],
            "splits": {name: split.to_json() for name, split in self.splits.items()},
        }
        if self.fit is not None:
            content["fit"] = self.fit.to_json()
        return run_folder.with_format(content)


class _SplitSummary(Schema):
    source: str
    skipped_by_reason: dict[str, NonNegativeInt]


class _MetricsSummary(Schema):
    """The part of `metrics.json` that is read again."""

    model: str
    splits: Annotated[dict[Literal["test", "ood"], _SplitSummary], Field(min_length=1)]
    not_held_out: list[str]


class SavedRow(Schema):
    texts: list[str]
    probabilities: dict[str, Share]


class SavedSplits(NamedTuple):
    examples: dict[str, Examples]
    raw_logits: dict[str, np.ndarray]
    not_held_out: list[str]


def write_splits(run: epath.Path, splits: Mapping[str, Outputs]) -> None:
    for name, outputs in splits.items():
        write_records(_rows_path(run, name), _records(outputs))
        arrays = {_LOGITS_PREFIX + method: logits for method, logits in outputs.logits.items()}
        arrays["truncated"] = outputs.truncated
        if "novelty" in outputs.decisions:
            arrays["novelty"] = outputs.decisions["novelty"]
        tensor_files.write_tensors(_arrays_path(run, name), arrays)


def read_splits(run: epath.Path, link: Link) -> SavedSplits:
    summary = run_folder.read_versioned(run / run_folder.METRICS, _MetricsSummary)
    saved = SavedSplits({}, {}, summary.not_held_out)
    for name, split in summary.splits.items():
        rows = read_logits(_rows_path(run, name), ReadOptions(), announce=False)
        examples, saved.raw_logits[name] = labelled_logits(rows, ReadOptions(), link=link)
        # The run recorded its groups, if it had any.
        groups = examples.groups if GROUP_COLUMN in rows.table.header else np.arange(len(examples))
        skipped = {reason: range(left_out) for reason, left_out in split.skipped_by_reason.items()}
        saved.examples[name] = dataclasses.replace(
            examples,
            source=split.source,
            rows=np.array(rows.numbers),
            groups=groups,
            skipped=skipped,
            spellings={},
            table=None,
            categories=_categories(rows),
        )
    return saved


def read_origin(run: epath.Path) -> tuple[str, str] | None:
    """The names of the model that a finished run started from, and of its labelled rows."""
    if not (run / run_folder.METRICS).exists():
        return None
    summary = run_folder.read_versioned(run / run_folder.METRICS, _MetricsSummary)
    return summary.model, summary.splits["test"].source


def read_outputs(run: epath.Path, methods: Sequence[str], link: Link) -> dict[str, Outputs]:
    """Each split with every calibrator's logits, those of `methods` first. Its only decision is the "novelty"."""
    splits = {}
    for name, examples in read_splits(run, link).examples.items():
        path = _arrays_path(run, name)
        arrays = tensor_files.read_arrays(path)
        stored = [key.removeprefix(_LOGITS_PREFIX) for key in arrays if key.startswith(_LOGITS_PREFIX)]
        has_arrays = "truncated" in arrays and set(methods) <= set(stored)
        has_rows = all(len(values) == len(examples) for values in arrays.values())
        require(has_arrays and has_rows, f"{path} does not belong to this run's rows.")
        logits = {method: arrays[_LOGITS_PREFIX + method] for method in (*methods, *stored)}
        ood_scores = {"novelty": arrays["novelty"]} if "novelty" in arrays else {}
        splits[name] = Outputs(examples, logits, ood_scores, arrays["truncated"])
    return splits


def read_method(run: epath.Path, method: str, link: Link) -> dict[str, tuple[Examples, np.ndarray]]:
    """Each split's rows, with the logits of the raw model or of the calibrator in use."""
    if method != RAW and run_folder.conventions_of(run).stores_all_logits:
        splits = read_outputs(run, [method], link)
        return {name: (outputs.examples, outputs.logits[method]) for name, outputs in splits.items()}
    saved = read_splits(run, link)
    if method == RAW:
        return {name: (examples, saved.raw_logits[name]) for name, examples in saved.examples.items()}
    return {name: (examples, _logits_in_use(run, name, examples)) for name, examples in saved.examples.items()}


def saved_rows(run: epath.Path, split: str) -> Iterator[SavedRow]:
    """The texts and the calibrated probabilities of a split's rows, one row at a time."""
    path = _rows_path(run, split)
    for line, record in records(open_file(path, None), ReadOptions(), json.JSONDecoder()):
        yield check(record, SavedRow, f"{path}, line {line}")


def _categories(saved: SavedLogits) -> dict[str, dict[int, str]]:
    table = saved.table
    categories: dict[str, dict[int, str]] = {}
    if _CATEGORIES in table.header:
        column = table.header.index(_CATEGORIES)
        for number, (line, cells) in zip(saved.numbers, table.rows(), strict=True):
            for title, cell in check(cells[column], dict[str, str], table.place(line), _CATEGORIES).items():
                categories.setdefault(title, {})[number] = cell
    return categories


def _logits_in_use(run: epath.Path, split: str, examples: Examples) -> np.ndarray:
    """The logarithms of the stored probabilities, which have 8 decimals."""
    probabilities = [[row.probabilities.get(name) for name in examples.classes] for row in saved_rows(run, split)]
    require(
        len(probabilities) == len(examples) and not any(None in row for row in probabilities),
        f"{run}: the probabilities in {split}.jsonl do not belong to its rows.",
    )
    return np.log(np.maximum(np.array(probabilities), 5e-9))


def _rows_path(run: epath.Path, split: str) -> epath.Path:
    return run / run_folder.PREDICTIONS / f"{split}.jsonl"


def _arrays_path(run: epath.Path, split: str) -> epath.Path:
    return run / run_folder.PREDICTIONS / f"{split}.safetensors"


def _records(outputs: Outputs) -> Iterator[dict[str, object]]:
    examples = outputs.examples
    probabilities = outputs.decisions["probabilities"].round(8)
    has_groups = count(examples.groups) < len(examples)
    for index, texts in enumerate(examples.texts):
        number = int(examples.rows[index])
        optional: dict[str, object] = {GROUP_COLUMN: int(examples.groups[index])} if has_groups else {}
        if examples.categories:
            optional[_CATEGORIES] = {title: cells[number] for title, cells in examples.categories.items()}
        yield {
            "row": number,
            "texts": texts,
            "true": examples.link.named(examples.labels[index], examples.classes),
            "logits": outputs.logits[RAW][index].tolist(),
            "probabilities": dict(zip(examples.classes, probabilities[index].tolist(), strict=True)),
            **optional,
        }
