"""The flags that settle what a file leaves open."""

import codecs
import dataclasses

from cue_jax.errors import InputError, require


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a data file. Whatever is left as None is detected."""

    text_column: str | None = None
    """The column that holds the text, by name or by number from 1."""
    pair_column: str | None = None
    """The column that holds a second text."""
    label_column: str | None = None
    """The column that holds the label."""
    label_map: str | None = None
    """The file's labels as the model's, such as 'bad=NEGATIVE,good=POSITIVE' or 'bad=0,good=1'."""
    separator: str | None = None
    """The character between cells, or 'tab'."""
    encoding: str | None = None
    """The text encoding, such as latin-1 or shift_jis."""
    quoting: bool | None = None
    """Whether double quotes enclose cells (True) or are ordinary text (False)."""
    header: bool | None = None
    """Whether the table has a row of column names."""
    sheet: str | None = None
    """The sheet of an xlsx workbook."""

    def __post_init__(self) -> None:
        require(self.delimiter is None or len(self.delimiter) == 1, "--separator takes one character, or 'tab'.")
        require(self.delimiter not in ('"', "\n", "\r"), "--separator cannot be a quote or a line end.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError as error:
            raise InputError(f"{self.encoding!r}, given for --encoding, is not a known text encoding.") from error

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", "\\t") else self.separator
