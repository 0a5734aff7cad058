"""Which columns hold the texts and the label."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any

from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Table, as_text, simplified
from cue_jax.errors import InputError, listing, require, suggestion
from cue_jax.spelling import for_caller

logger = logging.getLogger(__name__)

# One text, a pair, or a context and then two or more choices.
Texts = tuple[str, ...]

# A name in an earlier group wins over one in a later group.
_TEXTS = (
    ("text", "sentence", "texts", "sentences"),
    ("review", "comment", "content", "document", "message", "tweet", "utterance", "body", "input", "feedback"),
    ("review_text", "review_body", "comment_text", "tweet_text", "question", "query", "description"),
)
_LABELS = (
    ("label", "gold_label", "labels", "true_label"),
    ("class", "target", "sentiment", "is_duplicate", "emotion", "intent", "gold", "true", "y"),
    ("category", "label_text", "label_name", "answer"),
)
_PAIRS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text", "textpair"),
    ("text", "pair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentencea", "sentenceb"),
    ("question", "sentence"),
)
# A question's context and, in SWAG and HellaSwag, the words that start every choice.
_CONTEXTS = (("sent1", "sent2"), ("ctxa", "ctxb"), ("startphrase",), ("ctx",), ("context",), ("question",), ("text",))
_CHOICE_LISTS = ("endings", "choices", "options")
_CHOICE = re.compile(r"(?:ending|choice|option)\d+")


def _key(name: str) -> str:
    return simplified(name).replace("_", "")


def known_names(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many of the cells are names of columns that a table could be read by."""
    given = (options.text_column, options.pair_column, options.label_column)
    names = itertools.chain(*_TEXTS, *_LABELS, *_PAIRS, *_CONTEXTS, (name for name in given if name))
    return len({_key(name) for name in names if not name.isdigit()} & {_key(as_text(cell)) for cell in cells})


@dataclasses.dataclass(frozen=True)
class Columns:
    """Indices into a table's header."""

    texts: tuple[int, ...]
    label: int | None
    choices: tuple[int, ...] = ()
    stem: int | None = None

    @property
    def reach(self) -> int:
        """How many cells a row needs to hold its texts."""
        return 1 + max(*self.texts, *self.choices, self.stem or 0)

    def read(self, cells: Sequence[Any]) -> Texts:
        texts = tuple(as_text(cells[index]) for index in self.texts)
        choices = [cells[index] for index in self.choices]
        if len(choices) == 1:
            choices = choices[0] if isinstance(choices[0], list) else []
        stem = "" if self.stem is None else as_text(cells[self.stem])
        return texts + tuple(f"{stem} {as_text(choice)}" if stem else as_text(choice) for choice in choices)


def find_columns(table: Table, options: ReadOptions, *, labelled: bool) -> Columns:
    finder = _Finder(table)
    label = finder.label(options.label_column) if labelled else None
    columns = finder.choice_columns(options) or Columns(finder.texts(options), None)
    used = (*columns.texts, label)
    require(len(set(used)) == len(used), f"{table.name}: one column cannot serve twice, as text, pair or label.")
    return dataclasses.replace(columns, label=label)


class _Finder:
    def __init__(self, table: Table) -> None:
        self.table, self.keys = table, [_key(name) for name in table.header]

    def label(self, given: str | None) -> int:
        return self._named(given, "--label-column") if given else self._usual(_LABELS, "label")

    def texts(self, options: ReadOptions) -> tuple[int, ...]:
        second = (self._named(options.pair_column, "--pair-column"),) if options.pair_column else ()
        if options.text_column:
            return (self._named(options.text_column, "--text-column"), *second)
        for pair in _PAIRS:
            if set(pair) <= set(self.keys):
                return (self._only(pair[:1], "text"), *(second or [self._only(pair[1:], "pair")]))
        return (self._usual(_TEXTS, "text"), *second)

    def choice_columns(self, options: ReadOptions) -> Columns | None:
        choices = [index for index, key in enumerate(self.keys) if _CHOICE.fullmatch(key)]
        choices.sort(key=lambda index: (len(self.keys[index]), self.keys[index]))
        if len(choices) < 2:
            first = next(self.table.rows(), None)
            cells = zip(self.keys, first.cells if first else (), strict=False)
            lists = [key for key, cell in cells if key in _CHOICE_LISTS and isinstance(cell, list)]
            choices = [self.keys.index(key) for key in lists[:1]]
        if not choices or options.pair_column:
            return None
        if options.text_column:
            return Columns((self._named(options.text_column, "--text-column"),), None, tuple(choices))
        for names in _CONTEXTS:
            if set(names) <= set(self.keys):
                context, *stem = map(self.keys.index, names)
                return Columns((context,), None, tuple(choices), *stem)
        return None

    def _named(self, name: str, flag: str) -> int:
        header = self.table.header
        for matches in ([title == name for title in header], [key == _key(name) for key in self.keys]):
            require(sum(matches) < 2, f"{self.table.name} has several columns named {name!r}; give {flag} a number.")
            if any(matches):
                return matches.index(True)
        if name.isdecimal() and 1 <= int(name) <= len(header):
            return int(name) - 1
        raise InputError(f"{self.table.name} has no column {name!r} for {flag}. {suggestion(name, header)}")

    def _usual(self, groups: Sequence[Sequence[str]], role: str) -> int:
        for names in groups:
            if set(map(_key, names)) & set(self.keys):
                index = self._only(names, role)
                if self.table.in_memory and names is not groups[0] and len(self.keys) > 1:
                    message = for_caller(f"%s: the {role} is taken from the column %r. --{role}-column names another.")
                    logger.warning(message, self.table.name, self.table.header[index])
                return index
        otherwise = ", and add --header False if the first row is data."
        if self.table.in_memory:
            otherwise = ", or pass `labels`." if role == "label" else ", or pass its texts as a list."
        raise InputError(
            f"{self.table.name} has no {role} column with a usual name; its columns are "
            f"{listing(map(repr, self.table.header))}. Name it with --{role}-column{otherwise}"
        )

    def _only(self, names: Sequence[str], role: str) -> int:
        found = [index for index, key in enumerate(self.keys) if key in set(map(_key, names))]
        titles = listing(f"{self.table.header[index]!r} (column {index + 1})" for index in found)
        require(len(found) == 1, f"{self.table.name}: the {role} could be {titles}. Choose with --{role}-column.")
        return found[0]
