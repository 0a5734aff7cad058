"""A classifier's class names, from the two maps in `config.json` that should agree on them."""

from collections.abc import Mapping
from typing import Any

from cue_jax.errors import listing, require


def nameless(index: int) -> str:
    return f"LABEL_{index}"


def sides_of_one_logit(name: str) -> tuple[str, str]:
    """The two classes of a head whose one logit is the log-odds of `name`."""
    return (nameless(0), nameless(1)) if name in (nameless(0), "0", "1") else (f"not {name}", name)


def class_names(config: Mapping[str, Any], source: str) -> tuple[str, ...]:
    by_id = {key: str(name) for key, name in (config.get("id2label") or {}).items()}
    # Some write this map backwards, and transformers leaves its default names in it beside real ones.
    by_name = {
        name: int(index)
        for name, index in (config.get("label2id") or {}).items()
        if str(index).isdecimal() and name not in (nameless(int(index)), str(index))
    }
    # transformers leaves its default, two nameless classes, out of the file.
    count = len(by_id) or config.get("num_labels", 2)
    require(
        set(by_id) <= set(map(str, range(count))),
        f"{source}: id2label should number its classes from 0 to {count - 1}, but has {listing(by_id)}.",
    )
    names = tuple(by_id.get(str(index), nameless(index)) for index in range(count))
    if names == tuple(map(nameless, range(count))) and sorted(by_name.values()) == list(range(count)):
        return tuple(sorted(by_name, key=by_name.__getitem__))
    for index, name in enumerate(names):
        require(name not in names[:index], f"{source}: id2label gives the name {name!r} to several classes.")
    folded = [name.casefold() for name in names]
    for name, index in by_name.items():
        require(
            name.casefold() not in folded or folded[index : index + 1] == [name.casefold()],
            f"{source}: label2id makes {name!r} class {index}, but id2label has the order {listing(names)}. "
            "Correct the map that is wrong.",
        )
    return names
