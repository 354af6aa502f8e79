"""The threads that all models share, most urgent job first."""

import asyncio
import itertools
import math
import os
import queue
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from offhook.core import devices

T = TypeVar("T")

_NOT_LIVE = 3600.0  # the slack of work that no caller waits for: after all live work, in order
_MEMORY = 2.0  # seconds in which the weight of past load falls to 1/e
_BATCHED = 32  # jobs that may wait for one GPU at once
_BETWEEN_JOBS = 0.005  # an engine that works in steps, as a chat model does, is back within this


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def survivable(error: BaseException) -> Exception:
    """What a job's caller gets: nothing that would stop the event loop, and no tensors.

    The frames of a job that ran out of memory would otherwise keep that memory from the next.
    """
    traceback.clear_frames(error.__traceback__)
    devices.note_failure(error)
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError(repr(error))  # such as a Rust library's panic
    wrapped.__cause__ = error
    return wrapped


class Loaded(Protocol):
    @property
    def live_load(self) -> float: ...
    @property
    def waiting(self) -> int: ...


class _Job(NamedTuple):
    due: float
    order: int
    future: Future[Any]
    work: Callable[[], Any] | None
    live: bool = False
    owner: object = None


class Workers:
    """One thread budget for every engine: `count` jobs at once, each `width` threads wide.

    By default there are at least two, so that a recognition, which cannot be interrupted, never
    silences a call that is speaking.
    """

    def __init__(
        self,
        threads: int | None = None,
        *,
        count: int | None = None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.budget = threads or usable_cores()
        self.count = count or max(2, self.budget // 4)
        self.width = max(1, self.budget // self.count)
        self.wide = min(self.budget, 2 * self.width)
        """The threads of a job that may borrow those of a second worker."""
        self._now = now
        self._order = itertools.count()
        self._jobs: queue.PriorityQueue[_Job] = queue.PriorityQueue()
        self._lock = threading.Lock()
        self._live = 0
        self.beside: list[Loaded] = []
        """Threads of an engine's own, or of another process. They too can be what is full."""
        self._children: list[Workers] = []
        self._load, self._load_at = 0.0, now()
        self._running = Counter[int]()  # jobs, by the id of their owner
        self._active: dict[int, float] = {}  # when each owner last started or ended one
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

    @property
    def backlog(self) -> int:
        """The same, or that of the threads `beside` these if it is more."""
        return max(each.waiting for each in (self, *self.beside))

    @property
    def live_load(self) -> float:
        """The share, 0 to 1, of the workers' last few seconds that went to work for live calls."""
        with self._lock:
            own = self._update_load()
        return max([own, *(other.live_load for other in self.beside)])

    @property
    def spare(self) -> bool:
        """Whether work that can be done without would leave a worker free for an urgent job."""
        with self._lock:
            return not self.waiting and self._running.total() + 1 < self.count

    def alone(self, owner: object) -> bool:
        """Whether no job is waiting, and nobody but `owner` is using the workers."""
        with self._lock:
            recent = self._now() - _BETWEEN_JOBS
            users = {who for who, at in self._active.items() if self._running[who] or at > recent}
            return users <= {id(owner)} and not self.waiting

    async def run(self, job: Callable[[], T], slack: float | None = None) -> T:
        """Run a job whose result a caller needs within `slack` seconds (None: no caller does).

        Cancelled, a waiting job never runs. A running one finishes and its result is dropped.
        """
        return await asyncio.wrap_future(self.submit(job, slack))

    def submit(self, job: Callable[[], T], slack: float | None, owner: object = None) -> Future[T]:
        """`run`, without the waiting. `owner` is what the job will pass to `alone`."""
        future: Future[T] = Future()
        due = self._now() + (_NOT_LIVE if slack is None else slack)
        self._jobs.put(_Job(due, next(self._order), future, job, slack is not None, owner))
        return future

    def for_device(self) -> "Workers":
        """Workers for a model whose jobs only wait for a GPU, where they become batches."""
        self.beside.append(others := Workers(1, count=_BATCHED))
        self._children.append(others)
        return others

    def close(self) -> None:
        """Stop the threads once the jobs already given have run."""
        for child in self._children:
            child.close()
        for _ in self._threads:
            self._jobs.put(_Job(math.inf, next(self._order), Future(), None))
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()).work:
            if job.future.set_running_or_notify_cancel():
                self._count(job, 1)
                try:
                    settle = partial(job.future.set_result, job.work())
                except BaseException as error:
                    settle = partial(job.future.set_exception, survivable(error))
                self._count(job, -1)  # first, so that whoever waited finds this worker free
                settle()
                del settle
            del job  # an idle thread must not keep the last job's audio alive

    def _count(self, job: _Job, change: int) -> None:
        with self._lock:
            self._update_load()
            self._running[id(job.owner)] += change
            self._live += change * job.live
            self._active[id(job.owner)] = self._load_at

    def _update_load(self) -> float:
        now, busy = self._now(), self._live / self.count
        self._load = busy + (self._load - busy) * math.exp((self._load_at - now) / _MEMORY)
        self._load_at = now
        return self._load
