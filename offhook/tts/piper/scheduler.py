"""One scheduler for all synthesis: the step whose listener will run dry soonest goes first.

A step that starts takes with it the waiting steps of its kind, as many as the model wants. Nothing
ever waits for a batch to fill, so batches grow only with the load.
"""

import asyncio
import heapq
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch

from offhook.core.workers import Workers
from offhook.engines.batcher import outcomes

T = TypeVar("T")
R = TypeVar("R")

_LEAD = 0.3  # seconds before its listener runs dry by which a step must start
_PATIENCE = 0.05  # the least that a step waits for a worker before the spare thread takes it
_WORTH_WIDENING = 1.3  # times the cores of a narrow step
_LONGEST_PAUSE = 60.0


@dataclass(eq=False)
class _Step:
    work: Callable[[Any], Sequence[Any]]
    item: Any
    dry: float
    batch: int
    exact: bool
    future: Future[Any] = field(default_factory=Future)
    timer: asyncio.TimerHandle | None = None


class Scheduler:
    def __init__(self, workers: Workers, *, batching: bool = False) -> None:
        """With `batching`, the models get one thread of their own, which feeds their device."""
        self._own = Workers(1, count=1) if batching else None
        self._shared, self._workers = workers, self._own or workers
        if self._own:
            workers.beside.append(self._own)
        self._lock = threading.Lock()
        self._waiting: set[_Step] = set()
        self._running = 0
        self._spare = ThreadPoolExecutor(1, "offhook-voice-spare")
        self._wide = _Wide(self._workers)

    async def run(
        self,
        work: Callable[[Sequence[T]], Sequence[R]],
        item: T,
        slack: float | None,
        *,
        batch: int = 1,
        exact: bool = False,
    ) -> R:
        """What `work` makes of `item`, which may go to it among up to `batch` others.

        Batches and thread counts change how sums are rounded, so an `exact` step has neither.
        Cancelled, a waiting step never runs; a running one finishes and is dropped.
        """
        dry = math.inf if slack is None else time.monotonic() + slack
        step = _Step(work, item, dry, 1 if exact else batch, exact)
        with self._lock:
            self._waiting.add(step)
        start_in = None if slack is None else slack - _LEAD
        ticket = self._workers.submit(partial(self._start, step), start_in, self)
        if start_in is not None and not self._own:
            self._help_in(max(start_in, _PATIENCE), step)
        try:
            result: R = await asyncio.wrap_future(step.future)
            return result
        finally:
            ticket.cancel()
            if step.timer:
                step.timer.cancel()
            with self._lock:
                self._waiting.discard(step)

    async def prepare(self, job: Callable[[], R], slack: float | None) -> R:
        """Run a job that needs no model, such as finding phonemes."""
        if self._own:
            return await self._shared.run(job, None if slack is None else slack - _LEAD)
        return await self.run(lambda _: [job()], None, slack, exact=True)

    def widened(self, job: Callable[[], R]) -> R | None:
        """Run a job on a lone stream's threads, if they are to be had. Blocks."""
        return self._wide.run(job) if self._workers.alone(self) else None

    def close(self) -> None:
        if self._own:
            self._own.close()

    def _help_in(self, seconds: float, step: _Step) -> None:
        step.timer = asyncio.get_running_loop().call_later(seconds, self._help, step)

    def _help(self, step: _Step) -> None:
        """Other engines' jobs cannot be interrupted. If they hold every worker, run beside them."""
        with self._lock:
            if step not in self._waiting:
                return
            if not self._running:
                self._spare.submit(self._start, min(self._waiting, key=lambda step: step.dry))
        self._help_in(_PATIENCE, step)  # the turn may have been another call's

    def _start(self, first: _Step) -> None:
        steps = self._take(first)
        if not steps:
            return
        job = partial(outcomes, first.work, [step.item for step in steps])
        try:
            use_threads(self._workers.width)
            widen = not first.exact and self._running == 1
            results = (self.widened(job) if widen else None) or job()
        except Exception as error:
            results = [error] * len(steps)
        with self._lock:
            self._running -= 1
        for step, outcome in zip(steps, results, strict=True):
            if isinstance(outcome, Exception):
                step.future.set_exception(outcome)
            else:
                step.future.set_result(outcome)

    def _take(self, first: _Step) -> list[_Step]:
        with self._lock:
            if first not in self._waiting:  # it was cancelled, or went with another
                return []
            self._waiting.remove(first)
            alike = (step for step in self._waiting if step.work == first.work and step.batch > 1)
            steps = [first, *heapq.nsmallest(first.batch - 1, alike, key=lambda step: step.dry)]
            self._waiting.difference_update(steps)
            steps = [step for step in steps if step.future.set_running_or_notify_cancel()]
            self._running += bool(steps)
            return steps


class _Wide:
    """Lends a lone stream the threads of a second worker.

    It is a thread of its own, since changing a thread's width empties its kernel cache. OpenMP's
    threads spin while they wait for each other, which is ruinous when they lack cores. So a step
    that did not get the cores stops the lending, for twice as long each time.
    """

    def __init__(self, workers: Workers, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._narrow, self._width = workers.width, workers.wide
        self._thread = ThreadPoolExecutor(1, "offhook-voice-wide")
        self._free = threading.Lock()
        self._resume, self._pause = 0.0, 0.0

    def run(self, job: Callable[[], T]) -> T | None:
        """None if it will not."""
        willing = self._width > self._narrow and self._now() >= self._resume
        if not (willing and self._free.acquire(blocking=False)):
            return None
        try:
            result, cores = self._thread.submit(self._timed, job).result()
        finally:
            self._free.release()
        if cores >= _WORTH_WIDENING * self._narrow:
            self._pause /= 2
        else:
            self._resume = self._now() + self._pause
            self._pause = min(2 * self._pause + 0.25, _LONGEST_PAUSE)
        return result

    def _timed(self, job: Callable[[], T]) -> tuple[T, float]:
        """The result, and how many cores the process had meanwhile."""
        use_threads(self._width)
        began, used = time.perf_counter(), time.process_time()
        return job(), (time.process_time() - used) / (time.perf_counter() - began)


def use_threads(count: int) -> None:
    """torch keeps this setting for each thread."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
