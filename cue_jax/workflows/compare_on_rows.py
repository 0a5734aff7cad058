"""`cue-jax compare` with rows: it runs both models on those that fitted neither."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from cue_jax.calibration.audit import Terms, limit_of
from cue_jax.calibration.head_to_head import advice, head_to_head, head_to_head_by_slice
from cue_jax.calibration.slice_metrics import Decided
from cue_jax.data.examples import Examples
from cue_jax.data.label_matching import named_classes
from cue_jax.data.labels import NoGold, label_key, label_text, parse_label_map
from cue_jax.data.logit_examples import column_order
from cue_jax.data.logits import read_logits
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, open_tables
from cue_jax.data.slices import By, slices_of, slices_of_table
from cue_jax.data.table import Table, is_blank, simplified
from cue_jax.data.unfit_rows import report_fitted_rows, without_sampled_answers
from cue_jax.data.usual_titles import LABEL_LISTS, LABELS, key_of
from cue_jax.errors import listing, require
from cue_jax.metrics.paired import measure_logits
from cue_jax.models.links import SIGMOID, Link
from cue_jax.notices import kept_warnings, warn
from cue_jax.prediction.changes import changes_from, decisions_of
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import (
    LogitsSource,
    NetworkSource,
    Source,
    fresh_rows,
    read_examples,
    read_for_model,
    read_labelled,
)
from cue_jax.prediction.streaming import predict_rows
from cue_jax.report.changes import ChangeReport
from cue_jax.report.comparison import ComparedRun, Comparison, OnFreshRows
from cue_jax.runs.identity import logits_fingerprint
from cue_jax.spelling import flag

# The probability that a model is taken to give to a class that only the other one has.
_UNKNOWN_CLASS = 1e-6


class FreshRows(NamedTuple):
    """The rows as the user gave them: texts, or each model's saved logits."""

    data: Rows
    logits: tuple[Rows, Rows] | None
    labels: Any
    reading: ReadOptions
    by: By

    @classmethod
    def of(
        cls, data: Rows, logits: Rows, second_logits: Rows, labels: Any, reading: ReadOptions, by: By
    ) -> "FreshRows | None":
        """None if the user gave no rows."""
        require(data is None or logits is None, f"Give {flag('--data')} or {flag('--logits')}, not both.")
        require(second_logits is None or logits is not None, f"{flag('--second-logits')} needs {flag('--logits')}.")
        if data is None and logits is None:
            require(not by and labels is None, f"{flag('--by')} and labels need rows. Pass {flag('--data')}.")
            return None
        both = None if logits is None else (logits, logits if second_logits is None else second_logits)
        return cls(data, both, labels, reading, by)


def compare_on_rows(first: Predictor, second: Predictor, rows: FreshRows, seed: int) -> Comparison | ChangeReport:
    classes = [named_classes(each.calibration.classes, rows.reading.label_map) for each in (first, second)]
    all_classes = _all_classes((first.name, second.name), *classes)
    if not _has_labels(rows, all_classes):
        return _changes(first, second, rows)

    examples, sources = _read(first, second, rows, all_classes)
    examples = without_sampled_answers(examples)
    for predictor, source in zip((first, second), sources, strict=True):
        examples = fresh_rows(examples, source, predictor)
    columns = slices_of(examples, rows.by)

    first_logits, first_decided = _run(first, sources[0], examples, classes[0])
    second_logits, second_decided = _run(second, sources[1], examples, classes[1])
    split = measure_logits(examples, first_logits, second_logits, seed)
    terms = Terms.of(examples)
    measured = head_to_head(first_decided, second_decided, terms, seed)
    return Comparison(
        link=examples.link,
        first=_compared(first),
        second=_compared(second),
        identity={
            "first": logits_fingerprint(first_logits),
            "second": logits_fingerprint(second_logits),
            "data": examples.fingerprint(),
        },
        splits={"test": split},
        fresh=OnFreshRows(
            whole=measured,
            advice=advice(first_decided, second_decided, measured, split.differences["nll"]),
            slices=head_to_head_by_slice(first_decided, second_decided, columns, terms, seed),
            passed_over=terms.passed_over,
            limit=limit_of(second.calibration) or limit_of(first.calibration),
        ),
        warnings=kept_warnings(),
    )


def _compared(predictor: Predictor) -> ComparedRun:
    return ComparedRun(predictor.name, predictor.calibration.method)


def _all_classes(names: Sequence[str], first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """The first model's classes, and then any that only the second has, as after a new kind of row has come up."""
    first_keys, second_keys = set(map(simplified, first)), set(map(simplified, second))
    shared = first_keys & second_keys
    require(
        len(shared) >= max(min(len(first), len(second)) / 2, min(len(first), 2)),
        f"The models have different classes: {names[0]} has {listing(first)}, and {names[1]} has {listing(second)}. "
        f"{flag('--label-map')} names those of a model that only numbers them.",
    )
    if unshared := [name for name in (*first, *second) if simplified(name) not in shared]:
        warn(
            f"Only one of the models has {listing(map(repr, unshared))}. The other is wrong on such rows, and its log "
            "loss there is large only by convention.",
            kind="classes_not_shared",
            classes=unshared,
        )
    return (*first, *(name for name in second if simplified(name) not in first_keys))


def _has_labels(rows: FreshRows, classes: Sequence[str]) -> bool:
    if rows.labels is not None or rows.reading.label_column:
        return True
    if rows.logits is not None:
        saved = read_logits(rows.logits[0], rows.reading, known=classes, announce=False)
        return any(label is not None and not isinstance(label, NoGold) for label in saved.labels)
    names = [*classes, *parse_label_map(rows.reading.label_map)]
    return any(_holds_labels(table, names) for table in open_tables(rows.data, rows.reading, labelled=False))


def _holds_labels(table: Table, classes: Sequence[str]) -> bool:
    """Whether a column is plainly the label's. One such as `category` has to hold a class's name or number."""
    keys = [key_of(title) for title in table.header]
    if table.label_column or (classes and set(map(key_of, classes)) <= set(keys)):
        return True
    known = {*map(label_key, classes), *map(str, range(len(classes)))}
    for index, key in enumerate(keys):
        cells = table.sample(index)
        if key in map(key_of, (*LABELS[0], *LABEL_LISTS[0])) and not is_blank(cells):
            return True
        if key in map(key_of, itertools.chain(*LABELS)) and any(label_key(label_text(cell)) in known for cell in cells):
            return True
    return False


def _read(
    first: Predictor, second: Predictor, rows: FreshRows, classes: Sequence[str]
) -> tuple[Examples, tuple[Source, Source]]:
    """The labelled rows, and the source of each model's evidence."""
    reading = rows.reading
    if rows.logits is None:
        if len(classes) == len(first.calibration.classes):
            examples = read_for_model(first, rows.data, rows.labels, reading)
        else:
            examples = read_examples(rows.data, rows.labels, reading, first.calibration.link, classes)
        second.warn_of_other_shape(examples.texts[0], examples.source)
        second.network.require_shape(examples.texts[0])
        return examples, (NetworkSource.of(first), NetworkSource.of(second))

    examples, first_source = read_labelled(first, None, rows.logits[0], rows.labels, reading, multi_label=False)
    own = second.calibration
    saved = read_logits(rows.logits[1], reading, known=own.classes, announce=False)
    second.require_serves_logits(saved.logits.shape[1])
    _require_as_many_rows(len(examples.understood), len(saved.logits))
    logits = saved.logits[:, column_order(own.classes, saved, reading)]
    require(
        len(classes) == len(examples.classes),
        f"{second.name} has classes that {first.name} lacks, and the labels come with the first logits. Swap the two.",
    )
    return examples, (first_source, LogitsSource(np.arange(len(logits)), logits, own.spreads_leftover))


def _require_as_many_rows(first: int, second: int) -> None:
    require(
        first == second,
        f"{flag('--logits')} has {first:,} rows and {flag('--second-logits')} has {second:,}. They have to be the same "
        "rows, in the same order.",
    )


def _run(predictor: Predictor, source: Source, examples: Examples, own: Sequence[str]) -> tuple[np.ndarray, Decided]:
    """The model's calibrated logits for the examples' classes, and its decisions among its `own`."""
    calibration, link = predictor.calibration, examples.link
    rows = source.evidence(examples, calibration.features)
    rows.warn_of_truncation()
    logits = calibration.logits(rows.evidence)
    decisions = calibration.decide_from(logits, calibration.ood_scores(rows.evidence))
    if examples.multiple_choice or tuple(own) == examples.classes:
        return logits, Decided(calibration, decisions, examples.labels, examples.groups)

    keys = [simplified(name) for name in examples.classes]
    places = np.array([keys.index(simplified(name)) for name in own])
    if link == SIGMOID:
        labels = examples.labels[:, places]
    else:
        # A class that it lacks gets a number that it never predicts.
        own_numbers = np.full(len(keys), -1)
        own_numbers[places] = np.arange(len(places))
        labels = own_numbers[examples.labels]
    return _widened(logits, places, len(keys), link), Decided(calibration, decisions, labels, examples.groups)


def _widened(logits: np.ndarray, places: np.ndarray, classes: int, link: Link) -> np.ndarray:
    widened = np.full((len(logits), classes), np.log(_UNKNOWN_CLASS), np.float32)
    widened[:, places] = logits if link == SIGMOID else scipy.special.log_softmax(logits, -1)
    return widened


def _changes(first: Predictor, second: Predictor, rows: FreshRows) -> ChangeReport:
    first_logits, second_logits = rows.logits or (None, None)
    before = predict_rows(first, rows.data, first_logits, rows.reading)
    table = before.saved_table or before.table
    columns = slices_of_table(table, rows.by)
    decisions = decisions_of(before.rows, first.fitted_on)

    after = predict_rows(second, rows.data, second_logits, rows.reading)
    if second_logits is not None:
        saved = read_logits(second_logits, rows.reading, known=second.calibration.classes, announce=False)
        _require_as_many_rows(len(decisions), len(saved.logits))
    changes = changes_from(decisions, after.rows, second.fitted_on)
    usable_rows = int(changes.is_compared.sum()) + changes.fitted_rows
    require(usable_rows, f"{table.name} has no usable row.")
    report_fitted_rows(table.name, changes.fitted_rows, usable_rows, f"{first.name} or {second.name}")
    return ChangeReport(
        link=first.calibration.link,
        first=_compared(first),
        second=_compared(second),
        identity=dict.fromkeys(("first", "second"), changes.fingerprint()),
        changes=changes,
        slices=columns,
        warnings=kept_warnings(),
    )
