"""A random sample of the answered rows, for a person to label and for `evaluate` to read."""

from collections.abc import Iterator, Sequence
from typing import Any

from cue_jax.data.column_names import LABELS, key_of
from cue_jax.data.table import Table
from cue_jax.data.writing import NOTE_COLUMN, ROW_COLUMN, fitted_to
from cue_jax.monitoring.tally import Numbered


def sample_rows(table: Table, answers: Sequence[Numbered]) -> Iterator[list[Any]]:
    """Without the model's answer, which would sway whoever labels them."""
    taken = {*map(key_of, LABELS[0]), key_of(ROW_COLUMN), key_of(NOTE_COLUMN)}
    yield [*(f"original_{name}" if key_of(name) in taken else name for name in table.header), "label", ROW_COLUMN]
    for number, entry, _ in answers:
        yield [*fitted_to(table.header, entry.row.cells), "", number]
