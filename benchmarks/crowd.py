"""Many calls at once, each taking turns for as long as the crowd lasts."""

import asyncio
import itertools
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from benchmarks import scoring
from benchmarks.callers import LightCaller, Tape
from benchmarks.conversation import ANSWER_WAIT
from benchmarks.material import Clip
from benchmarks.servers import Running
from benchmarks.standins import FIRST_TOKEN
from offhook.core.errors import OffhookError

CYCLE = 6.0
"""About how many seconds a call takes from one turn to the next."""
ATTENTIVE = 4
"""So many callers decode all that they get, and count gaps. The rest hear only a reply's start."""
_LISTEN = 2.4  # seconds from a reply's first sound to the caller's next
_LONG_REPLY = 3.0  # the most that a caller waits beyond that for a real model's reply to end
_FEWEST_TURNS = 2
_OVERTIME = 30.0  # the most that a measurement is drawn out to get them


@dataclass
class _Turn:
    ended: float
    wait: float | None = None
    """Infinite if it got no answer, and None if it was talked over."""
    done: bool = False


@dataclass
class Step:
    """What was measured while the crowd had one size. CPU is in cores."""

    clip: Clip
    calls: int
    lost: int
    """Calls that were refused, or that ended."""
    turns: int
    talked_over: int
    median: float
    p95: float
    gaps: int
    late: float
    """The share of packets that came late."""
    server_cpu: float
    generator_cpu: float


class Crowd:
    """With `whole_replies`, their length is unknown, so every caller is attentive."""

    def __init__(self, server: Running, clip: Clip, whole_replies: bool = False) -> None:
        self._server = server
        self._tape = Tape.of(clip)
        self._attentive = math.inf if whole_replies else ATTENTIVE
        self._chance = random.Random(0)
        self._tasks: list[asyncio.Task[None]] = []
        self._callers: list[LightCaller] = []
        self._turns: list[_Turn] = []
        self._gaps = 0
        self.failures: list[str] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def grow(self, calls: int) -> None:
        """Add calls evenly over one cycle, and return when each is up or has failed."""
        more, dialled = calls - len(self._tasks), []
        for n in range(more):
            await asyncio.sleep(CYCLE / more if n else 0)
            dialled.append(asyncio.Event())
            attentive = len(self._tasks) < self._attentive
            self._tasks.append(asyncio.create_task(self._call(attentive, dialled[-1])))
        for event in dialled:
            await event.wait()

    async def measure(self, seconds: float) -> Step:
        """The turns that end within these seconds, or longer if turns are slow to come."""
        start, before = time.monotonic(), self._counts()
        await asyncio.sleep(seconds)
        while sum(turn.ended >= start for turn in self._turns) < _FEWEST_TURNS:
            if self.failures or time.monotonic() > start + seconds + _OVERTIME:
                break
            await asyncio.sleep(0.1)
        end = time.monotonic()
        server, generator, arrived, late, gaps = (self._counts() - before).tolist()
        turns = [turn for turn in self._turns if start <= turn.ended <= end]
        while not all(turn.done for turn in turns):
            await asyncio.sleep(0.05)
        waits = [turn.wait for turn in turns if turn.wait is not None] or [math.inf]
        median, p95 = np.percentile(waits, [50, 95], method="inverted_cdf").tolist()
        return Step(
            self._tape.clip,
            calls=len(self._tasks),
            lost=len(self.failures),
            turns=len(turns),
            talked_over=sum(turn.wait is None for turn in turns),
            median=median,
            p95=p95,
            gaps=round(gaps),
            late=late / max(arrived, 1),
            server_cpu=server / (end - start),
            generator_cpu=generator / (end - start),
        )

    def _counts(self) -> np.ndarray:
        arrived, late = sum(c.arrived for c in self._callers), sum(c.late for c in self._callers)
        return np.array([self._server.cpu(), time.process_time(), arrived, late, self._gaps])

    async def _call(self, attentive: bool, dialled: asyncio.Event) -> None:
        try:
            async with self._server.caller(partial(LightCaller, self._tape)) as caller:
                dialled.set()
                self._callers.append(caller)
                caller.listen(attentive)
                for number in itertools.count():
                    await asyncio.sleep(self._chance.uniform(0.4, 0.8))
                    await self._turn(caller, attentive, measured=number > 0)
        except OffhookError as error:
            self.failures.append(str(error))
        finally:
            dialled.set()

    async def _turn(self, caller: LightCaller, attentive: bool, measured: bool) -> None:
        caller.packets.clear()
        said = await caller.play(self._tape.clip.samples, speech_level=0.0)
        caller.listen(True)
        turn = _Turn(said.last, math.inf)
        if measured:
            self._turns.append(turn)
        try:
            first = await asyncio.wait_for(caller.audible(said.last), ANSWER_WAIT)
            turn.wait = first - said.last if first - said.last > FIRST_TOKEN else None
        except TimeoutError:
            return
        finally:
            turn.done = True
            caller.listen(attentive)
        await asyncio.sleep(_LISTEN)
        if attentive:
            with suppress(TimeoutError):
                await asyncio.wait_for(caller.quiet(scoring.NATURAL_PAUSE), _LONG_REPLY)
            if measured and turn.wait:
                self._gaps += scoring.gaps(caller.packets, first, time.monotonic())
