"""Turns a file's labels into a model's class numbers, by name wherever there are names."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cue_jax.data.table import as_text, simplified
from cue_jax.errors import InputError, listing, require

NO_LABEL, SEVERAL, UNDECIDED = "no label", "several labels", "annotators undecided"

_NO_GOLD = ("", "-", "-1", "nan", "NaN")
_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0+)?(?:[eE][+-]?0+)?")
_VOTES = re.compile(r"\(([0-6]), ?6\)")
_NAMELESS = re.compile(r"LABEL_\d+")


def label_text(cell: Any) -> str:
    """A label without stray spaces; `1.0` from a spreadsheet is `1`."""
    if isinstance(cell, list):
        return ", ".join(map(label_text, cell))
    text = as_text(cell).strip()
    whole = _WHOLE.fullmatch(text)
    return str(int(whole[1])) if whole else text


def gold_label(cell: Any, column: str) -> tuple[str, str | None]:
    """The row's one label, or else the reason that it has none."""
    if simplified(column) == "labels" and isinstance(cell, str) and re.fullmatch(r"\d+(, ?\d+)+", cell.strip()):
        return "", SEVERAL
    if isinstance(cell, list) and len(cell) > 1:
        return "", SEVERAL
    text = label_text(cell)
    # TwitterPPDB: how many of six people called the pair a paraphrase.
    if votes := _VOTES.fullmatch(text):
        return ("", UNDECIDED) if votes[1] == "3" else (str(int(int(votes[1]) > 3)), None)
    return text, None


def parse_label_map(text: str | None) -> dict[str, str]:
    entries = [entry.rpartition("=") for entry in (text or "").split(",") if entry.strip()]
    require(
        all(theirs.strip() and ours.strip() for theirs, _, ours in entries),
        f"--label-map should look like 'bad=NEGATIVE,good=POSITIVE', not {text!r}.",
    )
    return {label_text(theirs): label_text(ours) for theirs, _, ours in entries}


def are_nameless(classes: Sequence[str]) -> bool:
    return all(_NAMELESS.fullmatch(name) for name in classes)


def named_classes(classes: Sequence[str], label_map: str | None) -> tuple[str, ...]:
    """A nameless model's classes take the user's words, if the map gives each class exactly one."""
    matcher = Matcher(classes, label_map)
    words = {matcher.index(word): word for word in parse_label_map(label_map)}
    one_each = len(words) == len(classes) == len(parse_label_map(label_map))
    if are_nameless(classes) and one_each and not any(map(_WHOLE.fullmatch, words.values())):
        return tuple(words[index] for index in range(len(classes)))
    return tuple(classes)


def infer_classes(labels: Iterable[str], label_map: str | None) -> tuple[str, ...]:
    """The distinct labels in order, each in its most common spelling."""
    mapped = {simplified(theirs): ours for theirs, ours in parse_label_map(label_map).items()}
    counts = collections.Counter(
        mapped.get(simplified(label), label) for label in labels if label not in _NO_GOLD or label in mapped
    )
    names = {simplified(label): label for label, _ in reversed(counts.most_common())}
    numeric = all(map(_WHOLE.fullmatch, names))
    return tuple(names[key] for key in sorted(names, key=lambda key: int(key) if numeric else key))


@dataclasses.dataclass
class Matcher:
    classes: Sequence[str]
    label_map: str | None = None

    def __post_init__(self) -> None:
        self._by_name = {simplified(label_text(name)): index for index, name in enumerate(self.classes)}
        # With classes named 1 to 5, a label of 1 is a name and 0 is a mistake.
        if not any(map(_WHOLE.fullmatch, self._by_name)):
            self._by_name = {str(index): index for index in range(len(self.classes))} | self._by_name
        if len(self.classes) == 2 and "0" in self._by_name and "1" in self._by_name:
            self._by_name = {"false": self._by_name["0"], "true": self._by_name["1"]} | self._by_name
        mapped = {}
        for theirs, ours in parse_label_map(self.label_map).items():
            require(
                simplified(ours) in self._by_name,
                f"--label-map names {ours!r}, but the model's labels are {listing(self.classes)}.",
            )
            mapped[simplified(theirs)] = self._by_name[simplified(ours)]
        self._by_name |= mapped

    def index(self, label: str) -> int | None:
        """The class number, or None where the label marks a row with no gold answer."""
        index = self.classes.index(label) if label in self.classes and not self.label_map else None
        index = self._by_name.get(simplified(label)) if index is None else index
        if index is not None or label in _NO_GOLD:
            return index
        if are_nameless(self.classes) and not _WHOLE.fullmatch(label):
            raise InputError(
                f"the label is {label[:60]!r}, but the model's {len(self.classes)} classes have no names. "
                f"Give each label's class number with --label-map, as in '{label[:60]}=0,…'."
            )
        raise InputError(
            f"the label {label[:60]!r} is not one of {listing(self.classes)}. "
            f"--label-map translates labels, as in '{label[:60]}={self.classes[0]},…'."
        )
