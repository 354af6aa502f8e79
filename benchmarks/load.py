"""The scenarios of many calls: what each costs, and how many a server holds."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import material
from benchmarks.conversation import Dial
from benchmarks.crowd import CYCLE, Crowd, Step
from benchmarks.material import Clip, Half
from benchmarks.servers import MOST_CALLS, OFFHOOK
from offhook.client.caller import levels_of
from offhook.core.errors import OffhookError

FEW = 4
"""Calls in `cpu` and `memory`."""
SLACK = 0.5
"""Seconds by which the p95 wait of a crowd that is held may exceed a lone call's."""
LONGER = 10
"""How many times as long the calls are at the second reading of memory."""
_SIZES = (2, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, MOST_CALLS)
_EASY = 0.5  # of a core: a size at which the server would use less is skipped, up to fourfold


@dataclass
class Memory:
    """Resident megabytes of the server."""

    clip: Clip
    none: float
    one: float
    few: float
    later: float | None
    generator_cpu: float

    @property
    def further(self) -> float:
        return (self.few - self.one) / (FEW - 1)

    @property
    def growth(self) -> float | None:
        """Of each call, between the two readings."""
        return None if self.later is None else (self.later - self.few) / FEW


async def unbroken_order(speech: Path, half: Half, count: int) -> list[Clip]:
    """Everyone says one order, so that waits differ by load alone. It has no pause to mistake
    for its end. It comes `count` times, which is how many cycles a measurement lasts."""

    def longest_pause(clip: Clip) -> int:
        runs = itertools.groupby(levels_of(clip.samples) < 0.1 * np.std(clip.samples))
        return max((len(list(run)) for quiet, run in runs if quiet), default=0)

    usual = sorted(material.orders(speech, half, 30), key=lambda clip: abs(clip.seconds - 2.2))
    return [replace(min(usual[:6], key=longest_pause), text="A large latte, please.")] * count


def held(step: Step, lone: Step) -> bool:
    return not step.lost and step.p95 < float("inf") and step.p95 <= lone.p95 + SLACK


def most_held(steps: Sequence[Step]) -> int:
    return max((step.calls for step in steps if held(step, steps[0])), default=0)


async def cpu(dial: Dial, clips: list[Clip]) -> list[Step]:
    with dial.services.crowded(clips[0]):
        async with Crowd(dial.server, clips[0]) as crowd:
            await crowd.grow(FEW)
            await asyncio.sleep(CYCLE / 2)  # past what a call costs only once
            step = await crowd.measure(len(clips) * CYCLE)
            _check(crowd, step)
            return [step]


async def capacity(dial: Dial, clips: list[Clip]) -> list[Step]:
    """Grows the crowd until it is not held."""
    with dial.services.crowded(clips[0]):
        async with Crowd(dial.server, clips[0], dial.server.engines == "defaults") as crowd:
            await crowd.grow(1)
            steps = [await crowd.measure((len(clips) + 2) * CYCLE)]
            _check(crowd, steps[0])
            while held(steps[-1], steps[0]) and steps[-1].calls < MOST_CALLS:
                calls, factor = steps[-1].calls, min(4, _EASY / max(steps[-1].server_cpu, 0.01))
                larger = [size for size in _SIZES if size > calls]
                await crowd.grow(max([larger[0], *(n for n in larger if n <= calls * factor)]))
                steps.append(await crowd.measure(len(clips) * CYCLE))
            return steps


async def memory(dial: Dial, clips: list[Clip]) -> list[Memory]:
    server, length = dial.server, len(clips) * CYCLE
    with dial.services.crowded(clips[0]):
        async with Crowd(server, clips[0]) as crowd:
            none = server.megabytes()
            await crowd.grow(1)
            await asyncio.sleep(length)
            one = server.megabytes()
            await crowd.grow(FEW)
            step = await crowd.measure(length)
            few, later = server.megabytes(), None
            if server.peer == OFFHOOK:  # only its flatness has a target
                step = await crowd.measure((LONGER - 1) * length)
                later = server.megabytes()
            _check(crowd, step)
            return [Memory(clips[0], none, one, few, later, step.generator_cpu)]


def _check(crowd: Crowd, step: Step) -> None:
    """A server that does no work must not pass for a cheap one."""
    if crowd.failures:
        raise OffhookError(crowd.failures[0])
    if step.median == float("inf"):
        raise OffhookError(f"most turns got no answer in time (calls at once: {step.calls})")
