"""Tells rows with the same text, within a file and against what a model was trained on."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from cue_jax.data.columns import Texts
from cue_jax.data.examples import Examples
from cue_jax.notices import warn

TRAINED_ON = "a text that the model was trained on"


def _plain(row: Texts) -> str:
    """Case and spacing aside. Stored hashes are made from this, so it must not change."""
    return "\n".join(" ".join(text.casefold().split()) for text in row)


def text_groups(texts: Sequence[Texts]) -> np.ndarray:
    """A number for each row, which rows of the same text share. Saved logits may have no text to go by."""
    numbers: dict[object, int] = {}
    keys = (plain if (plain := _plain(row)).strip() else index for index, row in enumerate(texts))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def text_hashes(texts: Sequence[Texts]) -> np.ndarray:
    encoded = (_plain(row).encode(errors="surrogatepass") for row in texts)
    return np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in encoded), "<u8")


def fitted_hashes(texts: Sequence[Texts]) -> np.ndarray:
    """Of the distinct rows that have a text, which saved logits may not."""
    return np.unique(text_hashes([row for row in texts if _plain(row).strip()]))


def are_among(examples: Examples, hashes: np.ndarray) -> np.ndarray:
    return np.isin(text_hashes(examples.texts), hashes) if len(hashes) else np.zeros(len(examples), bool)


def without_training_rows(examples: Examples, seen: np.ndarray) -> Examples:
    """A model is too often right on the rows that are `seen`, so a guarantee from them would not hold."""
    if not seen.any():
        return examples
    warn(f"{_counted(examples, seen)} They are left out, as no calibration or guarantee can rest on them.")
    skipped = {**examples.skipped, TRAINED_ON: examples.rows[seen].tolist()}
    return dataclasses.replace(examples[np.flatnonzero(~seen)], skipped=skipped)


def warn_of_training_rows(examples: Examples, seen: np.ndarray) -> None:
    if seen.any():
        warn(f"{_counted(examples, seen)} They are kept, and make its figures look better than new rows would.")


def _counted(examples: Examples, seen: np.ndarray) -> str:
    return f"{examples.source}: the model was trained on {seen.sum():,} of these {len(seen):,} rows."
