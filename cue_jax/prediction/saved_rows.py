"""The texts and calibrated probabilities that a run keeps of its reported rows."""

import json
from collections.abc import Iterator

from etils import epath

from cue_jax.data.formats.json import records
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import open_source
from cue_jax.runs.run_folder import PREDICTIONS
from cue_jax.runs.schemas import SavedRow
from cue_jax.stored import check


def saved_rows(run: epath.Path, split: str) -> Iterator[SavedRow]:
    path = run / PREDICTIONS / f"{split}.jsonl"
    for line, record in records(open_source(path, None), ReadOptions(), json.JSONDecoder()):
        yield check(record, SavedRow, f"{path}, line {line}")
