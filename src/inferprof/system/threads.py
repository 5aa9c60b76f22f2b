"""Work on several threads, for libraries that let go of Python's lock."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Generic, TypeVar

Given = TypeVar("Given")
Made = TypeVar("Made")


def begun(*works: Callable[[], Made]) -> list[Future[Made]]:
    """One after another, on a thread of their own."""
    pool = ThreadPoolExecutor(1)
    futures = list(map(pool.submit, works))
    pool.shutdown(wait=False)
    return futures


def map_in_order(
    work: Callable[[Given], Made], inputs: Iterable[Given], threads: int, ahead: int
) -> Iterator[Made]:
    """Takes at most `ahead` inputs beyond the one whose result is due, which bounds the memory."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Made]] = deque()
        for each in inputs:
            running.append(pool.submit(work, each))
            if len(running) > ahead:
                yield running.popleft().result()
        yield from (future.result() for future in running)


@contextmanager
def working_beside(ahead: int) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Gives a function that hands work to one other thread, and waits if that is `ahead` behind."""
    with ThreadPoolExecutor(1) as pool:
        running: deque[Future[object]] = deque()

        def hand_over(work: Callable[[], object]) -> None:
            running.append(pool.submit(work))
            if len(running) > ahead:
                running.popleft().result()

        yield hand_over
        for future in running:
            future.result()


class Recent(Generic[Made]):
    """The results that were last asked for. A thread waits for one that another is computing."""

    def __init__(self, count: int) -> None:
        self._slot_of: Callable[[Hashable], list[Made]] = lru_cache(count)(lambda _: [])
        self._lock = Lock()

    def get(self, key: Hashable, compute: Callable[[], Made]) -> Made:
        with self._lock:
            if not (slot := self._slot_of(key)):
                slot.append(compute())
            return slot[0]
