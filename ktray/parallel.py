"""Sharing the final computations among whatever is idle: cores here, or workers elsewhere.

The calling thread takes jobs too. So nothing waits for a helper to start, and a job that a helper
drops is simply done here, where its error is raised if it has one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.2


class Helper:
    """A further thread of this process. PyTorch, NumPy and Numba compute without the GIL."""

    is_remote = False

    def is_ready(self) -> bool:
        return True

    def run(self, job: Callable[[], T]) -> T:
        return job()


_HELPERS: ContextVar[Sequence[Helper]] = ContextVar("helpers", default=())


@contextmanager
def helped_by(helpers: Sequence[Helper]) -> Iterator[None]:
    token = _HELPERS.set(helpers)
    try:
        yield
    finally:
        _HELPERS.reset(token)


def run_all(jobs: Sequence[Callable[[], T]], *, only_here: bool = False) -> list[T]:
    """Their results, in order. Jobs must bear being run twice, and pickle unless `only_here`."""
    waiting, results, taken = deque(range(len(jobs))), dict[int, Any](), threading.Event()

    def work(helper: Helper) -> None:
        while (number := _take(waiting)) is not None:
            results[number] = helper.run(jobs[number])

    def assist(helper: Helper) -> None:
        with suppress(Exception):
            while not (helper.is_ready() or taken.wait(_POLL_SECONDS)):
                pass
            work(helper)

    helpers = _HELPERS.get() if len(jobs) > 1 else ()
    helpers = [helper for helper in helpers if not (only_here and helper.is_remote)]
    threads = [threading.Thread(target=assist, args=(h,), daemon=True) for h in helpers]
    for thread in threads:
        thread.start()
    try:
        work(Helper())
    finally:
        waiting.clear()
        taken.set()
        for thread in threads:
            thread.join()
    return [results[n] if n in results else job() for n, job in enumerate(jobs)]


def _take(waiting: deque[int]) -> int | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
