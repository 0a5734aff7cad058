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
# The titles of the bars that are open.
_showing: list[str] = []


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. Inside another bar, or for a single step, nothing is shown."""
    hidden = bool(_showing) or total == 1 or not hosts.is_primary()
    _showing.append(title)
    try:
        if hidden:
            yield lambda *_: None
        elif (console := rich.console.Console(stderr=True)).is_terminal or console.is_jupyter:
            with _bar(console, has_total=bool(total)) as bar:
                task = bar.add_task(title, total=total, completed=done, note="")
                yield lambda done, note="": bar.update(task, completed=done, note=note)
        else:
            yield _LogLines(title, total, done)
    finally:
        _showing.pop()


def _bar(console: rich.console.Console, *, has_total: bool) -> rich.progress.Progress:
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(bar_width=24),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("left  {task.fields[note]}" if has_total else "", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )


class _LogLines:
    """Logs the count now and then, with the time that is left at the rate since the last line."""

    def __init__(self, title: str, total: int | None, done: int) -> None:
        self.title = title
        self.total = total
        self.started = False
        self._mark(done)

    def __call__(self, done: int, note: str = "") -> None:
        if not self.started:
            # The first steps hold the compilation, which would inflate the estimate.
            self.started = done > self.marked_count
            self._mark(done)
        elapsed = time.monotonic() - self.marked_time
        if elapsed < _SECONDS_A_LINE or done == self.marked_count:
            return
        left = ""
        if self.total:
            seconds = round((self.total - done) * elapsed / (done - self.marked_count))
            left = f" of {self.total:,}, {datetime.timedelta(seconds=seconds)} left"
        logger.info("%s: %s%s  %s", self.title, f"{done:,}", left, note)
        self._mark(done)

    def _mark(self, done: int) -> None:
        self.marked_count = done
        self.marked_time = time.monotonic()
