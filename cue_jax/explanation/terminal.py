"""Texts with marked words, in a terminal."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import rich.console
import rich.padding
import rich.text

from cue_jax.rendering import printable


class MarkedTexts(NamedTuple):
    headline: str
    # Each text in pieces, with whether the piece is marked.
    texts: Sequence[Iterable[tuple[str, bool]]]
    notes: Sequence[str]

    def __rich_console__(
        self, console: rich.console.Console, options: rich.console.ConsoleOptions
    ) -> rich.console.RenderResult:
        plain = console.color_system is None or console.no_color
        yield rich.text.Text(printable(self.headline), "bold")
        lines = []
        for field, pieces in enumerate(self.texts):
            line = rich.text.Text(f"{field - 1}) " if field and len(self.texts) > 2 else "")
            for text, marked in pieces:
                line.append(
                    f"⟦{printable(text)}⟧" if marked and plain else printable(text),
                    "bold black on yellow" if marked else "",
                )
            lines.append(line)
        lines += [rich.text.Text(printable(note), "dim" if index else "cyan") for index, note in enumerate(self.notes)]
        yield rich.padding.Padding(rich.console.Group(*lines), (0, 0, 0, 2), expand=False)
