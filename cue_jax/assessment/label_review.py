"""Every row of a labelled file, with the likeliest labelling errors first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from cue_jax.assessment.scoring import Scored
from cue_jax.calibration.calibrator import Context, fit_calibrator
from cue_jax.calibration.evidence import LabelledEvidence
from cue_jax.calibration.state import RAW, Calibration
from cue_jax.data.examples import Examples
from cue_jax.data.repeats import TRAINED_ON, are_among
from cue_jax.data.table import Row, Table
from cue_jax.data.writing import NOTE_COLUMN, ROW_COLUMN, fitted_to, write_rows
from cue_jax.devices import hosts
from cue_jax.runs import run_folder
from cue_jax.statistics.summary import probabilities_of

_ADDED = ("cue_label_probability", "cue_suggested_label", "cue_suggested_probability", NOTE_COLUMN, ROW_COLUMN)


def cross_fitted(calibration: Calibration, parts: Sequence[LabelledEvidence], seed: int) -> np.ndarray:
    """Probabilities for the parts end to end. The first fitted the calibrator, so a fit on the second scores it."""
    if not _learns_from_labels(calibration):
        return probabilities_of(np.concatenate([part.evidence.logits for part in parts]), calibration.link)
    fitted, others = calibration.calibrators[calibration.method], parts[1]
    swapped = fit_calibrator(fitted.calibrator, others, Context(seed, others.groups, calibration.of_choices))
    logits = [swapped.logits(parts[0].evidence), *(fitted.logits(part.evidence) for part in parts[1:])]
    return probabilities_of(np.concatenate(logits), calibration.link)


def unswayed(calibration: Calibration, scored: Scored, trained_on: np.ndarray | None) -> np.ndarray:
    """The probabilities in use, but the raw ones where a row fitted the calibrator, and NaN where it trained."""
    method = calibration.method if _learns_from_labels(calibration) else RAW
    probabilities, examples = probabilities_of(scored.logits[method], calibration.link), scored.examples
    if calibration.kept is not None and calibration.kept.fitted_on is not None:
        has_fitted = are_among(examples, calibration.kept.fitted_on)
        probabilities[has_fitted] = probabilities_of(scored.logits[RAW], calibration.link)[has_fitted]
    if trained_on is not None:
        probabilities[are_among(examples, trained_on)] = np.nan
    return probabilities


def _learns_from_labels(calibration: Calibration) -> bool:
    """A temperature or a plug-in knows no more than the classifier of which label is right, and would add noise."""
    return calibration.method in calibration.other_calibrators


def is_wanted(folder: epath.Path) -> bool:
    """A file that is there stays, as someone may be correcting labels in it."""
    return not hosts.primary_says((folder / run_folder.LABEL_REVIEW).exists())


def write_review(folder: epath.Path, examples: Examples, probabilities: np.ndarray) -> None:
    hosts.on_primary(lambda: write_rows(folder / run_folder.LABEL_REVIEW, _rows(examples, probabilities)))


def _rows(examples: Examples, probabilities: np.ndarray) -> Iterator[list[Any]]:
    table = examples.table if examples.table and examples.table.header else _as_table(examples)
    # A reviewed file may be reviewed again.
    kept = [index for index, name in enumerate(table.header) if name not in _ADDED]
    left = dict(enumerate(table.rows()) if table is examples.table else ((row.line, row) for row in table.rows()))

    def cells(row: Row) -> list[Any]:
        own = fitted_to(table.header, row.cells)
        return [own[index] for index in kept]

    yield [*(table.header[index] for index in kept), *_ADDED]
    link = examples.link
    of_label, decided = link.of_truth(probabilities, examples.labels), link.decide(probabilities)
    for index in np.lexsort((examples.rows, of_label))[: np.isfinite(of_label).sum()]:
        number, best = int(examples.rows[index]), decided["label"][index]
        scores = (
            float(f"{of_label[index]:.4g}"),
            link.in_words(best, examples.classes),
            round(decided["confidence"][index], 4),
        )
        yield [
            *cells(left.pop(number)),
            *scores,
            "the model disagrees" * bool(np.any(best != examples.labels[index])),
            number,
        ]
    reasons = {line: reason for reason, lines in examples.skipped.items() if reason != TRAINED_ON for line in lines}
    for number, row in left.items():
        further = [cell for cell in row.cells[len(table.header) :] if cell]
        note = f"not ranked: {reasons.get(row.line, TRAINED_ON)}" + f"; further cells: {further}" * bool(further)
        yield [*cells(row), "", "", "", note, number]


def _as_table(examples: Examples) -> Table:
    """For rows that came with no columns of their own. A row's line is its number."""
    count = max(map(len, examples.texts))
    header = ["text", "text_pair"][:count] if count < 3 else ["text", *(f"choice{own}" for own in range(count - 1))]
    described = enumerate(zip(examples.rows.tolist(), examples.texts, strict=True))
    rows = [Row(row, [*fitted_to(header, texts), examples.label_of(index)]) for index, (row, texts) in described]
    return Table(examples.source, [*header, "label"], rows.__iter__)
