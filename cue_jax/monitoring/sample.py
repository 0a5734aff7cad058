"""`to_label.csv`: a random sample of new rows, for a person to label.

It has the user's own columns, and nothing that shows the model's answer, which would sway whoever labels it.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cue_jax.data import review_files
from cue_jax.data.columns import Columns, columns_holding, columns_in_order, text_titles
from cue_jax.data.labels import with_class_names
from cue_jax.data.table import Table
from cue_jax.data.usual_titles import LABELS, LAYOUT_COLUMN, LOGITS_COLUMN, NOTE_COLUMN, ROW_COLUMN, key_of
from cue_jax.data.writing import fitted_to
from cue_jax.errors import listing
from cue_jax.monitoring.tally import NumberedRow

logger = logging.getLogger(__name__)

_LABEL_COLUMN = "label"
_RESERVED_COLUMNS = (*LABELS[0], ROW_COLUMN, LAYOUT_COLUMN, NOTE_COLUMN, LOGITS_COLUMN)
# How the keys of columns start that hold a model's answer: in anybody's file, and in one that `predict` wrote.
_ANSWERS = ("predicted", "prediction", "logits", "probabilities")
_ANSWERS_OF_PREDICT = ("label", "confidence", "abstain", "probability", "decision", "novelty", "reason", "mcdropout")


class _Sheet(NamedTuple):
    """The sampled rows, before anything is added to them."""

    header: Sequence[str]
    columns: Columns
    cells: Sequence[Sequence[Any]]


def sample_of_texts(table: Table, sample: Sequence[NumberedRow], group: str | None) -> Iterator[list[str]]:
    """The header and the rows to label. `group` is the title of a column that names their groups."""
    columns = columns_holding(table, [(entry.row.cells, entry.texts) for _, entry, _ in sample])
    names = [table.class_names.get(title, ()) for title in table.header]
    # A CSV file cannot list the names of the classes' numbers.
    cells = [list(map(with_class_names, fitted_to(table.header, entry.row.cells), names)) for _, entry, _ in sample]
    return _rows(_Sheet(table.header, columns, cells), sample, group, classes=())


def sample_of_logits(
    table: Table, sample: Sequence[NumberedRow], group: str | None, classes: Sequence[str]
) -> Iterator[list[str]]:
    """The same for saved logits, whose other columns are the table's. Each row takes its logits along."""
    numbers = {row.number for row in sample}
    own_cells = {number: row.cells for number, row in enumerate(table.rows()) if number in numbers}
    others = [index for index, title in enumerate(table.header) if key_of(title) not in ("text", "texts", "classes")]
    titles = text_titles(max(len(row.entry.texts) for row in sample))

    cells = []
    for number, entry, _ in sample:
        own = fitted_to(table.header, own_cells.get(number, ()))
        cells.append([*fitted_to(titles, entry.texts), *(own[index] for index in others)])
    header = [*titles, *(table.header[index] for index in others)]
    return _rows(_Sheet(header, columns_in_order(range(len(titles))), cells), sample, group, classes)


def _rows(
    sheet: _Sheet, sample: Sequence[NumberedRow], group: str | None, classes: Sequence[str]
) -> Iterator[list[str]]:
    kept = _without_answers(sheet)
    titles = review_files.distinct_titles(sheet.header, sheet.columns.of_texts, _RESERVED_COLUMNS)
    layout = sheet.columns.as_layout(titles, labels=(_LABEL_COLUMN,), classes=tuple(classes), group=group).as_cell()
    logits_title = [LOGITS_COLUMN] if classes else []
    yield review_files.escaped(
        [*(titles[index] for index in kept), _LABEL_COLUMN, ROW_COLUMN, *logits_title, LAYOUT_COLUMN]
    )
    for cells, (number, _, prediction) in zip(sheet.cells, sample, strict=True):
        logits = [review_files.veiled(prediction.logits)] if classes else []
        yield review_files.escaped([*(cells[index] for index in kept), "", number, *logits, layout])


def _without_answers(sheet: _Sheet) -> list[int]:
    keys = [key_of(title) for title in sheet.header]
    starts = (*_ANSWERS, *_ANSWERS_OF_PREDICT) if "abstain" in keys else _ANSWERS
    answers = [
        index for index, key in enumerate(keys) if key.startswith(starts) and index not in sheet.columns.of_texts
    ]
    if answers:
        titles = listing(sheet.header[index] for index in answers)
        logger.info("The sample leaves out the columns that show a model's answer: %s.", titles)
    return [index for index in range(len(keys)) if index not in answers]
