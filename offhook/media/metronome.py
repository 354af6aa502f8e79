"""The 20 ms beat of outgoing audio."""

from offhook.core.audio import FRAME
from offhook.core.clock import Clock, sleep_until

_MAX_CATCH_UP = 0.2  # later than this, a burst would only swell the far side's buffer


class Metronome:
    """Beats are counted from the first, never from the last wake-up, so stalls do not add up."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._due: float | None = None

    async def beat(self) -> None:
        now = self._clock.time()
        if self._due is None or now - self._due > _MAX_CATCH_UP:
            self._due = now
        due, self._due = self._due, self._due + FRAME
        await sleep_until(self._clock, due)
