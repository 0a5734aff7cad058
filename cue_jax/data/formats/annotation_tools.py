"""The exports of Label Studio and Prodigy, whose labels do not stand in a column of their own, and our own."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from cue_jax.data.labels import NO_LABEL, UNDECIDED, NoGold, label_text, negated
from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Row, Table, as_text
from cue_jax.data.writing import ROW_COLUMN, without_guard
from cue_jax.errors import listing, require

_ANSWERS = {"accept", "reject", "ignore"}


def as_plain_table(table: Table, options: ReadOptions, classes: Sequence[str], *, labelled: bool) -> Table:
    """Any other table is returned as it is."""
    header = list(table.header)
    if ROW_COLUMN in header:
        return dataclasses.replace(
            table, rows=lambda: (Row(row.line, list(map(without_guard, row.cells))) for row in table.rows())
        )
    if {"data", "annotations"} <= set(header):
        tasks = table.sample(header.index("data"))
        if tasks and all(isinstance(task, dict) for task in tasks):
            return _label_studio(table, labelled)
    if labelled and "answer" in header and {"label", "accept"} & set(header) and options.label_column != "answer":
        answers = {as_text(cell) for cell in table.sample(header.index("answer"))} - {""}
        if answers and answers <= _ANSWERS:
            return _prodigy(table, classes)
    return table


def _records(table: Table) -> Iterator[tuple[Row, dict[str, Any]]]:
    return ((row, dict(zip(table.header, row.cells, strict=False))) for row in table.rows())


def _label_studio(table: Table, labelled: bool) -> Table:
    """Each field of a task's data becomes a column, and so does each question that annotators answered."""
    fields: dict[str, None] = {}
    questions: dict[str, None] = {}
    for _, task in _records(table):
        fields |= dict.fromkeys(_as_object(task["data"]))
        questions |= dict.fromkeys(_verdicts(task["annotations"]))
    kept = [name for name in table.header if name not in ("data", "annotations", *fields, *questions)]

    def rows() -> Iterator[Row]:
        for row, task in _records(table):
            data, verdicts = _as_object(task["data"]), _verdicts(task["annotations"])
            # A task that nobody has seen differs from one in which no label was ticked.
            if labelled and all(own.get("was_cancelled") for own in _objects(task["annotations"])):
                verdicts = dict.fromkeys(questions, NoGold(NO_LABEL))
            yield Row(row.line, [*map(task.get, kept), *map(data.get, fields), *map(verdicts.get, questions)])

    # A label that was imported with the task gives way to the annotators'.
    header = [*kept, *(f"data.{name}" if name in questions else name for name in fields), *questions]
    only = next(iter(questions)) if len(questions) == 1 else None
    return dataclasses.replace(table, header=header, rows=rows, form="a Label Studio export", label_column=only)


def _verdicts(annotations: Any) -> dict[str, Any]:
    """By question. An annotation that is marked as the ground truth settles a disagreement."""
    made = [own for own in _objects(annotations) if not own.get("was_cancelled")]
    answers: dict[str, list[list[str]]] = {}
    for annotation in [own for own in made if own.get("ground_truth")] or made:
        for result in _objects(annotation.get("result")):
            value = _as_object(result.get("value"))
            if (chosen := value.get("choices", value.get("rating"))) is not None:
                labels = sorted(map(label_text, chosen if isinstance(chosen, list) else [chosen]))
                answers.setdefault(as_text(result.get("from_name")) or "label", []).append(labels)
    return {
        name: given[0] if given.count(given[0]) == len(given) else NoGold(UNDECIDED) for name, given in answers.items()
    }


def _prodigy(table: Table, classes: Sequence[str]) -> Table:
    """A choice task holds its label in `accept`. In a binary task, `answer` says whether `label` is true."""
    column = "accept" if "accept" in table.header else "label"
    if column == "label" and len(classes) != 2:
        asked = {(label_text(task.get("label")), task.get("answer")) for _, task in _records(table)}
        labels = sorted({label for label, _ in asked})
        require(
            all(answer != "reject" for _, answer in asked) or (len(labels) == 1 and not classes),
            f"{table.name} is a binary Prodigy export about {listing(labels)}. Among more than two classes, a "
            "rejected row has no known label, and the accepted rows alone are no fair sample. Export a choice task.",
        )

    def gold(task: dict[str, Any]) -> Any:
        if task.get("answer") == "accept":
            return task.get(column)
        if task.get("answer") == "reject" and column == "label":
            return negated(label_text(task.get(column)))
        return NoGold("not accepted in Prodigy")

    def rows() -> Iterator[Row]:
        place = table.header.index(column)
        for row, task in _records(table):
            yield Row(row.line, [*row.cells[:place], gold(task), *row.cells[place + 1 :]])

    return dataclasses.replace(table, rows=rows, form="a Prodigy export", label_column=column)


def _as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
