"""Makes SIGTERM and Ctrl-C end a command wherever they find it. A training loop takes them over, to save first."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_RESEND_SECONDS = 0.05


class _Terminated(KeyboardInterrupt):
    pass


def signal_behind(stop: KeyboardInterrupt) -> signal.Signals:
    return signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT


@contextlib.contextmanager
def signals_unwind() -> Iterator[None]:
    """SIGTERM raises as Ctrl-C does, so that a half-written file is removed."""
    timers: list[threading.Timer] = []

    def stop(number: int, _: object) -> None:
        raise _Terminated

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised inside a garbage collector's callback, and JAX has one."""
        if not isinstance(dropped.exc_value, KeyboardInterrupt):
            previous_hook(dropped)
            return
        timers.append(threading.Timer(_RESEND_SECONDS, signal.raise_signal, [signal_behind(dropped.exc_value)]))
        timers[-1].start()

    previous_handler = signal.signal(signal.SIGTERM, stop)
    previous_hook, sys.unraisablehook = sys.unraisablehook, resend
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        sys.unraisablehook = previous_hook
        signal.signal(signal.SIGTERM, previous_handler)
