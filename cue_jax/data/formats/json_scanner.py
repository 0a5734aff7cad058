"""Streams JSON values, and knows the line of each."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from cue_jax.data.table import MAX_LINE, MAX_NESTING
from cue_jax.errors import InputError, require

_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_BLOCK = 1 << 16
# One object that holds the whole table cannot stream.
_MAX_VALUE = 16 * MAX_LINE


class Scanner:
    """Decodes one value at a time from a window on the stream."""

    def __init__(self, stream: IO[str], name: str, decoder: json.JSONDecoder) -> None:
        self.stream, self.name, self.decoder = stream, name, decoder
        self.window, self.position, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self.window, self.position)
            self._move(space.end() if space else self.position)
            if self.position < len(self.window) or not self._extend():
                return self.window[self.position : self.position + 1]

    def value(self) -> tuple[int, Any]:
        self.peek()
        line, too_deep = (self.line, f"{self.name}, line {self.line} nests deeper than the limit of {MAX_NESTING}.")
        while True:
            try:
                value, end = self.decoder.raw_decode(self.window, self.position)
            except RecursionError as error:
                raise InputError(too_deep) from error
            except json.JSONDecodeError as error:
                cut_off = error.pos >= len(self.window) - 10 or error.msg.startswith("Unterminated")
                if not (cut_off and self._extend()):
                    raise InputError(f"{self.name}, line {line} starts invalid JSON: {error.msg}.") from error
            except ValueError as error:
                raise InputError(f"{self.name}, line {line} holds a number that is too long.") from error
            else:
                brackets = sum(self.window.count(bracket, self.position, end) for bracket in "[{")
                require(brackets <= MAX_NESTING or not _too_deep(value), too_deep)
                self._move(end)
                return line, value

    def elements(self) -> Iterator[tuple[int, Any]]:
        self._move(self.position + 1)
        while self.peek() != "]":
            yield self.value()
            require(self.peek() in (",", "]"), f"{self.name}, line {self.line}: the JSON array is not closed.")
            self._move(self.position + (self.peek() == ","))
        self._move(self.position + 1)

    def _move(self, position: int) -> None:
        self.line += self.window.count("\n", self.position, position)
        self.position = position

    def _extend(self) -> bool:
        pending = len(self.window) - self.position
        require(pending <= _MAX_VALUE, f"{self.name}, line {self.line}: one value is over {_MAX_VALUE:,} characters.")
        more = self.stream.read(max(_BLOCK, pending))
        self.window, self.position = self.window[self.position :] + more, 0
        return bool(more)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inner = (part.values() if isinstance(part, dict) else part for part in level if isinstance(part, dict | list))
        level = [child for children in inner for child in children if isinstance(child, dict | list)]
    return bool(level)
