"""Progress, warnings and errors, on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from cue_jax.rendering import printable


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, as a progress bar stands in for it to keep lines above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


@contextlib.contextmanager
def messages_on_standard_error() -> Iterator[None]:
    logger, handler = logging.getLogger("cue_jax"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # A console with a narrow encoding, as on Windows, should show an escape and not crash.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
