"""Options that give a number to some classes by name, as in 'fraud=0.01,spam=0.02'."""

import re
from collections.abc import Mapping, Sequence

from cue_jax.data.labels import label_key
from cue_jax.errors import require, suggestion

# A name may itself hold a comma.
_ENTRY = r"\s*(.+?)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(?:,|$)"


def as_option(given: str | Mapping[str, float] | None) -> str | None:
    if isinstance(given, Mapping):
        return ",".join(f"{name}={value}" for name, value in given.items()) or None
    return given


def named_values(text: str, flag: str) -> list[tuple[str, float]]:
    entries = re.findall(_ENTRY, text) if isinstance(text, str) else []
    require(
        entries and not re.sub(_ENTRY, "", text).strip(),
        f"{flag} should look like 'name=0.01,other=0.02', not {text!r}.",
    )
    return [(name, float(value)) for name, value in entries]


def by_class(text: str | None, classes: Sequence[str], flag: str) -> tuple[float | None, ...]:
    """None for each class that is not named."""
    places = {label_key(name): index for index, name in enumerate(classes)}
    values: dict[int, float] = {}
    for name, value in named_values(text, flag) if text else ():
        index = classes.index(name) if name in classes else places.get(label_key(name), -1)
        require(index >= 0, f"{flag} names {name!r}, which is not a class. {suggestion(name, classes)}")
        require(index not in values, f"{flag} names {classes[index]!r} twice.")
        values[index] = value
    return tuple(map(values.get, range(len(classes))))
