"""Deferred handling of Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Turn the first SIGINT into an event, so that the caller can stop where its state is consistent.

    A second SIGINT goes to the previous handler. Outside the main thread, which alone receives signals, and where
    SIGINT is ignored or handled outside Python, the event is never set.
    """
    interrupt_event = threading.Event()
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or previous_handler in (None, signal.SIG_IGN):
        yield interrupt_event
        return

    def handle_interrupt(*_: object) -> None:
        interrupt_event.set()
        signal.signal(signal.SIGINT, previous_handler)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupt_event
    finally:
        signal.signal(signal.SIGINT, previous_handler)
