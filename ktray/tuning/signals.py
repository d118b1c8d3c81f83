"""Turn Ctrl-C and SIGTERM into a request to stop in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def catch_stop_signals(
    stop_requested: threading.Event, on_signal: Callable[[], None] | None = None
) -> Iterator[None]:
    """Within the block, a signal sets the event and calls `on_signal`, and the program goes on.

    A second Ctrl-C raises KeyboardInterrupt. Outside the main thread, where Python allows no signal
    handlers, this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(signal_number: int, _: FrameType | None) -> None:
        if stop_requested.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_requested.set()
        if on_signal is not None:
            # On a thread, because this handler may have interrupted a print, and must not print.
            threading.Thread(target=on_signal).start()

    previous_handlers = {}
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        previous_handlers[signal_number] = signal.signal(signal_number, handle)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
