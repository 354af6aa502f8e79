"""Time, as something passed in: the event loop in service, a virtual clock in tests."""

import asyncio
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    """The part of an asyncio event loop that keeps time."""

    def time(self) -> float: ...

    def call_at(self, when: float, callback: Callable[[], object], /) -> Timer: ...


async def sleep_until(clock: Clock, when: float) -> None:
    rung = asyncio.Event()
    timer = clock.call_at(when, rung.set)
    try:
        await rung.wait()
    finally:
        timer.cancel()


class Alarm:
    """One movable timer. Putting it off costs nothing, so it may be set on every packet."""

    def __init__(self, clock: Clock, ring: Callable[[], object]) -> None:
        self._clock = clock
        self._ring = ring
        self._when: float | None = None
        self._timer: Timer | None = None
        self._timer_at = 0.0

    def set(self, when: float | None) -> None:
        """Ring at `when` instead of any earlier setting, or never."""
        self._when = when
        if self._timer and (when is None or when < self._timer_at):
            self._timer.cancel()
            self._timer = None
        if when is not None and self._timer is None:
            self._timer, self._timer_at = self._clock.call_at(when, self._wake), when

    def _wake(self) -> None:
        self._timer = None
        if self._when is not None and self._when > self._timer_at:
            self.set(self._when)
        else:
            self._when = None
            self._ring()
