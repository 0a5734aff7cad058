"""The models and the labelled rows that the calibrators are compared on."""

import csv
import dataclasses
import json
import pathlib
from collections.abc import Callable, Sized
from typing import NamedTuple

import numpy as np

import cue_jax
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.data.examples import Examples
from cue_jax.data.groups import copies
from cue_jax.models.evidence import Evidence
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import NetworkSource

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# Each row's text and label.
Labelled = list[tuple[str, str]]


class Case(NamedTuple):
    """A fine-tuned model, and rows that it was not trained on."""

    model: str
    rows: Labelled


@dataclasses.dataclass(frozen=True)
class Cases:
    """Makes each case from the files in `data`. The `work` folder keeps the models that it fine-tunes."""

    data: pathlib.Path
    work: pathlib.Path
    # It serves the sentiment cases as it is.
    sentiment_model: str = SST2
    # It is fine-tuned for each other case, by default on as many rows as the task says.
    backbone: str = MINILM
    training_rows: int | None = None

    def load(self, name: str) -> Case:
        if name in _SENTIMENT:
            return Case(self.sentiment_model, distinct(_SENTIMENT[name](self.data)))

        task = _TASKS[name]
        count = self.training_rows or task.training_rows
        rows = distinct(task.read(self.data, task.training_split))
        rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
        folder = self.work / f"minilm-{name}"
        if not (folder / "metrics.json").exists():
            training_file = write_csv(self.work / f"{name}-train.csv", rows[:count])
            data = cue_jax.Data(train=str(training_file), held_out=0.02)
            cue_jax.train(finetuning(self.backbone, data, task.learning_rate), folder)

        if not task.uses_spare_training_rows:
            rows = rows[:count]
        for split in task.other_splits:
            rows += task.read(self.data, split)
        return Case(str(folder / "model"), distinct(rows)[count:])


def encoded(case: Case, cache: pathlib.Path) -> LabelledEvidence:
    """The case's rows with their evidence. That does not depend on the split, so the `cache` file keeps it."""
    predictor = Predictor.open(case.model)
    source = NetworkSource.of(predictor)
    classes = predictor.calibration.classes
    texts = [(text,) for text, _ in case.rows]
    labels = np.array([classes.index(label) for _, label in case.rows])
    examples = Examples(cache.stem, texts, labels, np.arange(len(texts)), copies(texts), classes, skipped={})

    if not cache.exists():
        evidence = source.evidence(examples).evidence
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache, allow_pickle=False, logits=evidence.logits, **evidence.features)
    features = dict(np.load(cache))
    logits = features.pop("logits")
    evidence = Evidence(logits, features, source.network.head)
    return LabelledEvidence(examples, evidence, source.signature(examples), source.network.tokenizer(texts).truncated)


def draw(rows: Sized, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of `count` random rows, and those of all the others."""
    order = np.random.default_rng(seed).permutation(len(rows))
    return order[:count], order[count:]


def finetuning(model: str, data: cue_jax.Data, learning_rate: float) -> cue_jax.Config:
    return cue_jax.Config(
        model=model,
        data=data,
        epochs=3,
        keep="last",
        learning_rate=learning_rate,
        schedule="linear",
        warmup=0.1,
        guarantees=cue_jax.Guarantees(max_risk=None),
    )


def write_csv(path: pathlib.Path, rows: Labelled) -> pathlib.Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def clinc150(data: pathlib.Path, split: str) -> Labelled:
    splits = json.loads((data / "clinc150/data_full.json").read_text("utf-8-sig"))
    return [(text, label) for text, label in splits[split]]


def banking77(data: pathlib.Path, split: str) -> Labelled:
    _, *rows = csv.reader(_lines(data / f"banking77/{split}.csv"))
    return [(text, label) for text, label in rows]


def emotion(data: pathlib.Path, split: str) -> Labelled:
    return _ending_in_label(data / f"emotion/{split}.txt", ";")


def _cola(data: pathlib.Path, split: str) -> Labelled:
    rows = [line.split("\t") for line in _lines(data / f"cola/{split}.tsv")]
    return [(cells[3], cells[1]) for cells in rows]


def customer_reviews(data: pathlib.Path) -> Labelled:
    return _polar([(line[2:], line[0]) for line in _lines(data / "cr/custrev.all")], "0", "1")


def tweets(data: pathlib.Path) -> Labelled:
    texts = _lines(data / "tweeteval_sentiment/test_text.txt")
    labels = _lines(data / "tweeteval_sentiment/test_labels.txt")
    return _polar(list(zip(texts, labels, strict=True)), "0", "2")


def _financial(data: pathlib.Path) -> Labelled:
    return _polar(_ending_in_label(data / "financial_phrasebank/Sentences_50Agree.txt", "@"), "negative", "positive")


def _sst2(data: pathlib.Path) -> Labelled:
    return _polar(_ending_in_label(data / "sst2/dev.tsv", "\t"), "0", "1")


def _lines(path: pathlib.Path) -> list[str]:
    return path.read_text("utf-8-sig").rstrip("\n").split("\n")


def _ending_in_label(path: pathlib.Path, separator: str) -> Labelled:
    parts = [line.rpartition(separator) for line in _lines(path)]
    return [(text, label) for text, _, label in parts]


def _polar(rows: Labelled, negative: str, positive: str) -> Labelled:
    """The rows with one of these two labels, under the sentiment model's names for them."""
    names = {negative: "NEGATIVE", positive: "POSITIVE"}
    return [(text, names[label]) for text, label in rows if label in names]


def distinct(rows: Labelled) -> Labelled:
    """The first row with each text, so that no text is on both sides of a split."""
    rows = [(text.strip(), label) for text, label in rows if text.strip()]
    _, first_rows = np.unique(copies([(text,) for text, _ in rows]), return_index=True)
    return [rows[index] for index in first_rows]


class _Task(NamedTuple):
    read: Callable[[pathlib.Path, str], Labelled]
    training_split: str
    other_splits: tuple[str, ...]
    training_rows: int = 8000
    learning_rate: float = 1e-4
    # Whether the rest of the training split joins the case's rows.
    uses_spare_training_rows: bool = True


_SENTIMENT = {"cr": customer_reviews, "tweets": tweets, "financial": _financial, "sst2": _sst2}
_TASKS = {
    "banking77": _Task(banking77, "train", ("test",)),
    # Its dev and test files are large enough.
    "emotion": _Task(emotion, "train", ("val", "test"), uses_spare_training_rows=False),
    # At the usual rate, a new head of 150 classes is right on only three quarters of the validation rows.
    "clinc150": _Task(clinc150, "train", ("val", "test"), learning_rate=4e-4),
    "cola": _Task(_cola, "in_domain_train", ("in_domain_dev", "out_of_domain_dev"), training_rows=6000),
}
