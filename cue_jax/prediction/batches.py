"""Batches for a training loop of the user's own, with one text a row."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cue_jax.data.columns import Texts
from cue_jax.data.packing import Layout, Shape, round_up
from cue_jax.errors import require
from cue_jax.models.inputs import Batch
from cue_jax.notices import warn
from cue_jax.prediction.predictor import Predictor


def padded_batch(predictor: Predictor, rows: Sequence[Texts], labels: Sequence[Any], length: int | None) -> Batch:
    require(len(rows) == len(labels), f"There are {len(rows)} texts and {len(labels)} labels.")
    count, tokenizer = len(predictor.classes_for(rows[0])), predictor.network.tokenizer
    predictor.calibration.link.require_labels(np.asarray(labels), count)
    tokenized = tokenizer(rows)
    if cut := int(tokenized.truncated.sum()):
        warn(f"{cut:,} of the batch's {len(rows):,} rows were cut to {tokenizer.max_length} tokens.")
    longest, sequences = int(tokenized.lengths.max()), np.arange(tokenized.lengths.size)
    require(longest <= (length or longest), f"A text has {longest} tokens, more than the length of {length}.")
    layout = Layout(tokenized, sequences, sequences, Shape(len(sequences), length or round_up(longest, 8), 1))
    return jax.device_put(layout.batch(np.asarray(labels), len(rows)))
