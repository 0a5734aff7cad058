"""The checks and the reading that several commands start with."""

import collections
import logging
import os
from collections.abc import Iterator, Sequence

from etils import epath

from cue_jax import files
from cue_jax.data.columns import find_columns
from cue_jax.data.examples import Entry, Examples, entries, read_examples, report_skipped
from cue_jax.data.labels import named_classes
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import open_table
from cue_jax.data.table import Table
from cue_jax.data.writing import STANDARD_OUTPUT
from cue_jax.errors import listing, require
from cue_jax.models.weights import load_classifier
from cue_jax.prediction.predictor import Location
from cue_jax.runs import run_folder

logger = logging.getLogger(__name__)

_CHARACTERS_A_CHUNK = 2_000_000


def require_one_source(model: object, data: object, logits: object) -> None:
    require(data is None or logits is None, "Give --data or --logits, not both.")
    require(logits is not None or (model is not None and data is not None), "Give --model with --data, or --logits.")


def require_classifier(location: Location) -> None:
    checkpoint = location.require_checkpoint()
    reason = checkpoint.why_not_a_classifier()
    require(reason is None, f"{checkpoint.name} {reason}.")
    # Without a class name only the tensors tell, and a base model's made-up labels would be blamed first.
    if checkpoint.class_name is None:
        load_classifier(checkpoint)


def labelled_for(location: Location, data: files.PathLike, reading: ReadOptions) -> Examples:
    """The file's rows, with their labels matched to the model's."""
    require_classifier(location)
    checkpoint = location.require_checkpoint()
    classes = named_classes(checkpoint.labels, reading.label_map) if checkpoint.labels else None
    examples = read_examples(open_table(data, reading, labelled=True), reading, classes)
    warn_of_other_shape(location, examples.texts[0], examples.source)
    return examples


def warn_of_other_shape(location: Location, texts: Sequence[str], source: str) -> None:
    expected = location.calibration and location.calibration.texts_per_row
    if expected and {expected, len(texts)} == {1, 2}:
        kinds = {1: "single texts", 2: "pairs of texts"}
        logger.warning("%s was fitted on %s, but %s has %s.", location.name, kinds[expected], source, kinds[len(texts)])


def chunks(table: Table, reading: ReadOptions, size: int) -> Iterator[list[Entry]]:
    """Every row, a bounded number at a time. The rows that cannot be used are reported at the end."""
    skipped, total, characters = collections.defaultdict(list), 0, 0
    chunk: list[Entry] = []
    for entry in entries(table, find_columns(table, reading, labelled=False)):
        chunk.append(entry)
        total, characters = total + 1, characters + sum(map(len, entry.texts))
        if entry.problem:
            skipped[entry.problem].append(entry.row.line)
        if len(chunk) == size or characters > _CHARACTERS_A_CHUNK:
            yield chunk
            chunk, characters = [], 0
    require(total, f"{table.name} has a header but no rows.")
    report_skipped(table, skipped, total)
    if chunk:
        yield chunk


def output_path(out: files.PathLike, suffixes: Sequence[str], source: files.PathLike | None) -> epath.Path:
    """Refuses, before any work is done, a path that would replace the input or a part of a run or model."""
    path = files.as_path(out)
    if os.fspath(out) == STANDARD_OUTPUT:
        return path
    require(not path.is_dir(), f"--out {out} is a folder, and needs to be a file.")
    require(source is None or not files.are_same(out, source), f"--out {out} is the input file. Pick another name.")
    require(path.suffix.lower() in suffixes, f"--out {out} should end in one of {listing(suffixes)}.")
    require(not run_folder.owns(path), f"--out {out} would overwrite a part of a run or a model. Pick another name.")
    return path
