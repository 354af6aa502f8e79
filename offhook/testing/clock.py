"""A clock that moves only when told to."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class _Timer:
    when: float
    callback: Callable[[], object] | None

    def cancel(self) -> None:
        self.callback = None


class VirtualClock:
    def __init__(self) -> None:
        self._now = 0.0
        self._timers: list[_Timer] = []  # by time, and then in the order that they were set

    def time(self) -> float:
        return self._now

    def call_at(self, when: float, callback: Callable[[], object], /) -> _Timer:
        bisect.insort(self._timers, timer := _Timer(when, callback), key=lambda each: each.when)
        return timer

    def advance(self, seconds: float) -> None:
        end = self._now + seconds
        while self._timers and self._timers[0].when <= end:
            timer = self._timers.pop(0)
            if timer.callback:
                self._now = max(self._now, timer.when)
                timer.callback()
        self._now = end
