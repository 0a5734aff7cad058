"""Turns a file's labels into a model's class numbers: by name, and by position only where all of them allow it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from cue_jax.data.labels import (
    NO_LABEL,
    SEVERAL,
    SKIP,
    WHOLE,
    are_nameless,
    joins_several,
    label_key,
    look_joined,
    negated,
    parse_label_map,
    several_labels_hint,
    spells_missing,
)
from cue_jax.errors import InputError, listing, require
from cue_jax.spelling import flag

# A class's number, or the reason that rows with this label are skipped.
Match = int | str

_LEADING_NUMBER = re.compile(r"(\d+)[\s_:.)-]*[^\W\d]")


def named_classes(classes: Sequence[str], label_map: str | None) -> tuple[str, ...]:
    """The classes' names. Those of a nameless model are the user's words, if the map gives each class exactly one."""
    mapped = [(index, word) for word, index in _mapped(classes, label_map).items() if isinstance(index, int)]
    words = dict(mapped)
    has_one_each = len(words) == len(classes) == len(mapped)
    if are_nameless(classes) and has_one_each and not any(map(WHOLE.fullmatch, words.values())):
        return tuple(words[index] for index in range(len(classes)))
    return tuple(classes)


def match_labels(
    labels: Collection[str],
    classes: Sequence[str],
    label_map: str | None,
    place: Callable[[str], str],
    *,
    one_a_row: bool = False,
) -> dict[str, Match]:
    """The match of each of a file's distinct labels. `place` says where a label first stands."""
    mapped = {label_key(label): match for label, match in _mapped(classes, label_map).items()}
    names = _by_name(classes) | mapped
    if len(classes) == 2:
        opposites = {label_key(negated(key)): 1 - index for key, index in names.items() if isinstance(index, int)}
        names = opposites | names
    matches: dict[str, Match] = {}
    for label in labels:
        if label in classes and label_key(label) not in mapped:
            matches[label] = classes.index(label)
        elif label_key(label) in names:
            matches[label] = names[label_key(label)]
        elif label in ("", SKIP) or spells_missing(label):
            matches[label] = NO_LABEL
        elif joins_several(label, names):
            matches[label] = SEVERAL

    numbers = {label: int(key) for label in labels if WHOLE.fullmatch(key := label_key(label))}
    if "-1" in labels and "-1" not in matches and not _may_be_a_class(numbers.values(), len(classes)):
        matches["-1"] = NO_LABEL
    gold_numbers = {label: number for label, number in numbers.items() if matches.get(label) != NO_LABEL}
    matches |= _match_numbers(gold_numbers, matches, classes)

    if unknown := [label for label in labels if label not in matches]:
        if one_a_row and (joined := [label for label in unknown if _look_like_several(label, classes)]):
            raise InputError(
                f"{place(joined[0])}: the label {joined[0][:60]!r} looks like several, but the model picks one of "
                f"{listing(classes)}. {several_labels_hint()}"
            )
        # A number that is a valid position is not the one to point at.
        out_of_range = [label for label in unknown if numbers.get(label, -1) not in range(len(classes))]
        label = (out_of_range or unknown)[0]
        raise InputError(f"{place(label)}: {_why_unknown(label, unknown, labels, classes)}")
    return matches


def _by_name(classes: Sequence[str]) -> dict[str, Match]:
    """The class of each key that names one: its name, `LABEL_n` and, of two classes, a boolean."""
    names: dict[str, Match] = {label_key(f"LABEL_{index}"): index for index in range(len(classes))}
    names |= {label_key(name): index for index, name in enumerate(classes)}
    if len(classes) == 2 and ({"0", "1"} <= set(names) or not _are_numbered(classes)):
        names = {"false": names.get("0", 0), "true": names.get("1", 1)} | names
    return names


def _are_numbered(classes: Sequence[str]) -> bool:
    """Whether a class is named by a number. With classes 1 to 5, a label of 1 is a name and 0 is a mistake."""
    return any(WHOLE.fullmatch(label_key(name)) for name in classes)


def _mapped(classes: Sequence[str], label_map: str | None) -> dict[str, Match]:
    """The match of each label in the map."""
    positions = {} if _are_numbered(classes) else {str(index): index for index in range(len(classes))}
    targets = {SKIP: NO_LABEL, **positions, **_by_name(classes)}
    for target in parse_label_map(label_map).values():
        require(
            label_key(target) in targets,
            f"{flag('--label-map')} names {target!r}, but the model's labels are {listing(classes)}.",
        )
    return {label: targets[label_key(target)] for label, target in parse_label_map(label_map).items()}


def _may_be_a_class(numbers: Collection[int], classes: int) -> bool:
    """Whether -1 has room among the classes, or stands beside other numbers that are no positions."""
    others = set(numbers) - {-1}
    has_room = len(others) + 1 == classes or len(others) < classes <= 3
    return bool(others) and (has_room or min(others) < 0)


def _match_numbers(numbers: Mapping[str, int], matches: Mapping[str, Match], classes: Sequence[str]) -> dict[str, int]:
    """The classes of all the unmatched numbers, or of none. They are positions, or lead names such as `1 star`."""
    unmatched = {label: number for label, number in numbers.items() if label not in matches}
    if not unmatched or _are_numbered(classes):
        return {}
    scales = [{index: index for index in range(len(classes))}]
    leading = {int(lead[1]): index for index, name in enumerate(classes) if (lead := _LEADING_NUMBER.match(name))}
    if len(leading) == len(classes):
        scales.append(leading)
    readings = []
    for scale in scales:
        if set(numbers.values()) <= set(scale):
            readings.append({label: scale[number] for label, number in unmatched.items()})
    if readings:
        # A map that moves one number onto another's position would merge the two.
        merges = set(readings[0].values()) & {matches.get(label) for label in numbers}
        return readings[0] if readings[0] == readings[-1] and not merges else {}
    # With `-1=NEGATIVE`, 1 can only be the class that is left.
    left = set(range(len(classes))) - set(matches.values())
    return unmatched if len(left) == 1 and set(unmatched.values()) == left else {}


def _look_like_several(label: str, classes: Sequence[str]) -> bool:
    """Whether it is a printed list or object, or names or positions with a sign or a space between them."""
    known = {*_by_name(classes), *map(str, range(len(classes)))}
    is_printed = bool(re.fullmatch(r"\[.*\]|\{.*\}", label, re.DOTALL))
    return is_printed or look_joined(label, known) or look_joined(",".join(label.split()), known)


def _why_unknown(label: str, unknown: Sequence[str], labels: Collection[str], classes: Sequence[str]) -> str:
    """The message for an unknown label. Its examples pair no label with a class, which would pass for advice."""
    in_file = listing(sorted(filter(None, labels)))
    in_model = listing(classes)
    if label == "-1":
        return (
            f"the label -1 could be a class, or mark rows with no label. The file's labels are {in_file}, and the "
            f"model's are {in_model}. Map each, as in {flag('--label-map', '-1=CLASS,…')} or skip it with "
            f"{flag('--label-map', '-1=-')}."
        )
    if WHOLE.fullmatch(label) and not _are_numbered(classes):
        return (
            f"the label {label!r} does not plainly name one of {in_model}. The file's labels are {in_file}. "
            "Numbers are positions from 0 only if all can be nothing else, so give each of "
            f"{listing(sorted(unknown))} its class with {flag('--label-map')}, as in '{min(unknown)}=CLASS,…'."
        )
    if are_nameless(classes):
        return (
            f"the label is {label[:60]!r}, but the model's {len(classes)} classes have no names. The file's labels "
            f"are {in_file}. Give each its class number, from 0, with {flag('--label-map')}, as in "
            f"'{label[:60]}=NUMBER,…'."
        )
    return (
        f"the label {label[:60]!r} is not one of {in_model}. The file's labels are {in_file}. Correct any typo. "
        f"{flag('--label-map')} translates labels, as in '{label[:60]}=CLASS,…', and '{label[:60]}=-' leaves it out."
    )
