"""A progress bar on a terminal, and an occasional log line anywhere else."""

import contextlib
import datetime
import logging
import time
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

from cue_jax.devices import hosts

logger = logging.getLogger(__name__)

_SECONDS_A_LINE = 20
_showing: list[str] = []


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. Inside another bar, nothing is shown."""
    hidden = bool(_showing) or not hosts.is_primary()
    _showing.append(title)
    try:
        if hidden:
            yield lambda *_: None
        elif (console := rich.console.Console(stderr=True)).is_terminal or console.is_jupyter:
            columns = (
                rich.progress.TextColumn("{task.description}", markup=False),
                rich.progress.BarColumn(bar_width=24),
                rich.progress.MofNCompleteColumn(),
                rich.progress.TimeRemainingColumn(),
                rich.progress.TextColumn("left  {task.fields[note]}" if total else "", markup=False),
            )
            with rich.progress.Progress(
                *columns, console=console, transient=True, refresh_per_second=2, redirect_stdout=False
            ) as bar:
                task = bar.add_task(title, total=total, completed=done, note="")
                yield lambda done, note="": bar.update(task, completed=done, note=note)
        else:
            yield _Lines(title, total, done)
    finally:
        _showing.pop()


class _Lines:
    def __init__(self, title: str, total: int | None, done: int) -> None:
        self.title, self.total, self.done, self.since = title, total, done, time.monotonic()
        self.started = False

    def __call__(self, done: int, note: str = "") -> None:
        if not self.started:
            # The first steps hold the compilation, which would inflate the estimate.
            self.started, self.done, self.since = done > self.done, done, time.monotonic()
        elapsed = time.monotonic() - self.since
        if elapsed < _SECONDS_A_LINE or done == self.done:
            return
        left = ""
        if self.total:
            seconds = round((self.total - done) * elapsed / (done - self.done))
            left = f" of {self.total:,}, {datetime.timedelta(seconds=seconds)} left"
        logger.info("%s: %s%s  %s", self.title, f"{done:,}", left, note)
        self.done, self.since = done, time.monotonic()
