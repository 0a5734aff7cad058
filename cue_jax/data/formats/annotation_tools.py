"""The exports of Label Studio, Prodigy and doccano, whose labels are not plain cells, and our own."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from cue_jax.data import review_files
from cue_jax.data.labels import (
    NO_LABEL,
    NOT_ACCEPTED,
    UNDECIDED,
    WHOLE,
    NoGold,
    PartlyTicked,
    are_nameless,
    label_key,
    label_text,
    negated,
    parse_label_map,
)
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import Row, Table, as_text
from cue_jax.data.usual_titles import LABEL_LISTS, LABELS, key_of
from cue_jax.errors import listing, require
from cue_jax.records import Json
from cue_jax.spelling import flag

_ANSWERS = {"accept", "reject", "ignore"}
# The keys under which Label Studio's controls keep an answer that is a label, and one that may be.
_CONTROLS = ("choices", "rating", "taxonomy")
_OTHER_CONTROLS = ("number", "selected", "text")

# The way through a taxonomy to an answer. Any other answer is a path of one step.
_Path = tuple[str, ...]


def as_plain_table(table: Table, options: ReadOptions, classes: Sequence[str], *, labelled: bool) -> Table:
    """A tool's export as a table with its labels in plain cells. Any other table is returned as it is."""
    if restored := review_files.as_written(table, options):
        return review_files.with_gaps_marked(restored) if labelled else restored
    header = list(table.header)
    if {"data", "annotations"} <= set(header):
        tasks = table.sample(header.index("data"))
        if tasks and all(isinstance(task, dict) for task in tasks):
            return _label_studio(table, options, labelled=labelled)
    if not labelled:
        return table
    if "answer" in header and {"label", "accept"} & set(header) and options.label_column != "answer":
        answers = {as_text(cell) for cell in table.sample(header.index("answer"))} - {""}
        if answers and answers <= _ANSWERS:
            return _prodigy(table, options, classes)
    if {"annotator", "annotation_id"} <= set(header):
        return _flat_label_studio(table)
    if {"id", "label"} <= set(header) and {"text", "data"} & set(header):
        # doccano gives a row that nobody has opened an empty list too, so that says no more than a blank does.
        return _with_cells(table, header.index("label"), lambda cell: None if cell == [] else cell)
    return table


def _with_cells(table: Table, column: int, change: Callable[[Any], Any]) -> Table:
    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            yield Row(line, [change(cell) if index == column else cell for index, cell in enumerate(cells)])

    return dataclasses.replace(table, rows=rows)


def _records(table: Table) -> Iterator[tuple[Row, Json]]:
    return ((row, dict(zip(table.header, row.cells, strict=False))) for row in table.rows())


def _label_studio(table: Table, options: ReadOptions, *, labelled: bool) -> Table:
    """A table with a column for each field of a task's data, and for each question that annotators answered."""
    fields: dict[str, None] = {}
    # Each question, with the control that asks it.
    questions: dict[str, str] = {}
    paths: set[_Path] = set()
    for _, task in _records(table):
        fields |= dict.fromkeys(_as_object(task["data"]))
        for annotation in _valid(task["annotations"]):
            for question, control, answer in _answers(annotation):
                questions[question] = control
                if control == "taxonomy":
                    paths.update(answer)
    kept = [name for name in table.header if name not in ("data", "annotations", *fields, *questions)]
    name_of = _path_names(paths)

    def rows() -> Iterator[Row]:
        for row, task in _records(table):
            data = _as_object(task["data"])
            annotations = _valid(task["annotations"])
            # A task that nobody has seen differs from one in which no label was ticked.
            unseen = NoGold(NO_LABEL) if labelled else None
            answers = [_consensus(annotations, question, name_of) if annotations else unseen for question in questions]
            yield Row(row.line, [*map(task.get, kept), *map(data.get, fields), *answers])

    # A label that was imported with the task gives way to the annotators'.
    header = [*kept, *(f"data.{name}" if name in questions else name for name in fields), *questions]
    label = _label_question(table, questions) if labelled and not options.label_column else None
    return dataclasses.replace(table, header=header, rows=rows, form="a Label Studio export", label_column=label)


def _label_question(table: Table, questions: dict[str, str]) -> str | None:
    """The question whose answers are the labels: the only one that can be, or the one with the most usual name."""
    asked = [question for question, control in questions.items() if control in _CONTROLS]
    likeliest = asked
    for names in (*LABELS, *LABEL_LISTS):
        if usual := [question for question in asked if key_of(question) in map(key_of, names)]:
            likeliest = usual
            break
    require(
        len(likeliest) == 1 or not questions,
        f"{table.name}: its annotators answered {listing(map(repr, questions))}. Name the question, or the imported "
        f"field, that holds the label with {flag('--label-column')}.",
    )
    return next(iter(likeliest), None)


def _valid(annotations: Any) -> list[Json]:
    """The annotations that count. One that is marked as the ground truth settles a disagreement."""
    made = [annotation for annotation in _objects(annotations) if not annotation.get("was_cancelled")]
    return [annotation for annotation in made if annotation.get("ground_truth")] or made


def _answers(annotation: Json) -> Iterator[tuple[str, str, list[_Path]]]:
    """Each result's question, the control that asked it, and what was chosen."""
    for result in _objects(annotation.get("result")):
        value = _as_object(result.get("value"))
        # A marked span has the text that it covers, which is no answer.
        controls = _CONTROLS if "start" in value else (*_CONTROLS, *_OTHER_CONTROLS)
        if control := next((key for key in controls if value.get(key) is not None), None):
            yield as_text(result.get("from_name")) or "label", control, _as_paths(value[control])


def _as_paths(chosen: Any) -> list[_Path]:
    answers = chosen if isinstance(chosen, list) else [chosen]
    paths = (answer if isinstance(answer, list) else [answer] for answer in answers)
    return [tuple(map(label_text, path)) for path in paths if path]


def _path_names(paths: Collection[_Path]) -> Callable[[_Path], str]:
    """What names a path: its last step, or all its steps if another of the `paths` ends in the same."""
    ends = collections.Counter(path[-1] for path in paths)
    return lambda path: " / ".join(path) if ends[path[-1]] > 1 else path[-1]


def _consensus(annotations: Sequence[Json], question: str, name_of: Callable[[_Path], str]) -> list[str] | NoGold:
    """The labels that the annotators agree on."""
    votes = []
    for annotation in annotations:
        names: set[str] = set()
        for asked, _, paths in _answers(annotation):
            if asked == question:
                names.update(map(name_of, paths))
        votes.append(sorted(names))
    ticked = [vote for vote in votes if vote]
    if not ticked:
        return []
    if ticked.count(ticked[0]) < len(ticked):
        return NoGold(UNDECIDED)
    return ticked[0] if len(ticked) == len(votes) else PartlyTicked(ticked[0])


def _flat_label_studio(table: Table) -> Table:
    """Label Studio's JSON-MIN or CSV export, with the paths through a taxonomy as choices."""
    for column in range(len(table.header)):
        if any(map(_taxonomy_paths, table.sample(column))):
            table = _with_taxonomy(table, column)
    return table


def _with_taxonomy(table: Table, column: int) -> Table:
    cells = (row.cells[column] for row in table.rows() if column < len(row.cells))
    name_of = _path_names({path for cell in cells for path in _taxonomy_paths(cell)})

    def as_choices(cell: Any) -> Any:
        names = list(map(name_of, _taxonomy_paths(cell)))
        return {"choices": names} if names else cell

    return _with_cells(table, column, as_choices)


def _taxonomy_paths(cell: Any) -> list[_Path]:
    if isinstance(cell, str) and cell.startswith('[{"taxonomy"'):
        with contextlib.suppress(ValueError):
            cell = json.loads(cell)
    return [path for result in _objects(cell) for path in _as_paths(result.get("taxonomy", []))]


def _prodigy(table: Table, options: ReadOptions, classes: Sequence[str]) -> Table:
    """A Prodigy export. A choice task has its label in `accept`; a binary one says in `answer` if `label` holds."""
    column = "accept" if "accept" in table.header else "label"
    if column == "label" and len(classes) != 2:
        asked = {(label_text(task.get("label")), task.get("answer")) for _, task in _records(table)}
        labels = sorted({label for label, _ in asked})
        require(
            all(answer != "reject" for _, answer in asked) or (len(labels) == 1 and not classes),
            f"{table.name} is a binary Prodigy export about {listing(labels)}. Among more than two classes, a "
            "rejected row has no known label, and the accepted rows alone are no fair sample. Export a choice task.",
        )

    class_keys = set(map(label_key, classes))
    mapped_keys = set(map(label_key, parse_label_map(options.label_map)))

    def option_name(chosen: Any, task: Json) -> Any:
        """An option's id where that is a name, and otherwise the text that the annotator saw."""
        identifier = label_text(chosen)
        shown = (option.get("text") for option in _objects(task.get("options")) if _has_id(option, identifier))
        text = label_text(next(shown, None))
        is_number = WHOLE.fullmatch(identifier)
        is_known = label_key(text) in class_keys | mapped_keys
        if not text or label_key(identifier) in mapped_keys:
            return chosen
        if label_key(identifier) in class_keys:
            return text if is_number and is_known else chosen
        # A model with no names has only numbers to go by.
        has_names = not (classes and are_nameless(classes))
        return text if is_known or (is_number and has_names) else chosen

    def gold(task: Json) -> Any:
        if task.get("answer") == "accept" and isinstance(task.get("accept"), list):
            return [option_name(chosen, task) for chosen in task["accept"]]
        if task.get("answer") == "accept":
            return task.get(column)
        if task.get("answer") == "reject" and column == "label":
            return negated(label_text(task.get(column)))
        return NoGold(NOT_ACCEPTED)

    def rows() -> Iterator[Row]:
        place = table.header.index(column)
        for row, task in _records(table):
            yield Row(row.line, [*row.cells[:place], gold(task), *row.cells[place + 1 :]])

    return dataclasses.replace(table, rows=rows, form="a Prodigy export", label_column=column)


def _has_id(option: Json, identifier: str) -> bool:
    return label_text(option.get("id")) == identifier


def _as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[Json]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
