"""An explanation for people: in a terminal, a page or a notebook."""

from collections.abc import Iterable, Iterator

import rich.console
import rich.padding
import rich.text

from cue_jax.explanation.results import Explanation, Word
from cue_jax.rendering import percent, printable, render

_MOST_LISTED = 12


def pieces(explanation: Explanation, field: int) -> Iterator[tuple[str, bool]]:
    """One of the texts, cut into the blamed words and what lies between them."""
    text, position = explanation.texts[field], 0
    for word in explanation.words:
        if word.field == field and word.blamed:
            yield text[position : word.start], False
            yield word.text, True
            position = word.end
    yield text[position:], False


def outcome(word: Word) -> str:
    """What the model says without a checked word."""
    label, probability = max((word.without or {}).items(), key=lambda item: item[1])
    return f"{label} {percent(probability, 0)}"


def headline(explanation: Explanation) -> str:
    first, second = (f"{label} {percent(explanation.probabilities[label], 0)}" for label in explanation.torn_between)
    return f"Sure: {first}, against {second}" if explanation.verdict == "sure" else f"Torn between {first} and {second}"


def findings(explanation: Explanation) -> list[str]:
    """The sentences under the text: first the verdict, then what else was checked."""
    blamed = explanation.blamed
    others = sorted(
        (word for word in explanation.words if word.measured and not word.blamed), key=lambda word: -word.score
    )
    if explanation.verdict == "sure":
        lines, others = ["No word is blamed."], []
    elif explanation.verdict == "no_word":
        lines = ["No one word is to blame" + (": deleting any of those checked leaves the doubt." if others else ".")]
    elif blamed[0].measured:
        lines = [f"Measured without {'; '.join(f'“{word.text}”: {outcome(word)}' for word in blamed)}."]
    else:
        lines = [f"Estimated by {explanation.method}, not checked: {', '.join(f'“{word.text}”' for word in blamed)}."]
    if others:
        listed = ", ".join(f"“{word.text}” {outcome(word)}" for word in others[:_MOST_LISTED])
        lines.append(f"Also tried without: {listed}{', …' if len(others) > _MOST_LISTED else '.'}")
    if explanation.dimensions:
        lines.append(f"Top latent dimensions: {', '.join(str(index) for index, _ in explanation.dimensions)}.")
    return lines + (["The text was truncated: the model read only its start."] if explanation.truncated else [])


class InTerminal:
    def __init__(self, explanation: Explanation, title: str = "") -> None:
        self.explanation, self.title = explanation, title

    def __rich_console__(
        self, console: rich.console.Console, options: rich.console.ConsoleOptions
    ) -> rich.console.RenderResult:
        explanation, plain = self.explanation, console.color_system is None or console.no_color
        yield rich.text.Text(printable(self.title + headline(explanation)), "bold")
        lines = []
        for field in range(len(explanation.texts)):
            line = rich.text.Text(f"{field - 1}) " if field and len(explanation.texts) > 2 else "")
            for text, blamed in pieces(explanation, field):
                line.append(
                    f"⟦{printable(text)}⟧" if blamed and plain else printable(text),
                    "bold black on yellow" if blamed else "",
                )
            lines.append(line)
        lines += [
            rich.text.Text(printable(line), "dim" if index else "cyan")
            for index, line in enumerate(findings(explanation))
        ]
        yield rich.padding.Padding(rich.console.Group(*lines), (0, 0, 0, 2), expand=False)


HELPERS = {"pieces": pieces, "headline": headline, "findings": findings, "outcome": outcome}


def as_html(explanations: Iterable[Explanation]) -> str:
    """A fragment with its own styles."""
    return "".join(render("notebook.html", explanations=explanations, **HELPERS))
