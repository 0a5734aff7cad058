"""fastText's training files: a text a line, with its labels as words such as `__label__positive`."""

import re
from collections.abc import Iterator, Sequence

from cue_jax.data.formats.splitting import Lines
from cue_jax.data.table import Row, Table

# fastText's own scripts leave " , " after a label. With no space before the comma, the file is a CSV.
_LABEL = re.compile(r'(?<!\S)__label__([^\s,;|"]+)(?: ,)?(?:\s+|$)')


def fits(start: Sequence[tuple[int, str]]) -> bool:
    return sum(bool(_LABEL.search(line)) for _, line in start) >= len(start) / 2


def read(name: str, lines: Lines) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in lines():
            if line.strip():
                labels = list(dict.fromkeys(_LABEL.findall(line)))
                yield Row(number, [_LABEL.sub("", line).strip(), labels if len(labels) > 1 else "".join(labels)])

    return Table(name, ["text", "label"], rows, form="fastText lines")
