"""The errors that the command line reports in one line, without a traceback."""

import difflib
from collections.abc import Iterable

from cue_jax.spelling import for_caller


class InputError(Exception):
    """A wrong call or bad input. The message names the cause and, where there is one, the fix."""

    def __init__(self, message: str = "") -> None:
        super().__init__(for_caller(message))


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is intact."""

    def __init__(self, message: str = "") -> None:
        super().__init__(for_caller(message))


class Interrupted(TrainingError):
    """A signal stopped training after its state was saved; the same call resumes it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists them."""
    names = list(known)
    close = difflib.get_close_matches(typed, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(names)}."


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, short enough for a one-line message."""
    shown = [str(item)[:60] for item in items]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def cause_of(error: BaseException) -> str:
    """Another library's error, short enough for a one-line message."""
    first_line = (str(error).strip().splitlines() or [""])[0][:300].rstrip(". ")
    return first_line if isinstance(error, InputError) else f"{type(error).__name__}: {first_line}".removesuffix(": ")


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)
