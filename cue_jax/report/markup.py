"""Keeps users' names as text in Markdown and LaTeX."""

import re
import unicodedata

from cue_jax.rendering import printable

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    # After `\\` or a rule, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "(": "{(}",
    **{
        sign: f"$\\{name}$"
        for sign, name in {"±": "pm", "≤": "leq", "≥": "geq", "≈": "approx", "−": "mathbin-"}.items()
    },
}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
_LATIN_LOOKING = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
# What pdfLaTeX sets without a further package.
_SETTABLE = re.compile("[ -~¡-ª¬-º¼-ÏÑ-Ýß-ïñ-ýĀ-ăĆ-ďĒ-ėĚ-ĥİıŁ-ňŌ-ťŨ-űŴ-ž–—‘’“”…→€]")


def markdown_text(text: str) -> str:
    """An underscore inside a word, and a bracket that opens no link, are no markup."""
    return re.sub(r"[\\`*<>|$~&#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    """A character that pdfLaTeX has no glyph for is shown by its number."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # Pairs of these would become a dash or a quote.


def _latex_character(character: str) -> str:
    character = _LATIN_LOOKING.get(character, character)
    if character in _LATEX or _SETTABLE.match(character):
        return _LATEX.get(character, character)
    if "Α" <= character <= "ω" and (greek := _GREEK.fullmatch(unicodedata.name(character, ""))):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"$\\{name if greek[1] == 'SMALL' else name.capitalize()}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"
