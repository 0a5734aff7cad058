"""Turns SIGTERM and Ctrl-C into a request that the training loop meets between steps."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from cue_jax.devices import hosts


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], int | None]]:
    """Yield a function that gives the signal's number once it is time to stop."""
    several = hosts.are_several()
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        if several:
            # jax.distributed owns SIGTERM, and brings every host to a stop at one step.
            signal.raise_signal(signal.SIGTERM)

    def poll() -> int | None:
        if several:
            return next(iter(received), signal.SIGTERM) if hosts.preempted() else None
        return next(iter(received), None)

    numbers = [signal.SIGINT] if several else [signal.SIGINT, signal.SIGTERM]
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in numbers if can_handle}
    try:
        yield poll
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
