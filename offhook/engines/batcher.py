"""Gathers the work of many threads for one device."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from offhook.core.workers import survivable

T = TypeVar("T")
R = TypeVar("R")


def outcomes(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R | Exception]:
    """Each item's result or error. A batch that fails is repeated singly, to find whose it is."""
    try:
        return list(work(items))
    except BaseException as error:
        if len(items) == 1:
            return [survivable(error)]
    return [outcomes(work, [item])[0] for item in items]  # here, the batch's memory is free again


class Batcher(Generic[T, R]):
    """Nothing waits for a batch to fill: what came during one batch is the next."""

    def __init__(self, work: Callable[[Sequence[T]], Sequence[R]], most: int) -> None:
        self._work, self._most = work, most
        self._waiting = deque[tuple[T, Future[R]]]()
        self._thread = ThreadPoolExecutor(1, "offhook-batcher")

    def run(self, *items: T) -> list[R]:
        """Blocks."""
        entries = [(item, Future[R]()) for item in items]
        self._waiting.extend(entries)
        self._thread.submit(self._drain)
        return [future.result() for _, future in entries]

    def _drain(self) -> None:
        while count := min(self._most, len(self._waiting)):
            items, futures = zip(*(self._waiting.popleft() for _ in range(count)), strict=True)
            for future, outcome in zip(futures, outcomes(self._work, items), strict=True):
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
