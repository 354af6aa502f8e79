"""The threads that all models share, most urgent job first."""

import asyncio
import itertools
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_NOT_LIVE = 3600.0  # the slack of work that no caller waits for: after all live work, in order


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """One thread budget for every engine: `count` jobs at once, each `width` threads wide.

    There are at least two, so that a recognition, which cannot be interrupted, never silences a
    call that is speaking.
    """

    def __init__(self, threads: int | None = None) -> None:
        budget = threads or usable_cores()
        self.count = max(2, budget // 4)
        self.width = max(1, budget // self.count)
        self._order = itertools.count()
        self._jobs: queue.PriorityQueue[tuple[float, int, Future[Any], Callable[[], Any] | None]]
        self._jobs = queue.PriorityQueue()
        self._threads = [
            threading.Thread(target=self._work, name=f"offhook-worker-{n}", daemon=True)
            for n in range(self.count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def waiting(self) -> int:
        """Jobs not yet started: a measure of load."""
        return self._jobs.qsize()

    async def run(self, job: Callable[[], T], slack: float | None = None) -> T:
        """Run a job whose result a caller needs within `slack` seconds (None: no caller does).

        Cancelled, a waiting job never runs. A running one finishes and its result is dropped.
        """
        future: Future[T] = Future()
        due = time.monotonic() + (_NOT_LIVE if slack is None else slack)
        self._jobs.put((due, next(self._order), future, job))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Stop the threads once the jobs already given have run."""
        for _ in self._threads:
            self._jobs.put((math.inf, next(self._order), Future(), None))
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while True:
            _, _, future, job = self._jobs.get()
            if job is None:
                return
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
            del future, job  # an idle thread must not keep the last job's audio alive
