"""What a label's cell says, which classes a file has, and the options that name labels."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cue_jax.data.table import EXCEL_ERROR, as_text, simplified
from cue_jax.errors import listing, require, suggestion
from cue_jax.models.links import SIGMOID
from cue_jax.spelling import command, flag

# Why a row has no gold label.
NO_LABEL = "no label"
SEVERAL = "several labels"
UNDECIDED = "annotators undecided"
NOT_ACCEPTED = "not accepted in Prodigy"
PASSED_OVER = "no label, above rows that have one"
REASONS = (NO_LABEL, SEVERAL, UNDECIDED, NOT_ACCEPTED)

# In --label-map, the rows whose cell of several labels is blank.
BLANK = "(blank)"
# As a label, or as what --label-map turns one into.
SKIP = "-"
# A whole number, also as a spreadsheet writes it: 1.0, 1,0 or 1E+00.
WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0+)?(?:[eE][+-]?0+)?")

# How R, pandas, SQL, Python and Excel write a gap. In lower case, `none` is a common name for a class.
_MISSING = re.compile(rf"nan|#?n/?a|<na>|null|(?-i:None)|\\n|{EXCEL_ERROR.pattern}", re.IGNORECASE)
_VOTES = re.compile(r"\(([0-6]), ?6\)")
# In Label Studio's flat exports.
_RATING = re.compile(r'\[?\{"rating": ?"?(\d+)"?\}\]?')
# A share, a mean or a percentage, alone or in a printed list.
_SCORE = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?|[+-]?\d+e-\d+|[\d.,]+ ?%|\[[\d., e-]*\.\d*[1-9][\d., e-]*\]")
_NAMELESS = re.compile(r"LABEL_\d+")
_FASTTEXT = "__label__"
_SMALL_NUMBER_OR_TAG = re.compile(rf"-?\d(\.0)?|[1-9]\d|{_FASTTEXT}\S+")
# One `name=number` of a list. A name may itself hold a comma.
_NAMED_VALUE = r"\s*(.+?)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(?:,|$)"


class NoGold(str):
    """A cell that stands for the reason why its row has no one label."""


class PartlyTicked(list[str]):
    """The labels that some annotators ticked, while the others ticked nothing."""


def several_labels_hint() -> str:
    return (
        f"Rows with several labels need a multi-label model, which {command('fit')} or {command('train')} makes with "
        f"{flag('--multi-label')}. If you have one, set problem_type to {SIGMOID.problem_type!r} in its config.json."
    )


def label_text(cell: Any) -> str:
    """A label without stray spaces; `1.0` from a spreadsheet is `1`."""
    if isinstance(cell, list):
        return ", ".join(map(label_text, cell))
    text = as_text(cell).strip()
    whole = WHOLE.fullmatch(text)
    return str(int(whole[1])) if whole else text


def label_among(cell: Any, classes: Collection[str]) -> str:
    """The cell's `label_text`, except that a class's exact name, such as `+1` or `01`, stays as it is."""
    return cell if isinstance(cell, str) and cell in classes else label_text(cell)


def with_class_names(cell: Any, names: Sequence[str]) -> Any:
    """The cell with the names that its file gives to the classes' numbers."""
    if isinstance(cell, list):
        return [with_class_names(part, names) for part in cell]
    number = label_text(cell)
    return names[int(number)] if number.isdecimal() and int(number) < len(names) else cell


def label_key(label: str) -> str:
    """What spellings of one label have in common."""
    return simplified(label_text(label.removeprefix(_FASTTEXT)))


def negated(label: str) -> str:
    return f"not {label}"


def spells_missing(label: str) -> bool:
    return bool(_MISSING.fullmatch(label))


def may_be_a_gap(label: str) -> bool:
    """Whether it is a missing value or -1, either of which can also name a class."""
    return label == "-1" or spells_missing(label)


def gold_label(cell: Any, column: str, classes: Collection[str]) -> str:
    """The row's one label, or else a `NoGold`."""
    if isinstance(cell, NoGold) or (isinstance(cell, str) and cell in classes):
        return cell
    if isinstance(cell, dict) and isinstance(cell.get("choices"), list):
        cell = cell["choices"]
    # Label Studio's flat exports wrap several choices so, and its CSV holds that object as text.
    if (isinstance(cell, list) and len(cell) > 1) or (as_text(cell).startswith('{"choices": [')):
        return NoGold(SEVERAL)
    if isinstance(cell, str) and re.fullmatch(r"\d+(, ?\d+)+", cell.strip()) and simplified(column) == "labels":
        return NoGold(SEVERAL)
    text = label_text(cell)
    if rating := _RATING.fullmatch(text):
        return rating[1]
    # TwitterPPDB: how many of six people called the pair a paraphrase.
    if votes := _VOTES.fullmatch(text):
        in_favour = int(votes[1])
        if in_favour == 3:
            return NoGold(UNDECIDED)
        return "1" if in_favour > 3 else "0"
    return text


def joins_several(label: str, known: Collection[str]) -> bool:
    """Whether it is several of the `known` keys as doccano's CSV joins them, `a#b`."""
    return "#" in label and all(part and label_key(part) in known for part in label.split("#"))


def look_joined(label: str, known: Collection[str]) -> bool:
    """Whether it could be several of the `known` keys in one cell, as `a;b` or `['a', 'b']`."""
    parts = re.split(r"[,;|]", label.strip("[]()"))
    return len(parts) > 1 and all(label_key(part.strip(" '\"")) in known for part in parts)


def require_no_scores(classes: Sequence[str], label_map: str | None) -> None:
    """Refuse classes that are shares of votes or mean ratings, unless the user's map has made one a class."""
    singles = set(map(label_key, classes))
    scores = [name for name in classes if _SCORE.fullmatch(name) and not look_joined(name, singles)]
    numbers = [name for name in classes if WHOLE.fullmatch(name)]
    if len(scores) + len(numbers) <= len(classes) / 2 or set(scores) & set(parse_label_map(label_map).values()):
        return
    # A map cannot hold a comma.
    example = next((f"{score}={score}" for score in scores if "," not in score), None)
    as_classes = f" If each does name a class, say so for one, with {flag('--label-map', example)}." if example else ""
    require(
        not scores,
        f"labels such as {listing(scores, 3)} are scores, not classes. Turn them into classes first, or name another "
        f"column with {flag('--label-column')}.{as_classes}",
    )


def are_plainly_labels(cells: Iterable[str], classes: Sequence[str]) -> bool:
    """Whether every cell is a class, a boolean, a small number, a fastText tag or blank."""
    keys = {label_key(name) for name in classes} | {"true", "false", ""}
    return all(_SMALL_NUMBER_OR_TAG.fullmatch(cell.strip()) or label_key(cell) in keys for cell in cells)


def parse_label_map(text: str | None) -> dict[str, str]:
    """The entries of `--label-map`, from a file's label to the class that it stands for."""
    entries = [entry.rpartition("=") for entry in (text or "").split(",") if entry.strip()]
    require(
        all(label.strip() and target.strip() for label, _, target in entries),
        f"{flag('--label-map')} should look like 'bad=NEGATIVE,good=POSITIVE', not {text!r}.",
    )
    mapped: dict[str, str] = {}
    for left, _, right in entries:
        label, target = label_text(left), label_text(right)
        require(mapped.get(label, target) == target, f"{flag('--label-map')} gives {label!r} two classes.")
        mapped[label] = target
    return mapped


def are_nameless(classes: Sequence[str]) -> bool:
    """Whether the classes have only the names that Transformers makes up, such as `LABEL_0`."""
    return all(_NAMELESS.fullmatch(name) for name in classes)


def infer_classes(labels: Iterable[str], label_map: str | None, model_classes: Sequence[str] = ()) -> tuple[str, ...]:
    """The distinct labels in order, each in its most common spelling. `NA` is one only if the model has it too."""
    mapped = {simplified(label): target for label, target in parse_label_map(label_map).items()}
    kept = {*mapped, *map(simplified, model_classes)}
    given = collections.Counter(labels)
    singles = {label_key(label) for label in given}
    counts: collections.Counter[str] = collections.Counter()
    for label, count in given.items():
        is_gap = not label or may_be_a_gap(label) or joins_several(label, singles)
        if not is_gap or simplified(label) in kept:
            counts[mapped.get(simplified(label), label)] += count
    names = {simplified(label): label for label, _ in reversed(counts.most_common()) if label != SKIP}
    numeric = all(map(WHOLE.fullmatch, names))
    # -1 marks a row with no label in Hugging Face's data sets, and the negative class in many others.
    if "-1" in given and "-1" not in kept and names and numeric:
        require(
            max(map(int, names)) > 1 and min(map(int, names)) >= 0,
            "the label -1 could be a class, or mark rows with no label. Say which with "
            f"{flag('--label-map', '-1=-1')} or {flag('--label-map', '-1=-')}.",
        )
    keys = sorted(names, key=int) if numeric else sorted(names)
    return tuple(names[key] for key in keys)


def as_option(given: str | Mapping[str, float] | None) -> str | None:
    """A number for each of some classes, as the command line writes it: 'name=0.01,other=0.02'."""
    if isinstance(given, Mapping):
        return ",".join(f"{name}={value}" for name, value in given.items()) or None
    return given


def named_values(text: str, flag: str) -> list[tuple[str, float]]:
    """The names and numbers in such an option. `flag` is the one that a message points to."""
    entries = re.findall(_NAMED_VALUE, text) if isinstance(text, str) else []
    require(
        entries and not re.sub(_NAMED_VALUE, "", text).strip(),
        f"{flag} should look like 'name=0.01,other=0.02', not {text!r}.",
    )
    return [(name, float(value)) for name, value in entries]


def by_class(text: str | None, classes: Sequence[str], flag: str) -> tuple[float | None, ...]:
    """The number that such an option gives each class, or None for a class that it does not name."""
    places = {label_key(name): index for index, name in enumerate(classes)}
    values: dict[int, float] = {}
    for name, value in named_values(text, flag) if text else ():
        index = classes.index(name) if name in classes else places.get(label_key(name), -1)
        require(index >= 0, f"{flag} names {name!r}, which is not a class. {suggestion(name, classes)}")
        require(index not in values, f"{flag} names {classes[index]!r} twice.")
        values[index] = value
    return tuple(map(values.get, range(len(classes))))
