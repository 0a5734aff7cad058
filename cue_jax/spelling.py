"""Messages are written with the command line's flags. This turns them into arguments for a Python caller."""

import contextlib
import contextvars
import re
from collections.abc import Iterator

_READING = (
    "text-column|pair-column|label-column|label-map|label-separator|separator|encoding|quoting|header|sheet|size-limit"
)
_OTHERS = (
    r"data\.[a-z]+|model|data|logits|out|calibrator|max-risk|assurance|coverage|seed|method|shortlist|alpha|layer|rows"
    "|tensorboard|per-class|class-risk|class-weights|unfamiliar|sample|multi-label|label|workers|worker"
    "|format|int8"
)
_VALUE = r"True|False|None|[\d.]*\d|'[^']*'|(?P<word>temperature|matrix|verified|none|auto|onnx)|FILE|NAME"
# The first branch passes over quoted text, which is the user's own.
_PIECES = re.compile(
    r"(?<!\w)'[^']*'|`cue-jax (?P<command>\w+)`"
    rf"|(?<![^\s(`])`?--(?P<flag>(?P<reading>{_READING})|{_OTHERS})(?![\w-])"
    rf"(?:=(?P<joined>\S*[^\s.])| (?P<value>{_VALUE})(?![\w/]))?`?"
)
_on_command_line = contextvars.ContextVar("on_command_line", default=False)


@contextlib.contextmanager
def with_flags() -> Iterator[None]:
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_caller(message: str) -> str:
    return message if _on_command_line.get() else _PIECES.sub(_in_python, message)


def _in_python(piece: re.Match[str]) -> str:
    if piece["command"]:
        return f"`cue_jax.{piece['command']}`"
    if not piece["flag"]:
        return piece[0]
    name, value = piece["flag"].replace("-", "_"), repr(piece["word"]) if piece["word"] else piece["value"]
    value = repr(piece["joined"]) if piece["joined"] else value
    value = None if value in ("FILE", "NAME") else value
    if piece["reading"]:
        return f"`reading=ReadOptions({name}={value or '…'})`"
    return f"`{name}={value}`" if value else f"`{name}{'=True' * (name in ('multi_label', 'int8'))}`"
