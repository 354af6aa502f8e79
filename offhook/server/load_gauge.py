"""Whether the machine can take another call, by what the calls in progress are costing."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from offhook.core.clock import Alarm, Clock

_INTERVAL = 0.2
_MEMORY = 4.0  # seconds: longer than one recognition, or a spike from another process
_MODELS_FULL = 0.8  # of their time; turns come in clumps, and need the rest
_LOOP_FULL = 0.9  # its work is even, and each further call costs it less than the average
_LATE = 0.06  # a timer this late would be heard in a call
_OFTEN = 0.5  # the share of late timers from which the loop counts as starved
_LOOP_GUESS = 64  # calls that the event loop is trusted with before any has been measured


@dataclass
class _Resource:
    name: str
    full: float
    guess: float
    """A call's share of it, until calls have been measured."""
    used: float = 0.0


@dataclass
class LoadGauge:
    """Smooths the use of the event loop and of the models, and the number of calls, alike.

    Use over number is then a call's cost. Calls too new to show in the averages are charged at
    that cost, so a burst cannot slip in, and calls that have just left make room at once.
    """

    clock: Clock
    calls: Callable[[], int]
    models: Callable[[], float]
    """Reads their use, from 0 to 1."""
    model_guess: float
    """How many calls the models are trusted with at first."""
    loop_seconds: Callable[[], float] = time.thread_time
    on_lag: Callable[[float], None] = lambda seconds: None
    """Is told how late each timer rings during calls."""

    def __post_init__(self) -> None:
        self._loop = _Resource("its event loop", _LOOP_FULL, _LOOP_FULL / _LOOP_GUESS)
        self._models = _Resource("its models", _MODELS_FULL, _MODELS_FULL / self.model_guess)
        self._measured = 0.0  # calls
        self._late = 0.0
        self._last: tuple[float, float] | None = None  # the time, and the loop's seconds of work
        self._alarm = Alarm(self.clock, self._sample)

    def watch(self) -> None:
        """A call has started. Measuring stops by itself once none is left."""
        if self._last is None:
            self._last = self.clock.time(), self.loop_seconds()
            self._alarm.set(self._last[0] + _INTERVAL)

    def close(self) -> None:
        self._alarm.set(None)
        self._last = None
        self._measured = self._late = self._loop.used = self._models.used = 0.0

    @property
    def shortage(self) -> str | None:
        """Why there is no room for another call, or None when there is."""
        calls = self.calls()
        for resource in (self._loop, self._models):
            # The guess counts as one more measured call, so that it fades as real ones come.
            cost = (resource.used + resource.guess) / (self._measured + 1)
            if calls and resource.used + (calls - self._measured) * cost > resource.full - 1e-9:
                return f"the calls in progress keep {resource.name} busy"
        return "the machine is too busy to keep time" if calls and self._late > _OFTEN else None

    def _sample(self) -> None:
        assert self._last
        elapsed = self.clock.time() - self._last[0]
        worked, self._last = self.loop_seconds() - self._last[1], None
        # Every sample weighs the same, so that one stall counts once, however long it was.
        weight = 1 - math.exp(-_INTERVAL / _MEMORY)
        self._loop.used += weight * (worked / elapsed - self._loop.used)
        self._models.used += weight * (self.models() - self._models.used)
        self._measured += weight * (self.calls() - self._measured)
        self._late += weight * ((elapsed > _INTERVAL + _LATE) - self._late)
        if self.calls():
            self.on_lag(max(0.0, elapsed - _INTERVAL))
        if self.calls() or self._measured > 0.1:
            self.watch()
        else:
            self.close()
