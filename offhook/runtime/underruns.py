"""Notes the gaps in a reply that has begun to sound, and what each one waited for."""

from collections import Counter

from offhook.core.audio import FRAME_SECONDS
from offhook.runtime.event_bus import EventBus


class Underruns:
    def __init__(self, turn: int, bus: EventBus) -> None:
        self._turn = turn
        self._bus = bus
        self._sounding = False
        self._missed = Counter[str]()  # frames of the present gap, by cause
        self._pause = 0.0

    def miss(self, cause: str, pause: float) -> None:
        """A frame was due and none was ready. The `pause` that follows a clause is no gap."""
        if self._sounding:
            if not self._missed:
                self._pause = pause
            self._missed[cause] += 1

    def end_gap(self, sounding: bool) -> None:
        """The reply has sounded again, or has been paused."""
        self._sounding = sounding
        if self._missed:
            ms = round((self._missed.total() * FRAME_SECONDS - self._pause) * 1000)
            if ms >= FRAME_SECONDS * 1000:
                cause = self._missed.most_common(1)[0][0]
                self._bus.note({"type": "underrun", "turn": self._turn, "ms": ms, "cause": cause})
            self._missed.clear()
